/* SPDX-License-Identifier: MIT */
#include "client/cli/record/mapped_file.h"

#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "proto/deadline.h"

/* Another user may control the path, so a device or a FIFO there must not be opened. */
#define regular_open(status, ...) regular_open_owned(status, xasprintf(__VA_ARGS__))
static int regular_open_owned(struct stat *status, char *path)
{
    const int handle = open(path, O_PATH | O_CLOEXEC);
    char again[32];
    int fd = -1;

    free(path);
    if (handle < 0)
        return -1;
    snprintf(again, sizeof again, "/proc/self/fd/%d", handle);
    if (fstat(handle, status) == 0 && S_ISREG(status->st_mode))
        fd = open(again, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    close(handle);
    return fd;
}

/* Returns 0 if the task is gone or not the caller's. */
static ino_t task_mount_namespace(pid_t task)
{
    char path[32];
    struct stat status;

    snprintf(path, sizeof path, "/proc/%d/ns/mnt", task);
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

void foreign_roots_note(struct foreign_roots *roots, pid_t task)
{
    const ino_t namespace = task_mount_namespace(task);
    size_t at = 0;

    if (!namespace || namespace == task_mount_namespace(getpid()))
        return;
    while (at < FOREIGN_ROOTS_MAX && roots->items[at].mount_namespace != namespace)
        at++;
    if (at == FOREIGN_ROOTS_MAX)
        at = roots->next++ % FOREIGN_ROOTS_MAX;
    else if (task_mount_namespace(roots->items[at].task) == namespace)
        return;
    roots->items[at].task = task;
    roots->items[at].mount_namespace = namespace;
}

static bool file_changed_after(const struct stat *status, uint64_t time)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);

    const int64_t file_age = (now.tv_sec - status->st_ctim.tv_sec) * (int64_t)NS_PER_SECOND +
                             (now.tv_nsec - status->st_ctim.tv_nsec);
    /* A change in the future comes from a file server's clock, and tells nothing. */
    return file_age >= 0 && file_age < (int64_t)(monotonic_ns() - time);
}

/*
 * Returns `fd` if it is the mapping's file, and otherwise closes it. Devices are not compared,
 * because stat(2) has its own numbers on btrfs and overlayfs. A rebuilt file often gets the old
 * inode's number, so a file must also be older than a mapping that has a time.
 */
static int file_accept(int fd, const struct stat *status, const struct pmuc_record *mapping)
{
    if (fd < 0)
        return -1;
    if (mapping->data_size
            ? build_id_equal(build_id_of_file(fd),
                             build_id_of_bytes(mapping->data, mapping->data_size))
            : status->st_ino == mapping->inode && (!mapping->time || !status->st_nlink ||
                                                   !file_changed_after(status, mapping->time)))
        return fd;
    close(fd);
    return -1;
}

int mapped_file_open(const struct foreign_roots *roots, const struct pmuc_record *mapping,
                     struct stat *status)
{
#define TRY(...) file_accept(regular_open(status, __VA_ARGS__), status, mapping)
    /* Only root may follow this link. For a mapping just read from /proc, it needs no check. */
    int fd = regular_open(status, "/proc/%d/map_files/%" PRIx64 "-%" PRIx64, mapping->pid,
                          mapping->address, mapping->address + mapping->length);

    if (mapping->time)
        fd = file_accept(fd, status, mapping);
    if (fd < 0)
        fd = TRY("/proc/%d/root%s", mapping->tid, mapping->name);
    if (fd < 0)
        fd = TRY("/proc/%d/exe", mapping->tid);
    if (fd < 0)
        fd = TRY("%s", mapping->name);
    for (size_t i = 0; fd < 0 && i < FOREIGN_ROOTS_MAX && roots->items[i].task; i++)
        fd = TRY("/proc/%d/root%s", roots->items[i].task, mapping->name);
    return fd;
#undef TRY
}

int mapped_file_open_debug(const struct pmuc_record *mapping, struct build_id id)
{
    const struct build_id_text text = build_id_format(id);
    char *path = xasprintf("/usr/lib/debug/.build-id/%.2s/%s.debug", text.hex, text.hex + 2);
    struct stat status;
    int fd = regular_open(&status, "/proc/%d/root%s", mapping->tid, path);

    if (fd < 0)
        fd = regular_open(&status, "%s", path);
    free(path);
    return fd;
}

bool mapped_file_has_namesake(const struct pmuc_record *mapping)
{
    struct stat status;
    const int fd = regular_open(&status, "%s", mapping->name);
    const struct elf_summary summary = elf_summarize(fd);

    if (fd >= 0)
        close(fd);
    free(summary.segments);
    return summary.n_segments > 0;
}

int mapped_file_open_vdso(void)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel passes the address as a number */
    const ElfW(Ehdr) *image = (const ElfW(Ehdr) *)getauxval(AT_SYSINFO_EHDR);
    const int fd = image ? memfd_create("vdso", MFD_CLOEXEC) : -1;

    /* The section headers end the image. */
    if (fd < 0 ||
        write(fd, image, image->e_shoff + (size_t)image->e_shnum * image->e_shentsize) > 0)
        return fd;
    close(fd);
    return -1;
}
