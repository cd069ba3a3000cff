/* SPDX-License-Identifier: MIT */
#include "daemon/stream/known_tasks.h"

#include <stdlib.h>

#include "daemon/base/time.h"

/* An exiting task may run in the kernel for this long after its exit record. */
#define EXIT_LASTS SECOND

static struct known_task *known_tasks_find(struct known_tasks *tasks, pid_t task)
{
    return TABLE_FIND(&tasks->by_task, task, struct known_task, by_task);
}

static void known_tasks_drop(struct known_tasks *tasks, struct known_task *known)
{
    table_remove(&tasks->by_task, &known->by_task);
    table_remove(&tasks->by_process, &known->by_process);
    list_remove(&known->link);
    free(known);
}

static void known_tasks_make_room(struct known_tasks *tasks)
{
    if (tasks->by_task.n_entries < KNOWN_TASKS_MAX)
        return;
    struct list *list = list_is_empty(&tasks->exited) ? &tasks->living : &tasks->exited;
    struct known_task *oldest = CONTAINER_OF(list->next, struct known_task, link);

    tasks->misses_forks |= oldest->is_member && !oldest->has_exited;
    known_tasks_drop(tasks, oldest);
}

struct known_task *known_tasks_get(struct known_tasks *tasks, pid_t process, pid_t task)
{
    struct known_task *known = known_tasks_find(tasks, task);

    if (known)
        return known;
    known_tasks_make_room(tasks);
    known = malloc(sizeof *known);
    if (!known) {
        known_tasks_note_loss(tasks);
        return NULL;
    }
    *known = (struct known_task){
        .task = task,
        .process = process,
        .seen_task = -1,
        .seen_process = -1,
        .access = RECORD_IS_IN_DOUBT,
    };
    table_add(&tasks->by_task, &known->by_task, (uint64_t)task);
    table_add(&tasks->by_process, &known->by_process, (uint64_t)process);
    list_append(&tasks->living, &known->link);
    return known;
}

void known_tasks_set_process(struct known_tasks *tasks, struct known_task *known, pid_t process)
{
    if (known->process == process)
        return;
    known->process = process;
    table_remove(&tasks->by_process, &known->by_process);
    table_add(&tasks->by_process, &known->by_process, (uint64_t)process);
}

static struct known_task *known_tasks_find_other_thread(struct known_tasks *tasks,
                                                        const struct known_task *leader)
{
    struct table_entry *entry = table_find(&tasks->by_process, (uint64_t)leader->process);

    if (entry == &leader->by_process)
        entry = table_find_next(entry);
    return entry ? CONTAINER_OF(entry, struct known_task, by_process) : NULL;
}

/* An exec ends all other threads. The thread without an exit record is the one that ran it. */
static void known_tasks_note_exec(struct known_tasks *tasks, struct known_task *leader)
{
    if (leader->has_exited) {
        leader->is_member = false;
        leader->access = RECORD_IS_IN_DOUBT;
    }
    for (struct known_task *other; (other = known_tasks_find_other_thread(tasks, leader));) {
        if (!other->has_exited && other->is_member)
            leader->is_member = true;
        if (!other->has_exited && leader->has_exited)
            leader->access = other->access;
        if (leader->seen_task < 0)
            leader->seen_task = leader->seen_process = other->seen_process;
        known_tasks_drop(tasks, other);
    }
    leader->has_exited = false;
    leader->query_at = leader->queried_in = 0;
}

static bool task_may_be_exiting(const struct known_task *known, const struct pmuc_record *record)
{
    return (record->type == PMUC_RECORD_SWITCH ||
            (record->type == PMUC_RECORD_SAMPLE && (record->flags & PMUC_IN_KERNEL))) &&
           time_since(known->exited_at, record->time) < EXIT_LASTS;
}

struct known_task *known_tasks_get_author(struct known_tasks *tasks,
                                          const struct pmuc_record *record)
{
    const bool is_fork = record->type == PMUC_RECORD_FORK;
    const pid_t process = is_fork ? record->parent_pid : record->pid;
    struct known_task *known =
        known_tasks_get(tasks, process, is_fork ? record->parent_tid : record->tid);

    if (!known)
        return NULL;
    if (process > 0)
        known_tasks_set_process(tasks, known, process);
    if (record->type == PMUC_RECORD_COMMAND && (record->flags & PMUC_BY_EXEC))
        known_tasks_note_exec(tasks, known);
    if (known->has_exited && task_may_be_exiting(known, record))
        return known;
    if (known->has_exited) {
        known->is_member = false;
        known->access = RECORD_IS_FOREIGN;
        known->query_at = known->queried_in = 0;
    }
    known->has_exited = false;
    list_remove(&known->link);
    list_append(&tasks->living, &known->link);
    return known;
}

struct known_task *known_tasks_note_fork(struct known_tasks *tasks, const struct pmuc_record *fork,
                                         const struct known_task *parent, bool inherit)
{
    const struct known_task inherited = *parent;
    struct known_task *child = known_tasks_find(tasks, fork->tid);

    if (child)
        known_tasks_drop(tasks, child);
    child = known_tasks_get(tasks, fork->pid, fork->tid);
    if (!child)
        return NULL;
    child->is_member = inherited.is_member && inherit;
    child->access = inherited.access;
    if (fork->pid == inherited.process)
        child->seen_process = inherited.seen_process;
    return child;
}

void known_tasks_note_exit(struct known_tasks *tasks, struct known_task *known, uint64_t time)
{
    list_each_safe(old, &tasks->exited, struct known_task, link) {
        if (time_since(old->exited_at, time) < EXIT_LASTS)
            break;
        known_tasks_drop(tasks, old);
    }
    known->has_exited = true;
    known->exited_at = time;
    list_remove(&known->link);
    list_append(&tasks->exited, &known->link);
}

void known_tasks_note_loss(struct known_tasks *tasks)
{
    struct list *lists[] = {&tasks->living, &tasks->exited};

    tasks->misses_forks = true;
    for (size_t l = 0; l < 2; l++) {
        list_each(known, lists[l], struct known_task, link) {
            known->access = RECORD_IS_IN_DOUBT;
            known->query_at = known->queried_in = 0;
        }
    }
}

void known_tasks_clear(struct known_tasks *tasks)
{
    list_each_safe(known, &tasks->living, struct known_task, link)
        known_tasks_drop(tasks, known);
    list_each_safe(known, &tasks->exited, struct known_task, link)
        known_tasks_drop(tasks, known);
}
