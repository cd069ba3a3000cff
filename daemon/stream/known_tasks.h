/* SPDX-License-Identifier: MIT */
/*
 * What the sample filter knows about the tasks that records have named.
 *
 * An exit record is not always a task's end. When another thread runs exec, the leader exits, and
 * the exec then comes under the leader's id. A setuid exec gives an exec record and an exit record,
 * and the task lives on.
 */
#pragma once

#include "daemon/base/list.h"
#include "daemon/base/table.h"
#include "pmuclient.h"

#define KNOWN_TASKS_MAX 32768

enum record_verdict {
    RECORD_PASSES,
    RECORD_IS_FOREIGN,
    RECORD_IS_IN_DOUBT, /* withheld, but counted as lost because it may be the lease's */
};

struct known_task {
    struct table_entry by_task, by_process;
    struct list link;
    pid_t task, process;
    pid_t seen_task, seen_process; /* the ids in the client's pid namespace */
    bool is_member;                /* the task belongs to the lease's target */
    enum record_verdict access;    /* whether the lease's user may trace the task */
    bool has_exited;
    uint64_t exited_at;
    uint64_t query_at;   /* a record from this time on causes a new query */
    uint64_t queried_in; /* the drain in which the task was last queried */
};

struct known_tasks {
    struct table by_task, by_process;
    struct list living, exited; /* ordered by last record, oldest first */
    bool misses_forks;          /* a member of the target may be unknown */
    bool misses_execs;          /* a task may run exec without a record */
};

/*
 * These find a task, by id or as a record's author, and add it if it is new. They return NULL when
 * out of memory.
 */
struct known_task *known_tasks_get(struct known_tasks *tasks, pid_t process, pid_t task);
struct known_task *known_tasks_get_author(struct known_tasks *tasks,
                                          const struct pmuc_record *record);

void known_tasks_set_process(struct known_tasks *tasks, struct known_task *known, pid_t process);

/*
 * Returns the child, or NULL when out of memory. The child joins its parent's target only with
 * `inherit`.
 */
struct known_task *known_tasks_note_fork(struct known_tasks *tasks, const struct pmuc_record *fork,
                                         const struct known_task *parent, bool inherit);
void known_tasks_note_exit(struct known_tasks *tasks, struct known_task *known, uint64_t time);
void known_tasks_note_loss(struct known_tasks *tasks);
void known_tasks_clear(struct known_tasks *tasks);
