/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/table.h"
#include "daemon/base/text.h"
#include "daemon/base/time.h"

enum {
    PF_EXITING = 0x4,
};

int pid_list_add(struct pid_list *list, pid_t pid)
{
    if (!ARRAY_GROW(list->pids, list->n))
        return -ENOMEM;
    list->pids[list->n++] = pid;
    return 0;
}

static int compare_pids(const void *a, const void *b)
{
    return ORDER_OF(*(const pid_t *)a, *(const pid_t *)b);
}

void pid_list_sort(struct pid_list *list)
{
    if (list->n)
        qsort(list->pids, list->n, sizeof *list->pids, compare_pids);
}

bool pid_list_covers(const struct pid_list *sorted, const struct pid_list *other)
{
    for (size_t i = 0; i < other->n; i++)
        if (!sorted->n ||
            !bsearch(&other->pids[i], sorted->pids, sorted->n, sizeof(pid_t), compare_pids))
            return false;
    return true;
}

void pid_list_clear(struct pid_list *list)
{
    free(list->pids);
    *list = (struct pid_list){0};
}

static int proc_openat(int dir, const char *name, int flags)
{
    const int fd = openat(dir, name, O_RDONLY | O_CLOEXEC | flags);

    if (fd >= 0)
        return fd;
    return errno == ENOENT ? -ESRCH : -errno;
}

int proc_open(pid_t pid)
{
    char path[32];

    snprintf(path, sizeof path, "/proc/%d", pid);
    return proc_openat(AT_FDCWD, path, O_DIRECTORY);
}

int proc_open_thread(int dir, pid_t thread)
{
    char path[32];

    snprintf(path, sizeof path, "task/%d", thread);
    return proc_openat(dir, path, O_DIRECTORY);
}

int proc_fopen(int dir, const char *name, FILE **file)
{
    const int fd = proc_openat(dir, name, 0);

    if (fd < 0)
        return fd;
    *file = fdopen(fd, "r");
    if (*file)
        return 0;
    close(fd);
    return -ENOMEM;
}

int proc_read_text(int dir, const char *name, char *text, size_t size)
{
    AUTO(close_fd) int fd = proc_openat(dir, name, 0);

    if (fd < 0)
        return fd;
    const ssize_t length = read(fd, text, size - 1);
    if (length < 0)
        return -errno;
    text[length] = '\0';
    return 0;
}

long long proc_read_number(int dir, const char *name, long long fallback)
{
    char text[32];

    return proc_read_text(dir, name, text, sizeof text) < 0 ? fallback : strtoll(text, NULL, 10);
}

int proc_read_stat(int dir, struct proc_stat *stat)
{
    enum {
        PARENT = 4,
        FLAGS = 9,
        START = 22,
    };
    unsigned long long fields[START + 1] = {0};
    char text[1024];
    const int error = proc_read_text(dir, "stat", text, sizeof text);

    if (error)
        return error;
    /* The command name may itself contain spaces and parentheses. */
    const char *command = strchr(text, '(');
    char *next = strrchr(text, ')');
    if (!command || !next || strlen(next) < sizeof ") S")
        return -ESRCH;
    snprintf(stat->command, sizeof stat->command, "%.*s", (int)(next - command - 1), command + 1);
    stat->state = next[2];
    next += strlen(") S");
    for (int field = PARENT; field <= START; field++)
        fields[field] = strtoull(next, &next, 10);
    stat->parent = (pid_t)fields[PARENT];
    stat->exiting = fields[FLAGS] & PF_EXITING;
    stat->born = (fields[START] + 1) * (SECOND / (uint64_t)sysconf(_SC_CLK_TCK));
    return 0;
}

static void parse_ids(char *text, unsigned ids[3])
{
    for (int i = 0; i < 3; i++)
        ids[i] = (unsigned)strtoul(text, &text, 10);
}

int proc_read_status(int dir, struct proc_status *status)
{
    AUTO(close_file) FILE *file = NULL;
    AUTO(free_memory) char *line = NULL;
    size_t capacity = 0;
    struct stat owner;
    const int error = proc_fopen(dir, "status", &file);

    if (error)
        return error;
    *status = (struct proc_status){0};
    while (getline(&line, &capacity, file) > 0) {
        char *rest;

        if ((rest = text_after(line, "Tgid:"))) {
            status->process = status->process_ids[0] = (pid_t)strtol(rest, NULL, 10);
        } else if ((rest = text_after(line, "Pid:"))) {
            status->pids[0] = (pid_t)strtol(rest, NULL, 10);
            status->n_levels = 1;
        } else if ((rest = text_after(line, "Uid:"))) {
            parse_ids(rest, status->uids);
        } else if ((rest = text_after(line, "Gid:"))) {
            parse_ids(rest, status->gids);
        } else if ((rest = text_after(line, "NStgid:"))) {
            for (size_t level = 0; *rest == '\t' && level < PID_LEVELS_MAX; level++)
                status->process_ids[level] = (pid_t)strtol(rest, &rest, 10);
        } else if ((rest = text_after(line, "NSpid:"))) {
            for (status->n_levels = 0; *rest == '\t' && status->n_levels < PID_LEVELS_MAX;)
                status->pids[status->n_levels++] = (pid_t)strtol(rest, &rest, 10);
        } else if ((rest = text_after(line, "CapPrm:"))) {
            status->capabilities = strtoull(rest, NULL, 16);
            /* The kernel makes root the owner of a task's files when the task is not dumpable. */
            if (fstatat(dir, "status", &owner, 0) < 0)
                break;
            status->dumpable = owner.st_uid == status->uids[1] && owner.st_gid == status->gids[1];
            return 0;
        }
    }
    return errno == ENOMEM ? -ENOMEM : -ESRCH;
}

