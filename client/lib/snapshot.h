/* SPDX-License-Identifier: MIT */
/* A snapshot keeps a reply that is a list: the broker's status, encodings, events or rows. */
#pragma once

#include "client/lib/call.h"

struct pmuc_snapshot {
    struct store store;
    struct store grant; /* for rows: a copy of the grant, since the lease may be released first */
};

/* Sends the request, and keeps every record of the reply. */
int snapshot_fetch(struct pmuc_conn *conn, enum wire_type type, const struct record *request,
                   struct pmuc_snapshot **out);
