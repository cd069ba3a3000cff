/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/hierarchy.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/pmu/linux/proc.h"

enum {
    VISITS_MAX = 1024,    /* cgroups read to list threads */
    SEARCH_MAX = 16384,   /* cgroups visited to find one by its id */
    FILEID_KERNFS = 0xfe, /* the type of a file handle that is just the cgroup's id */
};

bool cgroup_path_join(struct cgroup_path *path, const char *parent, const char *name)
{
    const size_t start = strcmp(parent, "/") == 0 ? 0 : strlen(parent), length = strlen(name);

    if (start + 1 + length >= sizeof path->text)
        return false;
    memmove(path->text, parent, start);
    path->text[start] = '/';
    memcpy(path->text + start + 1, name, length + 1);
    return true;
}

bool cgroup_path_contains(const char *outer, const char *inner)
{
    const size_t length = strcmp(outer, "/") == 0 ? 0 : strlen(outer);

    return *outer && strncmp(outer, inner, length) == 0 && (!inner[length] || inner[length] == '/');
}

/* mountinfo escapes characters in octal, such as a space as \040. */
static char *field_unescape(char *field)
{
    char *end = field;

    for (const char *at = field; *at; at++) {
        if (at[0] == '\\' && strspn(at + 1, "01234567") >= 3) {
            *end++ = (char)((at[1] - '0') << 6 | (at[2] - '0') << 3 | (at[3] - '0'));
            at += 3;
        } else {
            *end++ = *at;
        }
    }
    *end = '\0';
    return field;
}

/* Switches to this mount if it shows more of the hierarchy than the best one so far. */
static void hierarchy_consider(struct hierarchy *hierarchy, const char *top, const char *point)
{
    struct statfs filesystem;
    struct stat status;

    /*
     * A mount from outside our cgroup namespace is skipped: its paths disagree with
     * /proc/PID/cgroup.
     */
    if (cgroup_path_contains("/..", top) ||
        (hierarchy->top && strlen(top) >= strlen(hierarchy->top)))
        return;

    AUTO(close_fd) int fd = open(point, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || fstatfs(fd, &filesystem) < 0 ||
        filesystem.f_type != (hierarchy->is_cpuset_v1 ? CGROUP_SUPER_MAGIC : CGROUP2_SUPER_MAGIC) ||
        fstat(fd, &status) < 0)
        return;

    char *copy = strdup(top);
    if (!copy)
        return;
    hierarchy_clear(hierarchy);
    hierarchy->fd = take_fd(&fd);
    hierarchy->device = status.st_dev;
    hierarchy->top = copy;
}

bool controllers_have_cpuset(const char *list, char end)
{
    for (size_t length;; list += length + 1) {
        length = strcspn(list, (const char[]){',', end, '\0'});
        if (length == strlen("cpuset") && strncmp(list, "cpuset", length) == 0)
            return true;
        if (list[length] != ',')
            return false;
    }
}

int hierarchy_find(struct hierarchy *hierarchy, struct errmsg *errmsg)
{
    AUTO(free_memory) char *line = NULL;
    size_t size = 0;

    if (hierarchy->fd >= 0)
        return 0;

    AUTO(close_file) FILE *mounts = fopen("/proc/self/mountinfo", "re");
    if (!mounts) {
        const int error = -errno;
        return errmsg_set(errmsg, error, "cannot look for cgroups in /proc/self/mountinfo: %m");
    }
    while (getline(&line, &size, mounts) > 0) {
        char *rest = line, *fields[5];

        if (!strstr(line, hierarchy->is_cpuset_v1 ? " - cgroup " : " - cgroup2 ") ||
            (hierarchy->is_cpuset_v1 && !controllers_have_cpuset(strrchr(line, ' ') + 1, '\n')))
            continue;
        for (size_t i = 0; i < COUNT_OF(fields); i++)
            fields[i] = strsep(&rest, " ");
        if (rest)
            hierarchy_consider(hierarchy, field_unescape(fields[3]), field_unescape(fields[4]));
    }
    if (hierarchy->fd < 0)
        return errmsg_set(
            errmsg, -EOPNOTSUPP,
            "the broker can open no cgroup v2 mount of its own cgroup namespace; make "
            "one with: mount -t cgroup2 none DIRECTORY");
    return 0;
}

