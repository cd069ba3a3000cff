/* SPDX-License-Identifier: MIT */
#include "client/lib/peek.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/lib/call.h"
#include "client/lib/sized.h"
#include "proto/deadline.h"
#include "proto/page.h"

/* There is no write seal, because the broker maps the page again after a restart. */
static int lease_share(struct pmuc_lease *lease, int fd, size_t size)
{
    if (fallocate(fd, 0, 0, (off_t)size) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        return error_from_errno("make the lease's page");
    const struct page *page = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED)
        return error_from_errno("map the lease's page");
    lease->page = page;
    struct call call = {.type = WIRE_SHARE, .request = HANDLE_RECORD(lease->id), .fd = &fd};
    return call_run(lease->conn, &call);
}

int lease_map_page(struct pmuc_lease *lease)
{
    const int fd = memfd_create("pmuclient", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd < 0)
        return error_from_errno("make the lease's page");
    const int result = lease_share(lease, fd, page_size(store_count(&lease->grant, RECORD_COUNT)));
    close(fd);
    return result;
}

void lease_unmap_page(struct pmuc_lease *lease)
{
    if (lease->page)
        munmap((struct page *)lease->page, page_size(store_count(&lease->grant, RECORD_COUNT)));
}

int pmuc_peek_sized(struct pmuc_lease *lease, struct pmuc_count *counts, size_t n, uint64_t *age_ns,
                    size_t size)
{
    if (!lease || (!counts && n > 0))
        return error_null(lease ? "the place for the counts" : "the lease");
    if (!lease->page)
        return error_set(-EINVAL, "the lease has no page; ask for it with a `refresh_ns`");
    if (!conn_is_unforked(lease->conn))
        return conn_check(lease->conn);

    const struct record_list *grant = &lease->grant.lists[RECORD_COUNT];
    uint64_t generation, time;
    do {
        generation = page_begin_read(lease->page);
        const struct page_copy *copy = page_copy(lease->page, generation, grant->count);

        time = copy->time;
        for (size_t r = 0; r < n && r < grant->count; r++) {
            struct pmuc_count row = grant->items[r]->record.count;

            page_row_read(&copy->rows[r], &row);
            sized_copy((char *)counts + r * size, size, &row, sizeof row);
        }
    } while (page_has_changed(lease->page, generation));
    if (age_ns) {
        const uint64_t now = time ? monotonic_ns() : 0;

        *age_ns = now > time ? now - time : 0;
    }
    return 0;
}
