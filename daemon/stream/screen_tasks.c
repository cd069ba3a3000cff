/* SPDX-License-Identifier: MIT */
/*
 * What the screen knows of tasks, from their records and from looking at them.
 *
 * An exit record is not always an end. When another thread runs exec, the first thread exits and
 * the exec then comes under its id. And a setuid exec is an exec, an exit, and then more life.
 */
#include <stdlib.h>

#include "daemon/base/time.h"
#include "daemon/stream/screen_private.h"

#define EXIT_LASTS SECOND /* an exiting task runs on in the kernel after its record */
#define LOOK_EVERY SECOND /* no record tells of a prctl, or of an exit outside the scope */

static struct subject *sample_filter_find(struct sample_filter *sample_filter, pid_t task)
{
    struct table_entry *entry = table_find(&sample_filter->by_task, (uint64_t)task);

    return entry ? CONTAINER_OF(entry, struct subject, by_task) : NULL;
}

static void sample_filter_drop(struct sample_filter *sample_filter, struct subject *subject)
{
    table_remove(&sample_filter->by_task, &subject->by_task);
    table_remove(&sample_filter->by_process, &subject->by_process);
    list_remove(&subject->link);
    free(subject);
}

static void sample_filter_make_room(struct sample_filter *sample_filter)
{
    if (sample_filter->by_task.n_entries < SUBJECTS_MAX)
        return;
    struct list *list =
        list_is_empty(&sample_filter->exited) ? &sample_filter->living : &sample_filter->exited;
    struct subject *oldest = CONTAINER_OF(list->next, struct subject, link);

    sample_filter->misses_forks |= oldest->is_member && !oldest->has_exited;
    sample_filter_drop(sample_filter, oldest);
}

static void sample_filter_mark_alive(struct sample_filter *sample_filter, struct subject *subject)
{
    subject->has_exited = false;
    list_remove(&subject->link);
    list_append(&sample_filter->living, &subject->link);
}

struct subject *sample_filter_meet(struct sample_filter *sample_filter, pid_t process, pid_t task)
{
    struct subject *subject = sample_filter_find(sample_filter, task);

    if (subject)
        return subject;
    sample_filter_make_room(sample_filter);
    subject = malloc(sizeof *subject);
    if (!subject) {
        sample_filter_note_loss(sample_filter);
        return NULL;
    }
    *subject = (struct subject){
        .task = task,
        .process = process,
        .seen_task = -1,
        .seen_process = -1,
        .access = RECORD_IS_IN_DOUBT,
    };
    table_add(&sample_filter->by_task, &subject->by_task, (uint64_t)task);
    table_add(&sample_filter->by_process, &subject->by_process, (uint64_t)process);
    list_append(&sample_filter->living, &subject->link);
    return subject;
}

static void sample_filter_set_process(struct sample_filter *sample_filter, struct subject *subject,
                                      pid_t process)
{
    if (subject->process == process)
        return;
    subject->process = process;
    table_remove(&sample_filter->by_process, &subject->by_process);
    table_add(&sample_filter->by_process, &subject->by_process, (uint64_t)process);
}

static struct subject *sample_filter_find_other_thread(struct sample_filter *sample_filter,
                                                       const struct subject *first)
{
    struct table_entry *entry = table_find(&sample_filter->by_process, (uint64_t)first->process);

    if (entry == &first->by_process)
        entry = table_find_next(entry);
    return entry ? CONTAINER_OF(entry, struct subject, by_process) : NULL;
}

/* The thread that has no exit record is the one that ran it. */
static void sample_filter_note_exec(struct sample_filter *sample_filter, struct subject *first)
{
    if (first->has_exited) {
        first->is_member = false;
        first->access = RECORD_IS_IN_DOUBT;
    }
    for (struct subject *other; (other = sample_filter_find_other_thread(sample_filter, first));) {
        if (!other->has_exited && other->is_member)
            first->is_member = true;
        if (!other->has_exited && first->has_exited)
            first->access = other->access;
        if (first->seen_task < 0)
            first->seen_task = first->seen_process = other->seen_process;
        sample_filter_drop(sample_filter, other);
    }
    first->has_exited = false;
    first->look_at = first->looked_in = 0;
}

static bool subject_may_be_exiting(const struct subject *subject, const struct pmuc_record *record)
{
    return record->type == PMUC_RECORD_SAMPLE && (record->flags & PMUC_IN_KERNEL) &&
           time_since(subject->exited_at, record->time) < EXIT_LASTS;
}

