/* SPDX-License-Identifier: MIT */
/*
 * A lease's part in one pool, or its events that need no pool.
 *
 * A strand is one of the lease's groups as that pool counts it. A place is one CPU, or the target
 * wherever it runs. Where the two cross, a tap draws on a member and keeps the lease's tallies.
 *
 * stake.c builds and opens a stake, packing.c forms its kernel groups, switch.c turns it on and
 * off, and account.c reads it.
 */
#pragma once

#include "daemon/arbiter/bid.h"
#include "daemon/arbiter/tally.h"
#include "daemon/base/list.h"
#include "daemon/lease/fold.h"
#include "daemon/lease/kgroup.h"

/* In a strand's `events`: one with no row, such as a sampling lease's sideband. */
#define EVENT_UNLISTED SIZE_MAX

struct strand {
    size_t n_events;
    struct encoding *encodings;
    size_t *events;      /* their places in the lease's list */
    uint64_t on_counter; /* a bit for each event that takes a counter */
    uint64_t metrics;    /* a bit for each top-down metric; see topdown.h */
    /*
     * Stands for an event that this core type cannot count. It measures how long the target ran
     * here, which is a gap in the event's row. Such strands come last.
     */
    bool is_placeholder;
    bool was_starved;      /* at its last account */
    struct twin *twin;     /* CPU-wide: stands for every equal strand */
    struct wiring *wiring; /* if its lease is metered */
};

struct tap {
    struct member *member;
    struct tap_event {
        uint64_t baseline;
        struct tally tally;
    } * events;

    /* The member and the clock at the last look. */
    uint64_t enabled, running, breaks, deaths, clock;
    uint64_t witnessed; /* `enabled` when the clock was last checked; a sample leaves it */
    uint64_t lead;      /* how far the member is ahead of the clock, from the order of reads */
    uint64_t pending;   /* time since the member could last be read */
    bool stale;         /* the baseline could not be taken */
    bool was_wanted;
    uint64_t stalls_seen; /* pool_stalled_time() */
    double owed;          /* running time that it is behind its minimum share */
    bool is_short;
    uint64_t idle; /* how long it has been enabled without running */
};

struct place {
    int cpu;
    struct member *clock;    /* of a target: how long it ran here */
    bool is_own;             /* no other lease shares its members */
    bool in_cgroup;          /* they count only the stake's ward */
    struct member *sentinel; /* then: a CPU-wide clock, which stops if the CPU goes offline */
    uint64_t sentinel_deaths;
    bool has_left_bpf;   /* its lease is leaving the meter, and has done so here */
    struct tap *taps;    /* by strand */
    uint64_t packed_for; /* CPU-wide: a hash of the load that its packs fit beside, or 0 */
    bool losing;
    bool is_new;  /* its CPU has come online, and its events have not yet run there */
    bool offline; /* its events went with their CPU, and are not yet open again */
    /* For checking a pinned clock. */
    uint64_t guard_lead, guard_seen, clock_seen, clock_breaks;
    bool switched; /* at its last account, some events were read before the clock */
};

struct stake {
    struct lease *lease;
    struct pool *pool; /* NULL for the events that need none */
    struct list link;  /* in the pool */
    struct bid bid;    /* a claim for each strand */
    struct ward *ward; /* the cgroup that its own events count; NULL if the meter does */
    struct list ward_link;
    const struct cgroup *cgroup; /* while its bid is `in_cgroup` */
    struct twin *sentinel;
    struct fold fold;

    /* nest.c's. */
    struct table_entry by_pid;
    size_t n_children;
    uint64_t latest_birth; /* of any process named by this stake or an older one of the pool */

    struct strand *strands;
    size_t n_strands;
    struct place *places; /* by CPU; there from the grant */
    size_t n_places;
    struct place *successors; /* while its lease is leaving the meter */
    struct member *guard;     /* watches clocks that could themselves lose their place */

    bool is_open;
    bool awaits_exec;
    bool switching;
    bool is_unwiped; /* see recorder.h */
    bool met_pins;   /* since its last account, a task's pin could have displaced it */
    bool was_denied; /* at its last account */
    bool rotated;    /* since its last account, a plan has left it to the kernel to rotate */

    bool troubled;  /* something has changed that its lease may have to be told */
    bool crowded;   /* it was enabled and got no counter, though the plan had room */
    uint64_t spent; /* on the current switch */
    double cost;    /* nanoseconds of CPU time that a switch takes */
    uint64_t opened_at, switched_at;
    uint64_t pause; /* the least time between its switches, if they are dear */
};

/* stake.c */

/* Adds an empty strand. NULL when out of memory. */
struct strand *stake_add_strand(struct stake *stake);

