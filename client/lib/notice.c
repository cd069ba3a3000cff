/* SPDX-License-Identifier: MIT */
#include <errno.h>

#include "client/lib/call.h"
#include "client/lib/sized.h"

int pmuc_fd(struct pmuc_conn *conn)
{
    int result = conn_check(conn);

    if (result < 0)
        return result;
    conn_lock(conn);
    result = notice_queue_fd(&conn->notices, conn->fd);
    conn_unlock(conn);
    return result;
}

int pmuc_next_notice_sized(struct pmuc_conn *conn, struct pmuc_notice *notice, size_t size)
{
    int result = notice ? conn_check(conn) : error_null("the place for the notice");

    if (result < 0)
        return result;
    conn_lock(conn);
    while (conn->notices.count == 0 && call_receive_ready(conn))
        continue;

    const struct pmuc_notice *next = notice_queue_take(&conn->notices);
    if (next) {
        sized_copy(notice, size, next, sizeof *next);
        result = 1;
    } else if (conn->broken) {
        result = error_set(-ECONNRESET, "%s", conn->why_broken);
    }
    conn_unlock(conn);
    return result;
}
