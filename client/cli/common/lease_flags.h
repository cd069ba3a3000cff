/* SPDX-License-Identifier: MIT */
/*
 * The lease flags of stat, record and hold, such as --pinned and --wait. To add one, give it a
 * field here and raise LEASE_FLAG_COUNT. Then add it to each of the three functions in
 * lease_flags.c.
 */
#pragma once

#include "client/cli/common/flags.h"
#include "pmuclient.h"

enum {
    LEASE_FLAG_COUNT = 9
};

struct lease_flags {
    bool pinned;
    bool preemptible;
    bool family;
    int64_t weight;
    int64_t min_share;
    int64_t priority;
    uint64_t wait_ns;
    uint64_t time_limit_ns;
    const char *label;
    struct flag table[LEASE_FLAG_COUNT + 1]; /* for flags_parse(); points at the fields above */
};

void lease_flags_init(struct lease_flags *flags);

/* Tells whether any lease flag differs from its default. */
bool lease_flags_given(const struct lease_flags *flags);

/* Returns a request with the flags applied. The caller adds the events and the target. */
struct pmuc_request lease_flags_request(const struct lease_flags *flags);
