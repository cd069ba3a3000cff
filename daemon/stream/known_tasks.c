/* SPDX-License-Identifier: MIT */
/*
 * What the screen knows of tasks, from their records and from looking at them.
 *
 * An exit record is not always an end. When another thread runs exec, the first thread exits and
 * the exec then comes under its id. And a setuid exec is an exec, an exit, and then more life.
 */
#include <stdlib.h>

#include "daemon/base/time.h"
#include "daemon/stream/known_tasks.h"

#define EXIT_LASTS SECOND     /* an exiting task runs on in the kernel after its record */
#define QUERY_INTERVAL SECOND /* no record tells of a prctl, or of an exit outside the scope */

static struct known_task *known_tasks_find(struct sample_filter *filter, pid_t task)
{
    struct table_entry *entry = table_find(&filter->by_task, (uint64_t)task);

    return entry ? CONTAINER_OF(entry, struct known_task, by_task) : NULL;
}

static void known_tasks_drop(struct sample_filter *filter, struct known_task *known)
{
    table_remove(&filter->by_task, &known->by_task);
    table_remove(&filter->by_process, &known->by_process);
    list_remove(&known->link);
    free(known);
}

static void known_tasks_make_room(struct sample_filter *filter)
{
    if (filter->by_task.n_entries < KNOWN_TASKS_MAX)
        return;
    struct list *list = list_is_empty(&filter->exited) ? &filter->living : &filter->exited;
    struct known_task *oldest = CONTAINER_OF(list->next, struct known_task, link);

    filter->misses_forks |= oldest->is_member && !oldest->has_exited;
    known_tasks_drop(filter, oldest);
}

static void known_tasks_mark_alive(struct sample_filter *filter, struct known_task *known)
{
    known->has_exited = false;
    list_remove(&known->link);
    list_append(&filter->living, &known->link);
}

struct known_task *known_tasks_get(struct sample_filter *filter, pid_t process, pid_t task)
{
    struct known_task *known = known_tasks_find(filter, task);

    if (known)
        return known;
    known_tasks_make_room(filter);
    known = malloc(sizeof *known);
    if (!known) {
        sample_filter_note_loss(filter);
        return NULL;
    }
    *known = (struct known_task){
        .task = task,
        .process = process,
        .seen_task = -1,
        .seen_process = -1,
        .access = RECORD_IS_IN_DOUBT,
    };
    table_add(&filter->by_task, &known->by_task, (uint64_t)task);
    table_add(&filter->by_process, &known->by_process, (uint64_t)process);
    list_append(&filter->living, &known->link);
    return known;
}

static void known_tasks_set_process(struct sample_filter *filter, struct known_task *known,
                                    pid_t process)
{
    if (known->process == process)
        return;
    known->process = process;
    table_remove(&filter->by_process, &known->by_process);
    table_add(&filter->by_process, &known->by_process, (uint64_t)process);
}

static struct known_task *known_tasks_find_other_thread(struct sample_filter *filter,
                                                        const struct known_task *leader)
{
    struct table_entry *entry = table_find(&filter->by_process, (uint64_t)leader->process);

    if (entry == &leader->by_process)
        entry = table_find_next(entry);
    return entry ? CONTAINER_OF(entry, struct known_task, by_process) : NULL;
}

/* The thread that has no exit record is the one that ran it. */
static void known_tasks_note_exec(struct sample_filter *filter, struct known_task *leader)
{
    if (leader->has_exited) {
        leader->is_member = false;
        leader->access = RECORD_IS_IN_DOUBT;
    }
    for (struct known_task *other; (other = known_tasks_find_other_thread(filter, leader));) {
        if (!other->has_exited && other->is_member)
            leader->is_member = true;
        if (!other->has_exited && leader->has_exited)
            leader->access = other->access;
        if (leader->seen_task < 0)
            leader->seen_task = leader->seen_process = other->seen_process;
        known_tasks_drop(filter, other);
    }
    leader->has_exited = false;
    leader->query_at = leader->queried_in = 0;
}

static bool task_may_be_exiting(const struct known_task *known, const struct pmuc_record *record)
{
    return record->type == PMUC_RECORD_SAMPLE && (record->flags & PMUC_IN_KERNEL) &&
           time_since(known->exited_at, record->time) < EXIT_LASTS;
}