struct subject *sample_filter_meet_author(struct sample_filter *sample_filter,
                                          const struct pmuc_record *record)
{
    const bool is_fork = record->type == PMUC_RECORD_FORK;
    const pid_t process = is_fork ? record->parent_pid : record->pid;
    struct subject *subject =
        sample_filter_meet(sample_filter, process, is_fork ? record->parent_tid : record->tid);

    if (!subject)
        return NULL;
    if (process > 0)
        sample_filter_set_process(sample_filter, subject, process);
    if (record->type == PMUC_RECORD_COMMAND && (record->flags & PMUC_BY_EXEC))
        sample_filter_note_exec(sample_filter, subject);
    if (subject->has_exited && subject_may_be_exiting(subject, record))
        return subject;
    if (subject->has_exited) {
        subject->is_member = false;
        subject->access = RECORD_IS_FOREIGN;
        subject->look_at = subject->looked_in = 0;
    }
    sample_filter_mark_alive(sample_filter, subject);
    return subject;
}

/* A look shows the task as it is now. Before a later exec it may have been root's. */
static bool sample_filter_look_holds_since(struct sample_filter *sample_filter, pid_t process,
                                           uint64_t time)
{
    const struct samplers_ops *ops =
        sample_filter->sampler ? sample_filter->sampler->samplers->ops : NULL;

    return !ops || !ops->may_have_execed ||
           !ops->may_have_execed(sample_filter->sampler, process, time);
}

void sample_filter_look_at(struct sample_filter *sample_filter, struct subject *subject,
                           uint64_t time)
{
    struct tasks *tasks = sample_filter->spec.tasks;
    const struct task_query task_query = {
        .task = subject->task,
        .time = time,
        .tracer = sample_filter->spec.tracer,
        .pidns = sample_filter->spec.viewer ? &sample_filter->pidns : NULL,
        .is_in_sight = subject->is_member,
    };
    struct task_info task_info;

    if (time < subject->look_at || subject->looked_in == sample_filter->drain ||
        (!task_query.tracer && !task_query.pidns) || !sample_filter->task_looks_left ||
        !tasks->ops->query)
        return;
    sample_filter->task_looks_left--;
    subject->looked_in = sample_filter->drain;
    if (tasks->ops->query(tasks, &task_query, &task_info) < 0)
        return;
    sample_filter_set_process(sample_filter, subject, task_info.process);
    subject->seen_task = task_info.seen_task;
    subject->seen_process = task_info.seen_process;
    if (task_info.access == ACCESS_DENIED)
        subject->access = RECORD_IS_FOREIGN;
    if (task_info.access == ACCESS_GRANTED && subject->access != RECORD_PASSES) {
        if (!sample_filter_look_holds_since(sample_filter, subject->process, time))
            return;
        subject->access = RECORD_PASSES;
    }
    subject->look_at = subject->is_member ? NEVER : time_after(time, LOOK_EVERY);
}

struct subject *sample_filter_note_fork(struct sample_filter *sample_filter,
                                        const struct pmuc_record *fork,
                                        const struct subject *parent)
{
    const struct subject heritage = *parent;
    struct subject *child = sample_filter_find(sample_filter, fork->tid);

    if (child)
        sample_filter_drop(sample_filter, child);
    child = sample_filter_meet(sample_filter, fork->pid, fork->tid);
    if (!child)
        return NULL;
    child->is_member = heritage.is_member && sample_filter->spec.target->inherit;
    child->access = heritage.access;
    if (fork->pid == heritage.process)
        child->seen_process = heritage.seen_process;
    if (!sample_filter->spec.viewer && child->access != RECORD_IS_IN_DOUBT)
        child->look_at = time_after(fork->time, LOOK_EVERY);
    return child;
}

void sample_filter_note_exit(struct sample_filter *sample_filter, struct subject *subject,
                             uint64_t time)
{
    list_each_safe(old, &sample_filter->exited, struct subject, link) {
        if (time_since(old->exited_at, time) < EXIT_LASTS)
            break;
        sample_filter_drop(sample_filter, old);
    }
    subject->has_exited = true;
    subject->exited_at = time;
    list_remove(&subject->link);
    list_append(&sample_filter->exited, &subject->link);
}

void sample_filter_note_loss(struct sample_filter *sample_filter)
{
    struct list *lists[] = {&sample_filter->living, &sample_filter->exited};

    sample_filter->misses_forks = true;
    for (size_t l = 0; l < 2; l++) {
        list_each(subject, lists[l], struct subject, link) {
            subject->access = RECORD_IS_IN_DOUBT;
            subject->look_at = subject->looked_in = 0;
        }
    }
}

void sample_filter_forget_tasks(struct sample_filter *sample_filter)
{
    list_each_safe(subject, &sample_filter->living, struct subject, link)
        sample_filter_drop(sample_filter, subject);
    list_each_safe(subject, &sample_filter->exited, struct subject, link)
        sample_filter_drop(sample_filter, subject);
}
