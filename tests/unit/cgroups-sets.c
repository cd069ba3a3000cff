/* SPDX-License-Identifier: MIT */
/* Tests cgroup sets on the running kernel. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include "daemon/base/cleanup.h"
#include "daemon/pmu/linux/hierarchy.h"
#include "tests/unit/cgroups-scratch.h"
#include "tests/unit/heap.h"

enum {
    ALICE = 1000,
    BOB = 1001,
};

#define CGROUP_SET_TEST(name)                                                                      \
    static void name##_body(void);                                                                 \
    Test(cgroup_sets, name, .fini = scratch_end)                                                   \
    {                                                                                              \
        scratch_begin();                                                                           \
        name##_body();                                                                             \
    }                                                                                              \
    static void name##_body(void)

#define ALICES(text, ...) SPEC(text, .checked = true, .uid = ALICE, __VA_ARGS__)

static uint64_t id_of(const char *path)
{
    struct stat status;

    cr_assert_eq(stat(path, &status), 0);
    return status.st_ino;
}

static void give(const char *path, uid_t uid)
{
    cr_assert_eq(chown(path, uid, uid), 0);
}

static bool is_readable(void)
{
    return poll(&(struct pollfd){.fd = cgroups->fd, .events = POLLIN}, 1, 0) == 1;
}

CGROUP_SET_TEST(one_cgroup_from_mkdir_to_rmdir)
{
    scratch_make("a");
    struct cgroup_set *cgroup_set = scratch_open("a", SPEC(""));
    const struct cgroup *cgroup = scratch_member(cgroup_set, 0);
    const uint64_t ancestors[] = {id_of(".."), id_of("."), id_of("a")};
    struct cgroup_path path;
    struct stat status;

    cgroup_path_join(&path, scratch_path, "a");
    expect_text(cgroup_set->path, path.text);
    expect_list(cgroup_set, "/ ");
    cr_expect(cgroup->depth == 2 && cgroup->id == ancestors[2] && !cgroup->has_broker);
    cr_expect_arr_eq(cgroup->ancestors, ancestors, sizeof ancestors);

    const int handle = cgroups->ops->open_fd(cgroups, cgroup);
    cr_expect(fstat(handle, &status) == 0 && status.st_ino == cgroup->id);
    cgroups->ops->close_fd(cgroups, handle);

    scratch_make("a/below ab");
    scratch_remove("a/below ab");
    expect_changes("");
    cr_expect(!is_readable());
    scratch_remove("a");
    scratch_make("a");
    cr_expect_eq(cgroups->ops->open_fd(cgroups, cgroup), -ENOENT);
    cr_expect(is_readable());
    expect_changes("-/ end ");
    scratch_remove("a");
    scratch_close(cgroup_set);
    cr_expect(!is_readable());
}

CGROUP_SET_TEST(the_root_needs_no_descriptor)
{
    struct cgroup_set *cgroup_set = scratch_open(NULL, SPEC("/", .fd = -1));
    const struct cgroup *root = scratch_member(cgroup_set, 0);

    expect_text(cgroup_set->path, "/");
    cr_expect(root->depth == 0 && root->id == id_of("..") && root->has_broker);
    cr_expect_eq(scratch_watches(), 0);
    cgroup_set = scratch_open(NULL, SPEC(scratch_path, .fd = -1));
    expect_text(scratch_member(cgroup_set, 0)->name, scratch_path + 1);
}

CGROUP_SET_TEST(a_pattern_follows_cgroups)
{
    scratch_make("top top/b top/b/x1 top/a top/a/x2 top/a/y");
    struct cgroup_set *cgroup_set = scratch_open("top", SPEC("*/x*,a/x2,/,b"));

    expect_list(cgroup_set, "/ a/x2 b b/x1 ");
    cr_expect(cgroup_contains(scratch_member(cgroup_set, 2), scratch_member(cgroup_set, 3)));
    cr_expect(!cgroup_contains(scratch_member(cgroup_set, 2), scratch_member(cgroup_set, 1)));
    expect_changes("");
    scratch_make("top/c top/c/x3 top/c/x3/x4 top/c/y");
    expect_changes("+c/x3 ");
    scratch_remove("top/b/x1 top/b");
    scratch_make("top/b top/b/x1");
    expect_changes("-b/x1 -b +b +b/x1 ");
    scratch_remove("top/c/x3/x4 top/c/x3 top/c/y top/c top/a/x2 top/a/y top/a top/b/x1 top/b top");
    expect_changes("-c/x3 -a/x2 -b/x1 -b -/ end ");
}

