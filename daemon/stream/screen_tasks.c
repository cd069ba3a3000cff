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

static struct subject *screen_find(struct screen *screen, pid_t task)
{
    struct table_entry *entry = table_find(&screen->by_task, (uint64_t)task);

    return entry ? CONTAINER_OF(entry, struct subject, by_task) : NULL;
}

static void screen_drop(struct screen *screen, struct subject *subject)
{
    table_remove(&screen->by_task, &subject->by_task);
    table_remove(&screen->by_process, &subject->by_process);
    list_remove(&subject->link);
    free(subject);
}

static void screen_make_room(struct screen *screen)
{
    if (screen->by_task.n_entries < SUBJECTS_MAX)
        return;
    struct list *list = list_is_empty(&screen->exited) ? &screen->living : &screen->exited;
    struct subject *oldest = CONTAINER_OF(list->next, struct subject, link);

    screen->misses_forks |= oldest->is_member && !oldest->has_exited;
    screen_drop(screen, oldest);
}

static void screen_mark_alive(struct screen *screen, struct subject *subject)
{
    subject->has_exited = false;
    list_remove(&subject->link);
    list_append(&screen->living, &subject->link);
}

struct subject *screen_meet(struct screen *screen, pid_t process, pid_t task)
{
    struct subject *subject = screen_find(screen, task);

    if (subject)
        return subject;
    screen_make_room(screen);
    subject = malloc(sizeof *subject);
    if (!subject) {
        screen_note_hole(screen);
        return NULL;
    }
    *subject = (struct subject){
        .task = task,
        .process = process,
        .seen_task = -1,
        .seen_process = -1,
        .access = RECORD_IS_IN_DOUBT,
    };
    table_add(&screen->by_task, &subject->by_task, (uint64_t)task);
    table_add(&screen->by_process, &subject->by_process, (uint64_t)process);
    list_append(&screen->living, &subject->link);
    return subject;
}

static void screen_set_process(struct screen *screen, struct subject *subject, pid_t process)
{
    if (subject->process == process)
        return;
    subject->process = process;
    table_remove(&screen->by_process, &subject->by_process);
    table_add(&screen->by_process, &subject->by_process, (uint64_t)process);
}

static struct subject *screen_find_other_thread(struct screen *screen, const struct subject *first)
{
    struct table_entry *entry = table_find(&screen->by_process, (uint64_t)first->process);

    if (entry == &first->by_process)
        entry = table_find_next(entry);
    return entry ? CONTAINER_OF(entry, struct subject, by_process) : NULL;
}

/* The thread that has no exit record is the one that ran it. */
static void screen_note_exec(struct screen *screen, struct subject *first)
{
    if (first->has_exited) {
        first->is_member = false;
        first->access = RECORD_IS_IN_DOUBT;
    }
    for (struct subject *other; (other = screen_find_other_thread(screen, first));) {
        if (!other->has_exited && other->is_member)
            first->is_member = true;
        if (!other->has_exited && first->has_exited)
            first->access = other->access;
        if (first->seen_task < 0)
            first->seen_task = first->seen_process = other->seen_process;
        screen_drop(screen, other);
    }
    first->has_exited = false;
    first->look_at = first->looked_in = 0;
}

static bool subject_may_be_exiting(const struct subject *subject, const struct pmuc_record *record)
{
    return record->type == PMUC_RECORD_SAMPLE && (record->flags & PMUC_IN_KERNEL) &&
           time_since(subject->exited_at, record->time) < EXIT_LASTS;
}

struct subject *screen_meet_author(struct screen *screen, const struct pmuc_record *record)
{
    const bool is_fork = record->type == PMUC_RECORD_FORK;
    const pid_t process = is_fork ? record->parent_pid : record->pid;
    struct subject *subject =
        screen_meet(screen, process, is_fork ? record->parent_tid : record->tid);