void hierarchy_clear(struct hierarchy *hierarchy)
{
    close_fd(&hierarchy->fd);
    free(TAKE(hierarchy->top));
}

/* `path` must be at or below the top of the mount. */
static const char *hierarchy_relative(const struct hierarchy *hierarchy, const char *path)
{
    path += strlen(hierarchy->top);
    path += *path == '/';
    return *path ? path : ".";
}

int hierarchy_stat(const struct hierarchy *hierarchy, const char *path, struct stat *status)
{
    if (fstatat(hierarchy->fd, hierarchy_relative(hierarchy, path), status, 0) < 0)
        return errno == ENOTDIR ? -ENOENT : -errno;
    return status->st_dev == hierarchy->device && S_ISDIR(status->st_mode) ? 0 : -ENOENT;
}

int hierarchy_open(const struct hierarchy *hierarchy, const char *path, uint64_t id)
{
    struct stat status;
    AUTO(close_fd)
    int fd = openat(hierarchy->fd, hierarchy_relative(hierarchy, path),
                    O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0 || fstat(fd, &status) < 0)
        return errno == ENOTDIR || errno == ENODEV ? -ENOENT : -errno;
    return status.st_dev == hierarchy->device && status.st_ino == id ? take_fd(&fd) : -ENOENT;
}

int hierarchy_resolve(const struct hierarchy *hierarchy, const char *path, struct cgroup *cgroup,
                      uid_t uid, bool *is_owned)
{
    size_t length = strlen(hierarchy->top);
    struct cgroup_path prefix;
    struct stat status;

    *is_owned = false;
    for (unsigned depth = 0; depth <= CGROUP_DEPTH_MAX; depth++) {
        snprintf(prefix.text, sizeof prefix.text, "%.*s", (int)length, path);
        const int error = hierarchy_stat(hierarchy, prefix.text, &status);
        if (error)
            return error;
        cgroup->depth = depth;
        cgroup->id = cgroup->ancestors[depth] = status.st_ino;
        *is_owned |= status.st_uid == uid;
        if (!path[length])
            return 0;
        length += 1 + strcspn(path + length + 1, "/");
    }
    return -E2BIG;
}

void hierarchy_own_path(struct cgroup_path *path)
{
    AUTO(close_file) FILE *file = fopen("/proc/self/cgroup", "re");
    char line[PATH_MAX];

    path->text[0] = '\0';
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, "0::", 3) == 0)
            snprintf(path->text, sizeof path->text, "%.*s", (int)strcspn(line + 3, "\n"), line + 3);
}

const struct dirent *hierarchy_next_child(DIR *dir)
{
    const struct dirent *entry;

    while ((entry = readdir(dir)))
        if (entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
            strcmp(entry->d_name, "..") != 0)
            break;
    return entry;
}

static bool hierarchy_has(const struct hierarchy *hierarchy, const char *path, uint64_t id)
{
    struct stat status;

    return hierarchy_stat(hierarchy, path, &status) == 0 && status.st_ino == id;
}

/* Tries each suffix of the descriptor's path, which works if its mount has the same top as ours. */
static bool locate_by_name(const struct hierarchy *hierarchy, int fd, uint64_t id,
                           struct cgroup_path *path)
{
    char link[32], name[PATH_MAX] = "";

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, name, sizeof name - 1) < 0)
        return false;

    const char *slash = name + strlen(name);
    for (int n = 0; n <= CGROUP_DEPTH_MAX; n++) {
        slash = memrchr(name, '/', (size_t)(slash - name));
        if (!slash || cgroup_path_contains("/..", slash) || cgroup_path_contains("/.", slash))
            break;
        if (cgroup_path_join(path, hierarchy->top, slash + 1) &&
            hierarchy_has(hierarchy, path->text, id))
            return true;
    }
    return false;
}