struct known_task *known_tasks_get_author(struct sample_filter *filter,
                                          const struct pmuc_record *record)
{
    const bool is_fork = record->type == PMUC_RECORD_FORK;
    const pid_t process = is_fork ? record->parent_pid : record->pid;
    struct known_task *known =
        known_tasks_get(filter, process, is_fork ? record->parent_tid : record->tid);

    if (!known)
        return NULL;
    if (process > 0)
        known_tasks_set_process(filter, known, process);
    if (record->type == PMUC_RECORD_COMMAND && (record->flags & PMUC_BY_EXEC))
        known_tasks_note_exec(filter, known);
    if (known->has_exited && task_may_be_exiting(known, record))
        return known;
    if (known->has_exited) {
        known->is_member = false;
        known->access = RECORD_IS_FOREIGN;
        known->query_at = known->queried_in = 0;
    }
    known_tasks_mark_alive(filter, known);
    return known;
}

/* A look shows the task as it is now. Before a later exec it may have been root's. */
static bool sample_filter_look_holds_since(struct sample_filter *filter, pid_t process,
                                           uint64_t time)
{
    const struct samplers_ops *ops = filter->sampler ? filter->sampler->samplers->ops : NULL;

    return !ops || !ops->may_have_execed || !ops->may_have_execed(filter->sampler, process, time);
}

void filter_query_task(struct sample_filter *filter, struct known_task *known, uint64_t time)
{
    struct tasks *tasks = filter->spec.tasks;
    const struct task_query query = {
        .task = known->task,
        .time = time,
        .tracer = filter->spec.tracer,
        .pidns = filter->spec.viewer ? &filter->pidns : NULL,
        .is_in_sight = known->is_member,
    };
    struct task_info info;

    if (time < known->query_at || known->queried_in == filter->drain ||
        (!query.tracer && !query.pidns) || !filter->task_queries_left || !tasks->ops->query)
        return;
    filter->task_queries_left--;
    known->queried_in = filter->drain;
    if (tasks->ops->query(tasks, &query, &info) < 0)
        return;
    known_tasks_set_process(filter, known, info.process);
    known->seen_task = info.seen_task;
    known->seen_process = info.seen_process;
    if (info.access == ACCESS_DENIED)
        known->access = RECORD_IS_FOREIGN;
    if (info.access == ACCESS_GRANTED && known->access != RECORD_PASSES) {
        if (!sample_filter_look_holds_since(filter, known->process, time))
            return;
        known->access = RECORD_PASSES;
    }
    known->query_at = known->is_member ? NEVER : time_after(time, QUERY_INTERVAL);
}

struct known_task *known_tasks_note_fork(struct sample_filter *filter,
                                         const struct pmuc_record *fork,
                                         const struct known_task *parent)
{
    const struct known_task inherited = *parent;
    struct known_task *child = known_tasks_find(filter, fork->tid);

    if (child)
        known_tasks_drop(filter, child);
    child = known_tasks_get(filter, fork->pid, fork->tid);
    if (!child)
        return NULL;
    child->is_member = inherited.is_member && filter->spec.target->inherit;
    child->access = inherited.access;
    if (fork->pid == inherited.process)
        child->seen_process = inherited.seen_process;
    if (!filter->spec.viewer && child->access != RECORD_IS_IN_DOUBT)
        child->query_at = time_after(fork->time, QUERY_INTERVAL);
    return child;
}

void known_tasks_note_exit(struct sample_filter *filter, struct known_task *known, uint64_t time)
{
    list_each_safe(old, &filter->exited, struct known_task, link) {
        if (time_since(old->exited_at, time) < EXIT_LASTS)
            break;
        known_tasks_drop(filter, old);
    }
    known->has_exited = true;
    known->exited_at = time;
    list_remove(&known->link);
    list_append(&filter->exited, &known->link);
}

void sample_filter_note_loss(struct sample_filter *filter)
{
    struct list *lists[] = {&filter->living, &filter->exited};

    filter->misses_forks = true;
    for (size_t l = 0; l < 2; l++) {
        list_each(known, lists[l], struct known_task, link) {
            known->access = RECORD_IS_IN_DOUBT;
            known->query_at = known->queried_in = 0;
        }
    }
}

void known_tasks_clear(struct sample_filter *filter)
{
    list_each_safe(known, &filter->living, struct known_task, link)
        known_tasks_drop(filter, known);
    list_each_safe(known, &filter->exited, struct known_task, link)
        known_tasks_drop(filter, known);
}
