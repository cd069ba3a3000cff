/* SPDX-License-Identifier: MIT */
/* The header's own example, as C++. Exits with 0 if it counted. */
#include <pmuclient.h>

int main()
{
    pmuc_conn *conn;
    pmuc_lease *lease;
    pmuc_count count;
    pmuc_notice notice;

    if (pmuc_connect(nullptr, &conn) < 0)
        return 1;
    const bool counted =
        pmuc_reserve(conn, &PMUC_REQUEST(.events = "task-clock", .mode = PMUC_PINNED), &lease) ==
            0 &&
        pmuc_read(lease, &count, 1) == 0 && count.status == PMUC_EXACT && count.value > 0 &&
        pmuc_next_notice(conn, &notice) == 0;
    pmuc_disconnect(conn);
    return counted ? 0 : 1;
}
