/* SPDX-License-Identifier: MIT */
#include "tests/unit/cgroups-scratch.h"

#include <fcntl.h>
#include <ftw.h>
#include <glob.h>

#include "daemon/base/cleanup.h"
#include "daemon/pmu/linux/hierarchy.h"
#include "daemon/pmu/linux/linux.h"
#include "tests/unit/teardown.h"

struct cgroups *cgroups;
struct errmsg scratch_errmsg;
char scratch_path[64];

static int top = -1;
static struct cgroup_set *sets[8];
static char result[16384];

void scratch_begin(void)
{
    AUTO(hierarchy_clear) struct hierarchy hierarchy = {.fd = -1};

    snprintf(scratch_path, sizeof scratch_path, "/pmubroker-unit-%d", getpid());
    if (geteuid() == 0 && hierarchy_find(&hierarchy, &scratch_errmsg) == 0 &&
        strcmp(hierarchy.top, "/") == 0 && mkdirat(hierarchy.fd, scratch_path + 1, 0755) == 0)
        top = take_fd(&hierarchy.fd);
    hierarchy_clear(&hierarchy);
    if (top < 0)
        cr_skip_test("needs root and a writable cgroup2 mount");
    cr_assert(fchdir(top) == 0 && chdir(scratch_path + 1) == 0);
    cr_assert_eq(linux_cgroups_new(&cgroups, &scratch_errmsg), 0);
}

static int remove_directory(const char *path, const struct stat *status, int kind, struct FTW *at)
{
    (void)status;
    (void)at;
    return kind == FTW_DP ? rmdir(path) : 0;
}

void scratch_end(void)
{
    if (top < 0)
        return;
    teardown_require(seteuid(0) == 0 && fchdir(top) == 0, "cannot go back to the top: %m");
    teardown_require(nftw(scratch_path + 1, remove_directory, 8, FTW_DEPTH | FTW_PHYS) == 0,
                     "cannot remove %s: %m", scratch_path);
    close_fd(&top);
    for (size_t i = 0; i < COUNT_OF(sets); i++)
        if (sets[i])
            scratch_close(sets[i]);
    teardown_require(scratch_watches() == 0, "inotify watches were left");
    cgroups->ops->free(cgroups);
}

static void scratch_apply(const char *paths, bool makes)
{
    AUTO(free_memory) char *copy = strdup(paths);

    for (char *rest = copy, *path; (path = strsep(&rest, " "));)
        if ((makes ? mkdir(path, 0755) : rmdir(path)) < 0)
            cr_assert_fail("%s: %m", path);
}

void scratch_make(const char *paths)
{
    scratch_apply(paths, true);
}

void scratch_remove(const char *paths)
{
    scratch_apply(paths, false);
}

int scratch_try(const char *base, struct cgroup_set_spec spec, struct cgroup_set **cgroup_set)
{
    AUTO(close_fd) int fd = base ? open(base, O_PATH) : -1;
    size_t slot = 0;

    while (sets[slot])
        slot++;
    if (base)
        spec.fd = fd;
    scratch_errmsg.text[0] = '\0';

    const int error = cgroups->ops->open(cgroups, &spec, &sets[slot], &scratch_errmsg);
    *cgroup_set = sets[slot];
    return error;
}

struct cgroup_set *scratch_open(const char *base, struct cgroup_set_spec spec)
{
    struct cgroup_set *cgroup_set;

    cr_assert_eq(scratch_try(base, spec, &cgroup_set), 0, "%s", scratch_errmsg.text);
    return cgroup_set;
}

void scratch_close(struct cgroup_set *cgroup_set)
{
    for (size_t i = 0; i < COUNT_OF(sets); i++)
        if (sets[i] == cgroup_set)
            sets[i] = NULL;
    cgroups->ops->close(cgroups, cgroup_set);
}

struct cgroup *scratch_member(struct cgroup_set *cgroup_set, size_t index)
{
    struct cgroup *const *list;

    cr_assert_gt(cgroups->ops->list(cgroups, cgroup_set, &list), index);
    return list[index];
}

static void result_add(const char *sign, const char *word)
{
    const size_t used = strlen(result);

    snprintf(result + used, sizeof result - used, "%s%s ", sign, word);
}

const char *scratch_list(struct cgroup_set *cgroup_set)
{
    struct cgroup *const *list;
    const size_t n = cgroups->ops->list(cgroups, cgroup_set, &list);

    result[0] = '\0';
    for (size_t i = 0; i < n; i++)
        result_add("", list[i]->name);
    return result;
}

const char *scratch_changes(void)
{
    static const char *const signs[] = {[CGROUP_ADDED] = "+",
                                        [CGROUP_REMOVED] = "-",
                                        [CGROUP_SET_OVERFLOW] = "overflow",
                                        [CGROUP_SET_REMOVED] = "end"};

    result[0] = '\0';
    for (struct cgroup_change change; cgroups->ops->next_change(cgroups, &change);)
        result_add(signs[change.kind], change.cgroup ? change.cgroup->name : "");
    return result;
}

/* Counts the lines that begin with `start` in the fdinfo of every descriptor. */
static unsigned fdinfo_count(const char *start)
{
    unsigned n = 0;
    glob_t files;

    cr_assert_eq(glob("/proc/self/fdinfo/*", 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        AUTO(close_file) FILE *file = fopen(files.gl_pathv[i], "re");

        for (char line[256]; file && fgets(line, sizeof line, file);)
            n += strncmp(line, start, strlen(start)) == 0;
    }
    globfree(&files);
    return n;
}

unsigned scratch_descriptors(void)
{
    return fdinfo_count("pos:");
}

unsigned scratch_watches(void)
{
    return fdinfo_count("inotify ");
}
