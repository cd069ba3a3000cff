/* SPDX-License-Identifier: MIT */
/* Answers that are lists: the broker's status, encodings, and rows. */
#pragma once

#include "client/lib/call.h"

struct pmuc_snapshot {
    struct store store;
    struct store grant; /* of rows: a copy of their lease's, which may be released first */
};

/* Makes the call, and keeps all of its reply. */
int snapshot_fetch(struct pmuc_conn *conn, enum wire_type type, const struct record *request,
                   struct pmuc_snapshot **out);
