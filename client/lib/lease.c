/* SPDX-License-Identifier: MIT */
#include "client/lib/lease.h"

#include <errno.h>
#include <stdlib.h>

#include "client/lib/call.h"
#include "client/lib/direct.h"
#include "client/lib/peek.h"

void lease_free(struct pmuc_lease *lease)
{
    struct pmuc_lease **link = &lease->conn->leases;

    while (*link != lease)
        link = &(*link)->next;
    *link = lease->next;
    lease_unmap_page(lease);
    direct_free(lease->direct, conn_is_mine(lease->conn));
    store_clear(&lease->grant);
    store_clear(&lease->final);
    free(lease->last);
    free(lease->batch.bytes);
    free(lease->final_records.bytes);
    free(lease);
}

int pmuc_release(struct pmuc_lease *lease)
{
    if (!lease)
        return 0;

    struct pmuc_conn *conn = lease->conn;
    if (!conn_is_mine(conn)) {
        lease_free(lease);
        return 0;
    }

    /* Close a direct lease's events before the broker gives their counters to someone else. */
    direct_free(lease->direct, true);
    lease->direct = NULL;

    int result = call_with_handle(conn, WIRE_RELEASE, lease->id);
    conn_lock(conn);
    lease_free(lease);
    conn_unlock(conn);
    return result;
}

uint64_t pmuc_lease_id(const struct pmuc_lease *lease)
{
    return lease ? lease->id : 0;
}

size_t pmuc_lease_rows(const struct pmuc_lease *lease)
{
    if (lease && lease->direct)
        return direct_rows(lease->direct);
    return lease ? store_count(&lease->grant, RECORD_COUNT) : 0;
}

int pmuc_tie(struct pmuc_lease *lease, int pidfd)
{
    if (!lease)
        return error_null("the lease");
    if (pidfd < 0)
        return error_set(-EINVAL, "%d is not a pidfd; get one from pidfd_open", pidfd);
    return call_run(
        lease->conn,
        &(struct call){.type = WIRE_TIE, .request = HANDLE_RECORD(lease->id), .fd = &pidfd});
}

static int lease_control(struct pmuc_lease *lease, enum wire_type type)
{
    if (lease && lease->direct)
        return direct_control(lease, type);
    return lease ? call_with_handle(lease->conn, type, lease->id) : error_null("the lease");
}

int pmuc_start(struct pmuc_lease *lease)
{
    return lease_control(lease, WIRE_START);
}

int pmuc_stop(struct pmuc_lease *lease)
{
    return lease_control(lease, WIRE_STOP);
}

int pmuc_reset(struct pmuc_lease *lease)
{
    return lease_control(lease, WIRE_RESET);
}
