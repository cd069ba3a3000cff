/* SPDX-License-Identifier: MIT */
#include "client/lib/call.h"

int pmuc_revoke(struct pmuc_conn *conn, uint64_t id)
{
    return call_with_handle(conn, WIRE_REVOKE, id);
}

int pmuc_reload(struct pmuc_conn *conn)
{
    struct call call = {.type = WIRE_RELOAD};

    return call_run(conn, &call);
}
