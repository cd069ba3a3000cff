/* SPDX-License-Identifier: MIT */
/*
 * A ward is one cgroup that a lease counts. A lease has one, or as many as match its pattern.
 *
 * A metered lease has one set of CPU-wide stakes, of which each ward takes its portion (portion.h).
 * Otherwise each ward has stakes of its own, with the kernel's cgroup events. method.h chooses.
 */
#pragma once

#include "daemon/base/table.h"
#include "daemon/lease/gaps.h"
#include "daemon/lease/lease.h"

struct ward {
    struct lease *lease;
    struct list link;
    struct cgroup *cgroup; /* NULL once it has been removed, or the lease has ended */
    uint64_t id;
    struct table_entry entry;
    struct cgroup *newborn; /* `cgroup`, while only the meter has told of it */

    struct list stakes;
    struct portion *portions;
    uint64_t time_at_leaving_bpf; /* its time on the CPU that was last taken off the meter */
    bool is_watched;
    bool is_unserved; /* it came after the grant, and there is no room for it yet */

    struct pmuc_count *rows; /* the lease's own, unless that has a pattern */
    struct gaps gaps;
    uint64_t strangers; /* if screened: changes whenever a task that is not its owner's has run */
    struct list departed_link;
    uint64_t departure, departed_at; /* 0 until its rows are final; see departures.h */
    uint64_t gaps_before;            /* the lease's, from before it came */
    char name[];
};

/* Finds the lease's cgroups, and gives each a ward. `fd` is the base's directory, or -1. */
int lease_open_cgroup_set(struct lease *lease, int fd, struct errmsg *errmsg);

/* Whether its owner could ask for it now, with no right to other people's cgroups. */
int lease_recheck_cgroup_set(const struct lease *lease, struct errmsg *errmsg);

/* At the grant. */
int lease_start_wards(struct lease *lease, struct errmsg *errmsg);

/* Before a read: adds a row for any cgroup that the lease has had to pass over. */
void lease_note_misses(struct lease *lease);

/* Tries again to find room for those that have none. */
void lease_serve_wards(struct lease *lease);

/* A ward with no cgroup. NULL when out of memory. */
struct ward *ward_new(struct lease *lease, uint64_t id, const char *name);
int ward_make_rows(struct ward *ward);
void ward_free(struct ward *ward);
struct ward *lease_find_ward(struct lease *lease, uint64_t id);

/* After its stakes have gone; the wards keep their rows until they are freed. */
void lease_close_cgroup_set(struct lease *lease);
void lease_free_wards(struct lease *lease);

/* Takes in the cgroups that have come and gone. */
void broker_follow_cgroups(struct broker *broker);
