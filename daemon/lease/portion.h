/* SPDX-License-Identifier: MIT */
/*
 * A metered lease's tallies: each ward's portion of what the lease's CPU-wide members count.
 *
 * A ward has a portion for each event of each stake, summed over the stake's CPUs unless the lease
 * has rows for each. So it costs the same however many CPUs there are.
 */
#pragma once

#include "daemon/arbiter/tally.h"

struct lease;
struct ward;

struct portion {
    uint64_t time, missed, count; /* the meter's totals that have been accounted for */
    uint64_t stalls_seen;
    struct tally tally;
};

/* Has the meter watch its cgroup, from now. */
int ward_add_portions(struct ward *ward);

/* Takes in what the meter counted before that, since the cgroup was made. */
void ward_count_from_creation(struct ward *ward);

/* The meter lets go of its cgroup; the tallies stay. */
void ward_stop_portions(struct ward *ward);

/* These do nothing where the meter is not in use. */
void ward_account_portions(struct ward *ward);
void portions_account(struct lease *lease, uint64_t epoch);
void portions_rebase(struct lease *lease);
void portions_zero(struct lease *lease);

/* Settles the account, and leaves a CPU out of it from then on. */
void ward_leave_bpf_on_cpu(struct ward *ward, int cpu);

/* Takes it as a gap if the cgroup has run on that CPU since. */
void ward_check_after_leaving_bpf(struct ward *ward, int cpu);

/* Adds its tallies to the lease's drafts. */
void ward_draft_portions(const struct ward *ward);
