/* SPDX-License-Identifier: MIT */
/* A client asks for leases. Its two callbacks are the broker's only way to send anything. */
#pragma once

#include "daemon/base/errmsg.h"
#include "daemon/base/list.h"
#include "daemon/base/saver.h"
#include "daemon/policy/identity.h"
#include "proto/records.h"

struct lease;

/* Neither callback may call back into the broker. */
struct client {
    struct identity identity;
    struct list leases;
    struct saved saved; /* a saved lease names its client by this key */

    /* Answers the request that carried `tag`, with a lease or with an errno and its message. */
    void (*answer)(struct client *client, uint32_t tag, struct lease *lease, int error,
                   const struct errmsg *errmsg);
    void (*notify)(struct client *client, const struct pmuc_notice *notice);
};

/* Receives the records of a long reply, one at a time. */
struct record_sink {
    void (*add)(struct record_sink *sink, const struct record *record);
};
