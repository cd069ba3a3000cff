/* SPDX-License-Identifier: MIT */
/*
 * The model behind the property tests. A world is a simulated machine on which random steps start
 * tasks, request leases and inject faults. The world keeps its own record of what each lease
 * covers, so that it can tell what the lease should have counted.
 *
 * world-steps.h is the entry point. It takes the steps, and has world-check.h check the broker
 * after each one.
 */
#pragma once

#include "tests/unit/dice.h"
#include "tests/unit/rig.h"

enum {
    WORLD_STEPS = 500, /* for each seed */
    WORLD_TASKS = 14,
    WORLD_CLIENTS = 12,
    WORLD_EVENTS = 10,
    WORLD_CPUS = 4, /* tasks run on only this many of the machine's CPUs */
    WORLD_OUTSIDERS = 6,
    WORLD_PATHS = 7,    /* paths at which a cgroup can exist; path 0 is the root */
    WORLD_CGROUPS = 32, /* every cgroup id is below this */
};

enum world_feature {
    WORLD_HAS_CGROUPS = 1 << 0,
    WORLD_HAS_LIMITS = 1 << 1, /* three of the four users have limited rights, and quotas */
    WORLD_IS_SLOW = 1 << 2,    /* tasks run during the broker's calls, so true counts are unknown */
    WORLD_HAS_CPUSETS = 1 << 3, /* the cgroups have cpusets, which change */
    WORLD_HAS_CRASHES = 1 << 4, /* the broker crashes at random, and is restored */

    /* With any of these, leases also get new events and ties. */
    WORLD_EXTENSIONS = WORLD_HAS_CGROUPS | WORLD_HAS_LIMITS | WORLD_HAS_CPUSETS,
};

struct world_task {
    pid_t tid, pid; /* 0 in an unused entry */
    pid_t parent;
    uid_t uid;
    int cpu;             /* -1 while the task sleeps */
    unsigned path;       /* of the task's cgroup */
    bool ancestry_lost;  /* an ancestor has exited, so /proc no longer shows the task's descent */
    uint32_t covered_by; /* a bit for each client whose lease is on this task */
};

/* What one row of a lease should hold. */
struct world_row {
    uint64_t truth;
    uint64_t private; /* the part of `truth` that the lease's user must not learn of */
    uint64_t last_value;
};

/* A connection with at most one lease. */
struct world_client {
    struct user *user;
    struct lease *lease; /* NULL until the lease is granted */
    uint64_t id;         /* of `lease` */
    struct pmuc_request request;
    bool waiting;
    bool counting;
    /* The lease may lose time: it is preemptible or revoked, or meets a limit of the kernel's. */
    bool may_lose;
    bool may_be_sliced; /* some of the lease's events have lacked room */
    bool is_forbidden;  /* the request goes beyond the user's rights */
    uint64_t requested_at, granted_at;
    pid_t tied_to;

    /* These say what the crashes since the grant have come upon. */
    bool has_met_crash;
    bool was_being_switched; /* the broker was enabling, disabling or closing the lease's events */
    bool has_lost_notice;    /* the broker was adding a new cgroup that BPF had reported */

    /* These fields are for a lease on cgroups. */
    uint32_t paths;    /* a bit for each path that the request names and the user may count */
    int base;          /* the id of the cgroup that was sent with the request */
    int newest_cgroup; /* the highest id at the time of the request */
    bool used_bpf;     /* after the previous step */
    uint32_t reported; /* a bit for each cgroup id that has had rows */
    bool has_missed_row;

    /* Indexed by cgroup id for a lease with a pattern. Any other lease uses only `rows[0]`. */
    struct world_row rows[WORLD_CGROUPS][WORLD_EVENTS];
};

/* The tests count these outcomes, to show that the random steps reach each of them. */
enum world_outcome {
    SEEN_GRANT,
    SEEN_REFUSAL,
    SEEN_QUEUED,
    SEEN_PREEMPTION,
    SEEN_EXACT,
    SEEN_SCALED,
    SEEN_PARTIAL,
    SEEN_DEDUP,
    SEEN_EXACT_BY_BPF,
    SEEN_EXACT_BY_KERNEL,
    SEEN_MIGRATION,
    SEEN_NEW_CGROUP,
    SEEN_FINAL_ROW,
    SEEN_FORBIDDEN,
    SEEN_OVER_QUOTA,
    SEEN_PRIVATE_TASK,
    SEEN_EXACT_CONFINED,
    SEEN_CPUSET_GAP,
    SEEN_INSIDE_HOLD,
    SEEN_NEW_EVENTS,
    SEEN_OLD_EVENTS_KEPT,
    SEEN_TIED_EXIT,
    SEEN_CRASH_BETWEEN_TURNS,
    SEEN_CRASH_IN_SWITCH,
    SEEN_CRASH_IN_RESTORE,
    SEEN_EXACT_PIN_AFTER_CRASH,
    SEEN_EXACT_FIT_AFTER_CRASH,
    SEEN_RESTART_GAP,
    WORLD_OUTCOMES,
};

struct world {
    struct dice dice, crash_dice;
    const char *const *events;
    unsigned features; /* enum world_feature */
    bool has_faults;
    bool
        has_equal_leases; /* most requests are identical and from one user, which exercises dedup */
    uint64_t seed, step;

    struct world_task tasks[WORLD_TASKS];
    struct world_client clients[WORLD_CLIENTS];
    int outsiders[WORLD_OUTSIDERS];
    size_t n_outsiders;
    int cpus[WORLD_CPUS];
    bool offline; /* whether `cpus[1]` is offline */

    int cgroup_at[WORLD_PATHS]; /* the id of the cgroup at each path, or 0 */
    unsigned path_of[WORLD_CGROUPS];
    int newest_cgroup;

    bool has_unknown_overlap; /* two leases cover an orphaned task, which the broker cannot know */
    bool has_unseen_cpuset;   /* the broker may not have seen the last change of a cpuset */
    uint64_t pin_failures;    /* the simulator's count after the previous step */
    uint64_t last_answer_at;
    uint64_t task_met_pins_at; /* when pins last left too little room for a task's enabled groups */
    uint64_t digest;           /* a hash of every decision and count */
    unsigned seen[WORLD_OUTCOMES];
};

#define world_require(world, condition, ...)                                                       \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            world_describe(world);                                                                 \
            cr_assert_fail(__VA_ARGS__);                                                           \
        }                                                                                          \
    } while (0)

/* NOLINTBEGIN(bugprone-macro-parentheses): the first argument is declared. */
#define world_each_task(task, world)                                                               \
    for (const struct world_task *task = (world)->tasks; task < (world)->tasks + WORLD_TASKS;      \
         task++)
#define world_each_client(client, world)                                                           \
    for (const struct world_client *client = (world)->clients;                                     \
         client < (world)->clients + WORLD_CLIENTS; client++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Returns a random task that is alive, or a random unused entry. Returns NULL if there is none. */
struct world_task *world_pick_task(struct world *world, bool alive);

bool lease_is_inside_hold(const struct lease *lease);

/* Prints the seed, the leases and the tasks, to explain a failure. */
void world_describe(const struct world *world);
