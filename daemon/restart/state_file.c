/* SPDX-License-Identifier: MIT */
#include "daemon/restart/state_file.h"

#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "daemon/base/cleanup.h"

#define VARIABLE "PMUBROKER_STATE_FD"
#define HEADER_SIZE ((size_t)128 << 10)
#define JOURNAL_SIZE ((size_t)1 << 30)
#define FILE_SIZE (HEADER_SIZE + 2 * JOURNAL_SIZE)

_Static_assert(sizeof(struct state_header) == 71984, "a new layout needs a new STATE_VERSION");

static int state_file_map(struct state_file *file, struct errmsg *errmsg)
{
    uint8_t *bytes = mmap(NULL, FILE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd, 0);

    if (bytes == MAP_FAILED)
        return errmsg_set(errmsg, -ENOMEM, "cannot map the broker's state: %m; raise RLIMIT_AS");
    madvise(bytes, FILE_SIZE, MADV_DONTDUMP);
    file->header = (struct state_header *)bytes;
    for (size_t j = 0; j < 2; j++)
        file->journals[j] = (struct journal){.bytes = bytes + HEADER_SIZE + j * JOURNAL_SIZE,
                                             .capacity = JOURNAL_SIZE,
                                             .end = &file->header->ends[j]};
    return 0;
}

int state_file_create(struct state_file *file, struct errmsg *errmsg)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    const char *path = (const char *)getauxval(AT_EXECFN);

    file->fd = memfd_create("pmubroker state", MFD_CLOEXEC);
    if (file->fd < 0 || ftruncate(file->fd, (off_t)FILE_SIZE) < 0)
        return errmsg_set(errmsg, -ENOMEM, "cannot make a memfd for the broker's state: %m");

    const int error = state_file_map(file, errmsg);
    if (error)
        return error;

    struct state_header *header = file->header;
    header->next_binary = header->old_binary = header->keeper_fd = -1;
    header->ring_holder = header->next_ring_holder = -1;
    snprintf(header->path, sizeof header->path, "%s", path);
    return 0;
}

int state_file_inherit(struct state_file *file, struct errmsg *errmsg)
{
    const char *number = getenv(VARIABLE);

    if (!number)
        return -ENOENT;
    file->fd = (int)strtol(number, NULL, 10);
    unsetenv(VARIABLE);
    if (lseek(file->fd, 0, SEEK_END) != (off_t)FILE_SIZE)
        return errmsg_set(errmsg, -EBADF, "$" VARIABLE " is not a broker's state; unset it");
    return state_file_map(file, errmsg);
}

int state_file_bequeath(const struct state_file *file)
{
    char number[16];

    snprintf(number, sizeof number, "%d", file->fd);
    return setenv(VARIABLE, number, 1) < 0 ? -errno : 0;
}