CGROUP_SET_TEST(sets_share_watches)
{
    struct cgroup_set *first = scratch_open(".", SPEC("*"));
    struct cgroup_change change;

    scratch_open(".", SPEC("a*"));
    cr_expect_eq(scratch_watches(), 2);
    scratch_make("a b c");
    cr_assert(cgroups->ops->next_change(cgroups, &change) && change.cgroup_set == first);
    scratch_close(first);
    expect_changes("+a ");
    scratch_remove("a");
    expect_changes("-a ");
}

CGROUP_SET_TEST(a_name_must_exist_unless_it_may_be_absent)
{
    expect_refused(".", SPEC("*,a/b"), -ENOENT, "/a/b'");
    expect_refused(".", SPEC("cgroup.procs"), -ENOENT, "there is no cgroup");
    expect_refused(".", SPEC("a/.."), -EINVAL, "'..'");
    expect_list(scratch_open(".", SPEC("a/b", .may_be_absent = true)), "");
    scratch_make("a a/b");
    expect_changes("+a/b ");
}

CGROUP_SET_TEST(only_the_owner_is_given_a_cgroup)
{
    scratch_make("hers hers/x his his/x his/y");
    give("hers", ALICE);
    give("his", BOB);
    expect_refused("his", ALICES(""), -EACCES, "'any-cgroup'");
    expect_refused(".", ALICES("hers,his/x"), -EACCES, "'any-cgroup'");
    scratch_close(scratch_open("hers/x", ALICES("")));

    struct cgroup_set *cgroup_set = scratch_open(".", ALICES("*/x,*/y"));
    const struct cgroup *hers = scratch_member(cgroup_set, 0);
    expect_list(cgroup_set, "hers/x ");
    cr_expect(cgroups->ops->allows(cgroups, hers, &ALICES("")));
    cr_expect(!cgroups->ops->allows(cgroups, hers, &SPEC("", .checked = true, .uid = BOB)));
    give("his/y", ALICE);
    expect_changes("+his/y ");
    give("his", ALICE);
    expect_changes("+his/x ");
    give("hers", BOB);
    scratch_make("hers/y");
    expect_changes("");
    cr_expect(!cgroups->ops->allows(cgroups, hers, &ALICES("")));
}

CGROUP_SET_TEST(a_confined_client_stays_in_its_subtree)
{
    struct cgroup_path own;

    scratch_make("a a/x ab ab/x");
    cgroup_path_join(&own, scratch_path, "a");
    expect_refused("ab", SPEC("", .confined_to = own.text), -EACCES, "'any-cgroup'");
    expect_refused(".", SPEC("/", .confined_to = own.text), -EACCES, "outside your own");
    expect_list(scratch_open(".", SPEC("*,*/*", .confined_to = own.text)), "a a/x ");
}

CGROUP_SET_TEST(other_descriptors_are_refused)
{
    expect_refused("cgroup.procs", SPEC(""), -EINVAL, "not a cgroup v2 directory");
    expect_refused("/proc", SPEC(""), -EINVAL, "not a cgroup v2 directory");
    scratch_make("a");

    AUTO(close_fd) int fd = open("a", O_RDONLY);
    scratch_remove("a");
    scratch_make("a");
    expect_refused(NULL, SPEC("", .fd = fd), -ENOENT, "has been removed");
}

/* As in a container, the descriptor's own path does not show where the cgroup is. */
CGROUP_SET_TEST(a_descriptor_of_another_mount_is_found_by_id)
{
    struct cgroup_path path;

    scratch_make("a a/b a/b/c");
    cgroup_path_join(&path, scratch_path, "a/b");

    AUTO(close_fd) int fd = open_tree(AT_FDCWD, "a/b", OPEN_TREE_CLONE);
    if (fd < 0)
        cr_skip_test("needs the right to mount");
    expect_text(scratch_open(NULL, SPEC("", .fd = fd))->path, path.text);
    cr_assert_eq(seteuid(BOB), 0); /* without root, open_by_handle_at fails */
    expect_text(scratch_open(NULL, SPEC("", .fd = fd))->path, path.text);
}

CGROUP_SET_TEST(an_unreadable_cgroup_fails_no_wildcard)
{
    scratch_make("a a/x b b/x");
    cr_assert(chmod("a", 0700) == 0 && seteuid(BOB) == 0);
    expect_refused(".", SPEC("a/x"), -EACCES, "may not read");
    expect_list(scratch_open(".", SPEC("*/x")), "b/x ");
    expect_changes("overflow ");
    cr_assert(seteuid(0) == 0 && chmod("a", 0755) == 0 && seteuid(BOB) == 0);
    expect_changes("+a/x ");
}

