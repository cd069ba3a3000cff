/* SPDX-License-Identifier: MIT */
/* The flags that every command which takes a lease has in common. */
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
    struct flag table[LEASE_FLAG_COUNT + 1]; /* for flags_parse(); points at the above */
};

void lease_flags_init(struct lease_flags *flags);

/* Whether any of them differs from its default. */
bool lease_flags_given(const struct lease_flags *flags);

/* A request with what the flags say, for the caller to give events and a scope. */
struct pmuc_request lease_flags_request(const struct lease_flags *flags);
