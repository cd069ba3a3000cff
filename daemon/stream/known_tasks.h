/* SPDX-License-Identifier: MIT */
/* The screen's parts: screen.c judges records, and screen_tasks.c knows the tasks behind them. */
#pragma once

#include "daemon/base/list.h"
#include "daemon/base/table.h"
#include "daemon/stream/sample_filter.h"

enum record_verdict {
    RECORD_PASSES,
    RECORD_IS_FOREIGN,
    RECORD_IS_IN_DOUBT, /* not delivered either, but it may be the lease's, so it counts as lost */
};

/* A task that a record has named. */
struct known_task {
    struct table_entry by_task, by_process;
    struct list link;
    pid_t task, process;
    pid_t seen_task, seen_process; /* as the viewer numbers them */
    bool is_member;                /* of the target */
    enum record_verdict access;    /* the tracer's */
    bool has_exited;
    uint64_t exited_at;
    uint64_t query_at;   /* its records from then on are worth a fresh look at it */
    uint64_t queried_in; /* the drain of the last look */
};

struct known_cgroup {
    uint64_t id;
    enum cgroup_location location;
};

enum {
    KNOWN_CGROUPS = 1021,
    KNOWN_TASKS_MAX = 32768,
};

struct sample_filter {
    struct sample_filter_spec spec;
    struct target_spec tracer;
    struct pidns pidns;
    struct sampler *sampler;
    uint64_t drain;
    unsigned task_queries_left, cgroup_queries_left; /* in this drain */
    bool misses_forks;                               /* a member may be unknown */
    bool misses_execs;

    struct table by_task, by_process;
    struct list living, exited;   /* the longest unseen first */
    struct known_cgroup *cgroups; /* by id, modulo their number */
};

/* These make a subject if there is none. NULL when out of memory. */
struct known_task *known_tasks_get(struct sample_filter *filter, pid_t process, pid_t task);
struct known_task *known_tasks_get_author(struct sample_filter *filter,
                                          const struct pmuc_record *record);

/* Asks the backend about it, if its record at `time` calls for that. */
void filter_query_task(struct sample_filter *filter, struct known_task *known, uint64_t time);

struct known_task *known_tasks_note_fork(struct sample_filter *filter,
                                         const struct pmuc_record *fork,
                                         const struct known_task *parent);
void known_tasks_note_exit(struct sample_filter *filter, struct known_task *known, uint64_t time);

void known_tasks_clear(struct sample_filter *filter);

/* Takes every address of the kernel's, or of a guest's, out of a sample. */
void raw_record_scrub(struct raw_record *raw);