CGROUP_SET_TEST(depth_is_limited)
{
    struct cgroup_path path = {"."};

    for (int depth = 2; depth <= CGROUP_DEPTH_MAX; depth++) {
        cgroup_path_join(&path, path.text, "d");
        scratch_make(path.text);
    }
    cr_assert_eq(chdir(path.text), 0);
    scratch_make("d");
    expect_list(scratch_open(".", SPEC("/,*")), "/ ");
    expect_refused("d", SPEC(""), -E2BIG, "32 levels");
    expect_refused(".", SPEC("d"), -E2BIG, "32 levels");
}

CGROUP_SET_TEST(watches_are_limited)
{
    struct cgroup_set_spec spec = SPEC("*/*");

    scratch_make("a");
    spec.max_watches = 2;
    expect_refused(".", spec, -EDQUOT, "more than 2 watched");
    spec.max_watches = 3;
    scratch_open(".", spec);
    scratch_make("b b/x a/x");
    expect_changes("overflow +a/x ");
}

CGROUP_SET_TEST(a_removal_is_seen_without_descriptors)
{
    struct rlimit limit;

    scratch_make("a");
    scratch_open(".", SPEC("*"));
    scratch_remove("a");
    cr_assert_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max});
    const char *changes = scratch_changes();
    setrlimit(RLIMIT_NOFILE, &limit);
    expect_text(changes, "-a overflow ");
}

CGROUP_SET_TEST(lost_events_cause_a_rescan)
{
    AUTO(close_file) FILE *file = fopen("/proc/sys/fs/inotify/max_queued_events", "re");
    char text[32];

    cr_assert(file && fgets(text, sizeof text, file));
    const long queue = strtol(text, NULL, 10);
    if (queue > 100000)
        cr_skip_test("the inotify queue is too long to fill");
    scratch_make("a a/old b");
    scratch_open(".", SPEC("*/*"));
    scratch_open("b", SPEC(""));
    /* Alternate between two cgroups, because inotify merges identical events. */
    for (long i = 0; i <= queue; i++)
        if (chmod(i % 2 ? "a" : "b", 0755) < 0)
            cr_assert_fail("chmod: %m");
    scratch_remove("a/old b");
    scratch_make("a/new");

    const char *changes = scratch_changes();
    cr_expect(strstr(changes, "-a/old +a/new ") && strstr(changes, "-/ end "), "%s", changes);
}

CGROUP_SET_TEST(a_thousand_cgroups_leave_nothing_behind)
{
    scratch_open(".", SPEC("*,*/*"));
    const unsigned descriptors = scratch_descriptors(), watches = scratch_watches();
    long blocks = 0;
    char paths[64];

    for (int round = 0; round < 10; round++) {
        for (int i = 0; i < 50; i++) {
            snprintf(paths, sizeof paths, "%d-%02d %d-%02d/x", round, i, round, i);
            scratch_make(paths);
        }
        cr_assert_eq(strlen(scratch_changes()), 50 * strlen("+0-00 +0-00/x "));
        cr_assert_eq(scratch_descriptors(), descriptors);
        cr_assert_eq(scratch_watches(), watches + 50);
        for (int i = 0; i < 50; i++) {
            snprintf(paths, sizeof paths, "%d-%02d/x %d-%02d", round, i, round, i);
            scratch_remove(paths);
        }
        cr_assert_eq(strlen(scratch_changes()), 50 * strlen("-0-00/x -0-00 "));
        cr_assert_eq(scratch_watches(), watches);
        if (round == 0) /* the hash tables have reached their size */
            blocks = heap_blocks();
        cr_assert_eq(heap_blocks(), blocks);
    }
}

CGROUP_SET_TEST(opening_leaks_nothing_without_memory)
{
    struct cgroup_set *cgroup_set;
    bool failed = true;

    scratch_make("a a/x b");
    scratch_close(scratch_open(".", SPEC("")));

    const long blocks = heap_blocks();
    for (unsigned n = 0; failed; n++) {
        heap_fail_after(n, false);
        const int error = scratch_try(".", SPEC("b,*/*", .confined_to = "/"), &cgroup_set);
        failed = heap_stop_failing();
        cr_assert_eq(error, failed ? -ENOMEM : 0, "%u: %s", n, scratch_errmsg.text);
        if (!error)
            scratch_close(cgroup_set);
        cr_assert_eq(heap_blocks(), blocks);
        cr_assert_eq(scratch_watches(), 0);
    }
}
