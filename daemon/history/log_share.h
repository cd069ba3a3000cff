/* SPDX-License-Identifier: MIT */
/* Keeps one account's lines about leases from using up the rate limit of the log. */
#pragma once

#include "daemon/policy/identity.h"

enum {
    LOG_SHARE_LINES = 60, /* for each account, in 10 s */
};

struct log_shares {
    struct log_share {
        uint64_t account, ends_at, lines;
        uid_t uid;
    } list[16];
    uint64_t due_at; /* when log_shares_report() has something to say, or NEVER */
};

/* Returns whether a line about one of `owner`'s leases is to be logged. */
bool log_shares_take(struct log_shares *shares, const struct identity *owner, uint64_t now);

/* Logs how many lines were left out in each period that has ended by `now`. */
void log_shares_report(struct log_shares *shares, uint64_t now);
