/* SPDX-License-Identifier: MIT */
#include "daemon/server/page.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "daemon/base/cleanup.h"
#include "daemon/broker/read.h"

/*
 * The file must be on tmpfs: hugetlbfs takes seals too, but touching a huge page can raise SIGBUS.
 * The client must add the seals itself. Adding one waits for the inode's lock, which a client can
 * hold indefinitely by a write() from memory that is slow to fault in.
 */
static bool fd_has_fixed_size(int fd, size_t size)
{
    const int seals = fcntl(fd, F_GET_SEALS), needed = F_SEAL_SHRINK | F_SEAL_GROW;
    struct statfs system;
    struct stat file;

    return seals >= 0 && (seals & needed) == needed && fstatfs(fd, &system) == 0 &&
           system.f_type == TMPFS_MAGIC && fstat(fd, &file) == 0 && (size_t)file.st_size >= size;
}

int broker_share_page(struct broker *broker, struct lease *lease, int fd, struct errmsg *errmsg)
{
    const size_t size = page_size(lease->n_rows);

    if (!lease->request.refresh_ns)
        return errmsg_set(errmsg, -EINVAL, "the lease was asked for with no refresh interval");
    if (!fd_has_fixed_size(fd, size))
        return errmsg_set(
            errmsg, -EINVAL,
            "a page must be a memfd of %zu bytes, sealed against shrinking and growing", size);
    int error = user_quota_charge(lease->quota, LIMIT_DESCRIPTORS, 1, errmsg);
    if (error)
        return error;

    AUTO(close_fd) int own = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    struct page *page =
        own < 0 ? MAP_FAILED : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, own, 0);
    if (page == MAP_FAILED) {
        error = errno == ENOMEM || errno == EMFILE ? -errno : -EINVAL;
        user_quota_refund(lease->quota, LIMIT_DESCRIPTORS, 1);
        return errmsg_set(errmsg, error, "the broker cannot map the page: %m");
    }
    broker_start_refreshing(broker, lease, page, take_fd(&own));
    return 0;
}
