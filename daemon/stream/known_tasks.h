/* SPDX-License-Identifier: MIT */
/*
 * What the screen knows of tasks, from their records and from looking at them.
 *
 * An exit record is not always an end. When another thread runs exec, the first thread exits and
 * the exec then comes under its id. And a setuid exec is an exec, an exit, and then more life.
 */
#pragma once

#include <sys/types.h>

#include "daemon/base/list.h"
#include "daemon/base/table.h"
#include "pmuclient.h"

#define KNOWN_TASKS_MAX 32768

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

struct known_tasks {
    struct table by_task, by_process;
    struct list living, exited; /* ordered by last record, oldest first */
    bool misses_forks;          /* a member of the target may be unknown */
    bool misses_execs;          /* a task may run exec without a record */
};

/* These find a task, by id or as a record's author, and add it if it is new. NULL: no memory. */
struct known_task *known_tasks_get(struct known_tasks *tasks, pid_t process, pid_t task);
struct known_task *known_tasks_get_author(struct known_tasks *tasks,
                                          const struct pmuc_record *record);

void known_tasks_set_process(struct known_tasks *tasks, struct known_task *known, pid_t process);

/* Returns the child, which joins its parent in the target only with `inherit`. NULL: no memory. */
struct known_task *known_tasks_note_fork(struct known_tasks *tasks, const struct pmuc_record *fork,
                                         const struct known_task *parent, bool inherit);
void known_tasks_note_exit(struct known_tasks *tasks, struct known_task *known, uint64_t time);
void known_tasks_note_loss(struct known_tasks *tasks);
void known_tasks_clear(struct known_tasks *tasks);