int proc_user_namespace(int dir, uint64_t *user_ns)
{
    struct stat theirs, ours;
    char their_map[256], our_map[256];

    *user_ns = 0;
    if (stat("/proc/self/ns/user", &ours) < 0)
        return errno == ENOENT ? 0 : -errno; /* the kernel has no user namespaces */
    /* If the broker may not follow the link, Linux 5.10 returns the status of the link itself. */
    if (fstatat(dir, "ns/user", &theirs, 0) == 0 && theirs.st_dev == ours.st_dev) {
        *user_ns = theirs.st_ino == ours.st_ino ? 0 : theirs.st_ino;
        return 0;
    }
    /* Otherwise compare the uid maps, which tells namespaces apart unless their maps are equal. */
    int error = proc_read_text(AT_FDCWD, "/proc/self/uid_map", our_map, sizeof our_map);

    if (!error)
        error = proc_read_text(dir, "uid_map", their_map, sizeof their_map);
    if (!error && strcmp(their_map, our_map) != 0)
        *user_ns = table_key(their_map, strlen(their_map)) | 1;
    return error;
}

bool proc_has_one_thread(int dir)
{
    struct stat threads;

    /* The directory has two links of its own, and one for each thread. */
    return fstatat(dir, "task", &threads, 0) == 0 && threads.st_nlink == 3;
}

/* This avoids readdir(), which would double the system calls for a short list. */
int proc_list_threads(int dir, struct pid_list *list)
{
    AUTO(close_fd) int fd = proc_openat(dir, "task", O_DIRECTORY);
    _Alignas(struct dirent64) char entries[8192];
    ssize_t length = 0;

    while (fd >= 0 && (length = getdents64(fd, entries, sizeof entries)) > 0) {
        for (ssize_t at = 0; at < length;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + at);

            if (entry->d_name[0] != '.' &&
                pid_list_add(list, (pid_t)strtol(entry->d_name, NULL, 10)))
                return -ENOMEM;
            at += entry->d_reclen;
        }
    }
    return fd < 0 ? fd : 0;
}

int proc_list_children(int dir, pid_t thread, struct pid_list *list)
{
    char path[48], text[4096];
    pid_t child = 0;

    snprintf(path, sizeof path, "task/%d/children", thread);
    AUTO(close_fd) int fd = proc_openat(dir, path, 0);
    if (fd < 0)
        return fd == -ESRCH ? 0 : fd;
    for (ssize_t length; (length = read(fd, text, sizeof text)) > 0;) {
        for (const char *c = text; c < text + length; c++) {
            if (*c == ' ' && pid_list_add(list, child) < 0)
                return -ENOMEM;
            child = *c == ' ' ? 0 : 10 * child + *c - '0';
        }
    }
    return 0;
}

int pidfd_of(pid_t pid)
{
    const long fd = syscall(SYS_pidfd_open, pid, 0);

    return fd < 0 ? -errno : (int)fd;
}

pid_t pidfd_pid(int pidfd)
{
    char path[48], text[256];

    snprintf(path, sizeof path, "/proc/self/fd/%d", pidfd);
    /* Another file's fdinfo can be made to hold any text, so first check that this is a pidfd. */
    const ssize_t length = readlink(path, text, sizeof text - 1);
    text[length < 0 ? 0 : length] = '\0';
    if (strcmp(text, "anon_inode:[pidfd]") != 0 && !text_after(text, "pidfd:"))
        return -EBADF;

    snprintf(path, sizeof path, "/proc/self/fdinfo/%d", pidfd);
    const int error = proc_read_text(AT_FDCWD, path, text, sizeof text);
    if (error)
        return error;
    const char *field = strstr(text, "\nPid:");
    if (!field)
        return -EBADF;
    const long pid = strtol(field + strlen("\nPid:"), NULL, 10);
    return pid > 0 ? (pid_t)pid : -ESRCH;
}

bool pidfd_has_exited(int pidfd)
{
    struct pollfd exited = {.fd = pidfd, .events = POLLIN};

    return poll(&exited, 1, 0) == 1;
}