struct search {
    const struct hierarchy *hierarchy;
    uint64_t id;
    char **queue; /* paths of the cgroups seen that have children */
    size_t n_queued, n_seen;
    uint64_t **ids; /* if not NULL, gets the id of each cgroup seen */
    size_t *n_ids;
};

static void search_clear(struct search *search)
{
    for (size_t i = 0; i < search->n_queued; i++)
        free(search->queue[i]);
    free(search->queue);
}

/* Returns 0 and the path if a child of `parent` has the id, or -ENOENT to continue the search. */
static int search_below(struct search *search, const char *parent, struct cgroup_path *path)
{
    const char *relative = hierarchy_relative(search->hierarchy, parent);
    AUTO(close_dir) DIR *dir = open_dir(search->hierarchy->fd, relative);
    struct stat status;

    if (!dir)
        return errno == EMFILE || errno == ENOMEM ? -errno : -ENOENT;
    for (const struct dirent *entry; (entry = hierarchy_next_child(dir));) {
        if (++search->n_seen > SEARCH_MAX)
            return -E2BIG;
        if (!cgroup_path_join(path, parent, entry->d_name))
            continue;
        if (entry->d_ino == search->id)
            return 0;
        if (search->ids && !ARRAY_GROW(*search->ids, *search->n_ids))
            return -ENOMEM;
        if (search->ids)
            (*search->ids)[(*search->n_ids)++] = entry->d_ino;
        if (fstatat(dirfd(dir), entry->d_name, &status, 0) < 0 || status.st_nlink <= 2)
            continue;
        if (!ARRAY_GROW(search->queue, search->n_queued) ||
            !(search->queue[search->n_queued] = strdup(path->text)))
            return -ENOMEM;
        search->n_queued++;
    }
    return -ENOENT;
}

static int search_run(struct search *search, const char *top, struct cgroup_path *path)
{
    int error = search_below(search, top, path);

    for (size_t i = 0; error == -ENOENT && i < search->n_queued; i++)
        error = search_below(search, search->queue[i], path);
    return error;
}

static int locate_below(const struct hierarchy *hierarchy, const char *top, uint64_t id,
                        struct cgroup_path *path)
{
    AUTO(search_clear) struct search search = {.hierarchy = hierarchy, .id = id};

    return search_run(&search, top, path);
}

int hierarchy_list_ids(const struct hierarchy *hierarchy, uint64_t **ids, size_t *n)
{
    AUTO(search_clear) struct search search = {.hierarchy = hierarchy, .ids = ids};
    struct cgroup_path path;
    struct stat top;

    if (fstat(hierarchy->fd, &top) < 0 || !ARRAY_GROW(*ids, *n))
        return -errno;
    (*ids)[(*n)++] = top.st_ino;
    search.n_ids = n;

    /* No cgroup has the id 0, so the search visits them all. */
    const int error = search_run(&search, hierarchy->top, &path);
    return error == -ENOENT ? 0 : error;
}

/* Returns -EAGAIN if a search is needed, as it is without CAP_DAC_READ_SEARCH. */
static int locate_by_handle(const struct hierarchy *hierarchy, uint64_t id,
                            struct cgroup_path *path)
{
    AUTO(free_memory) struct file_handle *handle = malloc(sizeof *handle + sizeof id);

    if (!handle)
        return -EAGAIN;
    handle->handle_bytes = sizeof id;
    handle->handle_type = FILEID_KERNFS;
    memcpy(handle->f_handle, &id, sizeof id);

    AUTO(close_fd) int own = open_by_handle_at(hierarchy->fd, handle, O_PATH | O_CLOEXEC);
    if (own < 0)
        return errno == ESTALE ? -ENOENT : -EAGAIN;
    return locate_by_name(hierarchy, own, id, path) ? 0 : -EAGAIN;
}