/* `load` is what the event needs of the pool. */
int stake_add_event(struct stake *stake, size_t strand, const struct encoding *encoding,
                    size_t event, const struct load *load);

/* Appends the events of strand `from` to the earlier strand `to`, and removes `from`. */
int stake_merge_strands(struct stake *stake, size_t to, size_t from);
void strand_move_to_front(struct strand *strand, size_t event);

/* Once its strands are complete: finds their twins and enters the pool, as queued. */
int stake_enter(struct stake *stake);

/* Has the arbiter budget it within `cgroup` alone, or on whole CPUs again if that is NULL. */
void stake_set_cgroup(struct stake *stake, const struct cgroup *cgroup);

/* Gives a place its members, and takes them away again. */
int place_prepare(struct stake *stake, struct place *place);
void place_release(struct stake *stake, struct place *place);

/* Extends a CPU-wide stake to a CPU that has come online. The next switch opens it there. */
int stake_add_cpu(struct stake *stake, int cpu);

/* Makes its places and members. A CPU-wide stake is then opened by the next switch. */
int stake_prepare(struct stake *stake);

/* How its kernel groups on `cpu` are opened. */
struct kgroup_spec stake_spec(const struct stake *stake, int cpu);

/* Gives each place of a task stake in a pool its clock. */
int stake_add_clocks(struct stake *stake);

/* Opens a task stake's events or its clocks on more tasks, and closes both again on one. */
int stake_open_events(struct stake *stake, const pid_t *tasks, size_t n);
int stake_open_clocks(struct stake *stake, const pid_t *tasks, size_t n);
void stake_close_on(const struct stake *stake, pid_t task);

/* Undoes everything from stake_prepare() on. */
void stake_withdraw(struct stake *stake);
void stake_free(struct stake *stake);

struct place *stake_find_place(const struct stake *stake, int cpu);

/* packing.c */

/* Puts a task stake's members into kernel groups, once the plan has said how much room it has. */
int stake_form_groups(struct stake *stake);

/* Packs or unpacks a CPU-wide stake's groups to suit the plan. */
void stake_regroup(struct stake *stake);

/* switch.c: a switch takes these steps, each for all the pool's stakes before the next. */
void stake_forget_wishes(struct stake *stake);
void stake_make_wishes(struct stake *stake);
void stake_lower(struct stake *stake, uint64_t epoch);
void stake_raise(struct stake *stake);

/* Whether, as its wishes stand, its guard should be on. */
bool stake_needs_guard(const struct stake *stake);

/* Opens the clocks of a cgroup's place, unless they are open. */
void place_start_clocks(const struct place *place);

/* Closes a place's groups, because its CPU has been offline. */
void place_bury(const struct stake *stake, struct place *place);

/* A group that should be on could not be opened, for want of memory or descriptors, say. */
bool stake_is_stalled(const struct stake *stake);

/* Closes what a CPU-wide stake has on offline CPUs, even if it was off and could not tell. */
void stake_drop_offline(struct stake *stake);

/* A member is about to stop: its CPU's counters may need sorting again. */
void stake_note_vacancy(const struct stake *stake, const struct member *member);

/* Looks whether the awaited exec has come. */
void stake_check_exec(struct stake *stake);

/* account.c */

/* Brings the tallies up to date. While the lease is stopped, what was counted is dropped. */
void stake_account(struct stake *stake, uint64_t epoch);

/* A cheaper account, for a stake that the kernel is rotating. */
void stake_sample(struct stake *stake, uint64_t epoch);

/* After a switch that leaves its guard off: has its events watch the clock from now on. */
void stake_brief_witnesses(struct stake *stake);

/* Drops what was counted since the last account, and takes an exact baseline. */
void stake_rebase(struct stake *stake);

/* Takes a baseline for its guard alone. Its clocks must just have been read. */
void stake_rebase_guard(const struct stake *stake);

/* Takes time that is still unaccounted for as lost. */
void stake_write_off(struct stake *stake);
void stake_zero(struct stake *stake);

/* Time that a strand has missed since it was last looked at. */
struct shortfall {
    uint64_t missing;
    uint64_t displaced;    /* the part of it in which the event was enabled */
    uint64_t *stalls_seen; /* the caller's note of pool_stalled_time() */
};

/* Sorts missing time into what can be estimated and what is lost. `member` feeds the strand. */
struct window strand_window(const struct stake *stake, size_t strand, const struct member *member,
                            uint64_t running, struct shortfall shortfall);

/* Takes a fresh baseline for one place. */
void place_rebase(struct stake *stake, struct place *place, uint64_t epoch);