    if (!subject)
        return NULL;
    if (process > 0)
        screen_set_process(screen, subject, process);
    if (record->type == PMUC_RECORD_COMMAND && (record->flags & PMUC_BY_EXEC))
        screen_note_exec(screen, subject);
    if (subject->has_exited && subject_may_be_exiting(subject, record))
        return subject;
    if (subject->has_exited) {
        subject->is_member = false;
        subject->access = RECORD_IS_FOREIGN;
        subject->look_at = subject->looked_in = 0;
    }
    screen_mark_alive(screen, subject);
    return subject;
}

/* A look shows the task as it is now. Before a later exec it may have been root's. */
static bool screen_look_holds_since(struct screen *screen, pid_t process, uint64_t time)
{
    const struct samplers_ops *ops = screen->sampler ? screen->sampler->samplers->ops : NULL;

    return !ops || !ops->may_have_execed || !ops->may_have_execed(screen->sampler, process, time);
}

void screen_look_at(struct screen *screen, struct subject *subject, uint64_t time)
{
    struct tasks *tasks = screen->spec.tasks;
    const struct sitting sitting = {
        .task = subject->task,
        .time = time,
        .tracer = screen->spec.tracer,
        .vantage = screen->spec.viewer ? &screen->vantage : NULL,
        .is_in_sight = subject->is_member,
    };
    struct portrait portrait;

    if (time < subject->look_at || subject->looked_in == screen->drain ||
        (!sitting.tracer && !sitting.vantage) || !screen->task_looks_left || !tasks->ops->portray)
        return;
    screen->task_looks_left--;
    subject->looked_in = screen->drain;
    if (tasks->ops->portray(tasks, &sitting, &portrait) < 0)
        return;
    screen_set_process(screen, subject, portrait.process);
    subject->seen_task = portrait.seen_task;
    subject->seen_process = portrait.seen_process;
    if (portrait.access == ACCESS_DENIED)
        subject->access = RECORD_IS_FOREIGN;
    if (portrait.access == ACCESS_GRANTED && subject->access != RECORD_PASSES) {
        if (!screen_look_holds_since(screen, subject->process, time))
            return;
        subject->access = RECORD_PASSES;
    }
    subject->look_at = subject->is_member ? NEVER : time_after(time, LOOK_EVERY);
}

struct subject *screen_note_fork(struct screen *screen, const struct pmuc_record *fork,
                                 const struct subject *parent)
{
    const struct subject heritage = *parent;
    struct subject *child = screen_find(screen, fork->tid);

    if (child)
        screen_drop(screen, child);
    child = screen_meet(screen, fork->pid, fork->tid);
    if (!child)
        return NULL;
    child->is_member = heritage.is_member && screen->spec.target->inherit;
    child->access = heritage.access;
    if (fork->pid == heritage.process)
        child->seen_process = heritage.seen_process;
    if (!screen->spec.viewer && child->access != RECORD_IS_IN_DOUBT)
        child->look_at = time_after(fork->time, LOOK_EVERY);
    return child;
}

void screen_note_exit(struct screen *screen, struct subject *subject, uint64_t time)
{
    list_each_safe(old, &screen->exited, struct subject, link) {
        if (time_since(old->exited_at, time) < EXIT_LASTS)
            break;
        screen_drop(screen, old);
    }
    subject->has_exited = true;
    subject->exited_at = time;
    list_remove(&subject->link);
    list_append(&screen->exited, &subject->link);
}

void screen_note_hole(struct screen *screen)
{
    struct list *lists[] = {&screen->living, &screen->exited};

    screen->misses_forks = true;
    for (size_t l = 0; l < 2; l++) {
        list_each(subject, lists[l], struct subject, link) {
            subject->access = RECORD_IS_IN_DOUBT;
            subject->look_at = subject->looked_in = 0;
        }
    }
}

void screen_forget_tasks(struct screen *screen)
{
    list_each_safe(subject, &screen->living, struct subject, link)
        screen_drop(screen, subject);
    list_each_safe(subject, &screen->exited, struct subject, link)
        screen_drop(screen, subject);
}