int hierarchy_locate_id(const struct hierarchy *hierarchy, const char *outer, uint64_t id)
{
    struct cgroup_path path;

    if (hierarchy_has(hierarchy, hierarchy->top, id))
        return cgroup_path_contains(outer, hierarchy->top) ? LOCATION_INSIDE : LOCATION_OUTSIDE;
    int error = locate_by_handle(hierarchy, id, &path);
    if (error == -EAGAIN) {
        error = locate_below(hierarchy, outer, id, &path);
        if (error == -E2BIG)
            return LOCATION_GONE;
        if (error == -ENOENT)
            error = locate_below(hierarchy, hierarchy->top, id, &path);
    }
    if (!error)
        return cgroup_path_contains(outer, path.text) ? LOCATION_INSIDE : LOCATION_OUTSIDE;
    if (error == -E2BIG)
        return LOCATION_OUTSIDE; /* only the search outside `outer` hit its limit */
    return error == -ENOENT ? LOCATION_GONE : error;
}

int hierarchy_locate_fd(const struct hierarchy *hierarchy, int fd, struct cgroup_path *path,
                        uint64_t *id, struct errmsg *errmsg)
{
    struct statx status;

    /* Unlike fstat and fstatfs, this statx does not wait for a FUSE server. All cgroup2 mounts
     * share one superblock, so the device number identifies the filesystem. */
    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &status) < 0 ||
        makedev(status.stx_dev_major, status.stx_dev_minor) != hierarchy->device ||
        !S_ISDIR(status.stx_mode))
        return errmsg_set(
            errmsg, -EINVAL,
            "that is not a cgroup v2 directory; 'findmnt -t cgroup2' shows where they "
            "are");
    *id = status.stx_ino;
    snprintf(path->text, sizeof path->text, "%s", hierarchy->top);
    if (hierarchy_has(hierarchy, path->text, *id) || locate_by_name(hierarchy, fd, *id, path))
        return 0;

    int error = locate_by_handle(hierarchy, *id, path);
    if (error == -EAGAIN)
        error = locate_below(hierarchy, hierarchy->top, *id, path);
    if (error == -ENOENT)
        return errmsg_set(errmsg, error,
                          "the cgroup has been removed, or is out of the broker's sight");
    if (error == -E2BIG)
        return errmsg_set(errmsg, error,
                          "the cgroup is not among the first %d that the broker searched; with "
                          "'tracepoints = yes' it keeps the capability to find it directly",
                          SEARCH_MAX);
    return error ? errmsg_set(errmsg, error, "cannot look for the cgroup: %s", strerror(-error))
                 : 0;
}

static size_t cgroup_read_threads(int directory, pid_t *tasks, size_t most)
{
    AUTO(close_file) FILE *file = NULL;
    char line[32];
    size_t n = 0;

    if (proc_fopen(directory, "cgroup.threads", &file) < 0)
        return 0;
    while (n < most && fgets(line, sizeof line, file)) {
        tasks[n] = (pid_t)strtol(line, NULL, 10);
        n += tasks[n] > 0;
    }
    return n;
}

size_t cgroup_list_threads(int directory, pid_t *tasks, size_t most)
{
    DIR *path[CGROUP_DEPTH_MAX + 1];
    size_t depth = 0, n = 0;
    const char *name = ".";

    for (int visits = 0; name && visits < VISITS_MAX && n < most; visits++) {
        const struct dirent *child = NULL;

        path[depth] = open_dir(depth ? dirfd(path[depth - 1]) : directory, name);
        if (path[depth])
            n += cgroup_read_threads(dirfd(path[depth++]), tasks + n, most - n);
        while (depth &&
               (depth == COUNT_OF(path) || !(child = hierarchy_next_child(path[depth - 1]))))
            closedir(path[--depth]);
        name = child ? child->d_name : NULL;
    }
    while (depth)
        closedir(path[--depth]);
    return n;
}
