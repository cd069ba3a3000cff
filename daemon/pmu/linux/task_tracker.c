/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/task_tracker.h"

#include <errno.h>
#include <signal.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/clock.h"
#include "daemon/base/list.h"
#include "daemon/base/table.h"
#include "daemon/pmu/linux/task_records.h"
#include "pmuclient.h"

#define CLOCK_TICK (10 * MILLISECOND) /* the resolution of a start time in /proc */

enum {
    SWEEP_MIN = 256,
};

static pid_t tracked_id(const struct tracked_task *tracked)
{
    return (pid_t)tracked->by_task.key;
}

static struct tracked_task *tracker_find(struct task_tracker *tracker, pid_t task)
{
    return TABLE_FIND(&tracker->by_task, task, struct tracked_task, by_task);
}

static struct tracked_task *tracker_find_non_leader(struct task_tracker *tracker, pid_t process)
{
    return TABLE_FIND(&tracker->by_process, process, struct tracked_task, by_process);
}

static void tracked_note_change(struct tracked_task *tracked)
{
    saver_note_change(tracked->tracker->records.tasks->saver, &tracked->saved, SAVED_TASK);
}

static void tracker_note_change(struct task_tracker *tracker)
{
    saver_note_change(tracker->records.tasks->saver, &tracker->saved, SAVED_TRACKER);
}

static void family_note_change(struct family *family)
{
    saver_note_change(family->tracker->records.tasks->saver, &family->saved, SAVED_FAMILY);
}

/* Notes that a member whose events a setuid exec detached has left the family. */
static void family_lose_detached(struct family *family)
{
    family->n_detached--;
    family->detached = true;
    family_note_change(family);
}

struct tracked_task *tracked_new(struct task_tracker *tracker, pid_t process, pid_t task)
{
    struct tracked_task *tracked = calloc(1, sizeof *tracked);

    tracker->losses += !tracked;
    if (!tracked)
        return NULL;
    tracked->tracker = tracker;
    tracked->process = process;
    tracked_note_change(tracked);
    list_append(&tracker->living, &tracked->link);
    table_add(&tracker->by_task, &tracked->by_task, (uint64_t)task);
    if (task != process)
        table_add(&tracker->by_process, &tracked->by_process, (uint64_t)process);
    return tracked;
}

bool tracked_join(struct tracked_task *tracked, struct family_member membership)
{
    if (!ARRAY_GROW(tracked->families, tracked->n_families))
        return false;
    tracked_note_change(tracked);
    tracked->families[tracked->n_families++] = membership;
    membership.ref->references++;
    membership.ref->family->n_detached += membership.detached;
    return true;
}

static void family_ref_release(struct family_ref *ref)
{
    if (!--ref->references)
        free(ref);
}

/* Removes the task from the family `from` (from all if NULL), and from every ended family. */
static void tracked_leave(struct tracked_task *tracked, const struct family *from)
{
    size_t kept = 0;

    for (size_t f = 0; f < tracked->n_families; f++) {
        const struct family_member membership = tracked->families[f];
        struct family *family = membership.ref->family;

        if (family && from && family != from) {
            tracked->families[kept++] = membership;
            continue;
        }
        if (family && membership.detached)
            family_lose_detached(family);
        tracked_note_change(tracked);
        family_ref_release(membership.ref);
    }
    tracked->n_families = kept;
}

static void tracked_free(struct task_tracker *tracker, struct tracked_task *tracked)
{
    if (!tracked)
        return;
    tracked_leave(tracked, NULL);
    tracker->n_exited -= tracked->exits > 0;
    table_remove(&tracker->by_task, &tracked->by_task);
    if (tracked_id(tracked) != tracked->process)
        table_remove(&tracker->by_process, &tracked->by_process);
    list_remove(&tracked->link);
    saver_forget(tracker->records.tasks->saver, &tracked->saved);
    free(tracked->families);
    free(tracked);
}

static void tracked_mark_alive(struct task_tracker *tracker, struct tracked_task *tracked,
                               bool detached)
{
    tracker->n_exited -= tracked->exits > 0;
    tracker->setuid_execs += detached && tracker->losses;
    tracked->exits = 0;
    tracked_note_change(tracked);
    tracker_note_change(tracker);
    list_remove(&tracked->link);
    list_append(&tracker->living, &tracked->link);
    for (size_t f = 0; detached && f < tracked->n_families; f++) {
        struct family_member *membership = &tracked->families[f];

        if (membership->ref->family)
            membership->ref->family->n_detached += !membership->detached;
        membership->detached = true;
    }
}

static void tracker_note_fork(struct task_tracker *tracker, const struct task_record *fork)
{
    struct tracked_task *parent = tracker_find(tracker, fork->parent_task);
    struct tracked_task *child = tracker_find(tracker, fork->task);

    if (parent && parent->exits)
        tracked_mark_alive(tracker, parent, true);
    /* An attach can add a thread before its fork record has been read. */
    if (child && !child->exits && child->process == fork->process && fork->task != fork->process)
        return;
    tracked_free(tracker, TAKE(child));
    for (size_t f = 0; parent && f < parent->n_families; f++) {
        struct family *family = parent->families[f].ref->family;

        if (!family || !family->inherit)
            continue;
        child = child ? child : tracked_new(tracker, fork->process, fork->task);
        tracker->losses += !child || !tracked_join(child, parent->families[f]);
        family->forks++;
        family_note_change(family);
        if (family->on_fork)
            family->on_fork(family, fork->parent_task, fork->task, fork->time);
    }
}

static void tracker_note_exit(struct task_tracker *tracker, const struct task_record *exit)
{
    struct tracked_task *tracked = tracker_find(tracker, exit->task);

    if (exit->task != exit->process) {
        tracked_free(tracker, tracked);
        return;
    }
    /* After a loss, any task may be a member whose fork record was missed. */
    if (!tracked && (tracker->losses || tracker_find_non_leader(tracker, exit->process)))
        tracked = tracked_new(tracker, exit->process, exit->task);
    if (!tracked)
        return;
    if (tracker->records.whole_cpus ? tracked->exits > 0 : tracked->in_exec)
        tracked_mark_alive(tracker, tracked, true);
    for (size_t f = 0; f < tracked->n_families; f++) {
        struct family *family = tracked->families[f].ref->family;

        if (family && tracked->families[f].detached) {
            tracked->families[f].detached = false;
            family_lose_detached(family);
        }
    }
    tracker->n_exited += tracked->exits++ == 0;
    tracked_note_change(tracked);
    tracked->exited_at = exit->time;
    tracked->checked_proc = tracked->seems_gone = false;
    list_remove(&tracked->link);
    list_append(&tracker->exited, &tracked->link);
}

/* When another thread runs exec, it takes over the leader's id after the leader's exit record. */
static void tracker_note_exec(struct task_tracker *tracker, pid_t process)
{
    struct tracked_task *leader = tracker_find(tracker, process);
    struct tracked_task *successor = tracker_find_non_leader(tracker, process);

    if (!leader || !leader->exits)
        return;
    if (successor) {
        tracked_leave(leader, NULL);
        for (size_t f = 0; f < successor->n_families; f++)
            if (successor->families[f].ref->family)
                tracker->losses += !tracked_join(leader, successor->families[f]);
        tracked_free(tracker, successor);
    }
    tracked_mark_alive(tracker, leader, leader->exits > (successor ? 1U : 0U));
}

/* Checks if an exit record was really a setuid exec, whose program may give no record for days. */
static void tracker_check_proc(struct task_tracker *tracker, struct tracked_task *tracked)
{
    const uint64_t age = clock_read(CLOCK_MONOTONIC) - tracked->exited_at;
    AUTO(close_fd) int dir = proc_open(tracked->process);
    struct proc_stat stat;

    tracked->checked_proc = true;
    if (dir >= 0 && !proc_read_stat(dir, &stat) && !stat.exiting &&
        stat.born <= clock_read(CLOCK_BOOTTIME) - age + CLOCK_TICK)
        tracker_note_exec(tracker, tracked->process);
}

static void tracker_note_comm_or_mmap(struct task_tracker *tracker,
                                      const struct task_record *record)
{
    if (record->type == PERF_RECORD_COMM)
        tracker_note_exec(tracker, record->process);

    struct tracked_task *tracked = tracker_find(tracker, record->task);
    if (!tracked)
        return;
    tracked->in_exec = record->type == PERF_RECORD_COMM;
    tracked_note_change(tracked);
}

/*
 * Frees exited thread-group leaders, in two passes. A process that was already gone at the previous
 * pass can have no more records in the rings.
 */
static void tracker_sweep(struct task_tracker *tracker)
{
    if (tracker->n_exited < tracker->sweep_at)
        return;
    list_each_safe(tracked, &tracker->exited, struct tracked_task, link) {
        if (tracked->seems_gone)
            tracked_free(tracker, tracked);
        else
            tracked->seems_gone = kill(tracked->process, 0) < 0 && errno == ESRCH;
    }
    /* A restart forgets the first pass, so the second must not wait for more exits. */
    tracker->sweep_at = tracker->sweep_at ? tracker->n_exited + SWEEP_MIN : 1;
}

static void tracker_read_records(struct task_tracker *tracker)
{
    AUTO(free_memory) struct task_record *records = NULL;
    const uint64_t position = task_records_position(&tracker->records);
    size_t n;

    tracker->losses += !task_records_read(&tracker->records, &records, &n);
    if (task_records_position(&tracker->records) != position)
        tracker_note_change(tracker);
    for (const struct task_record *record = records; n && record < records + n; record++) {
        if (record->type == PERF_RECORD_FORK)
            tracker_note_fork(tracker, record);
        else if (record->type == PERF_RECORD_EXIT)
            tracker_note_exit(tracker, record);
        else
            tracker_note_comm_or_mmap(tracker, record);
    }
}

void tracker_drain(struct task_tracker *tracker)
{
    bool checked_proc = false;

    tracker_read_records(tracker);
    list_each_safe(tracked, &tracker->exited, struct tracked_task, link) {
        checked_proc |= !tracked->checked_proc;
        if (!tracked->checked_proc)
            tracker_check_proc(tracker, tracked);
    }
    /* A setuid program that ended just before the check of /proc has left a second exit record. */
    if (checked_proc)
        tracker_read_records(tracker);
    tracker_sweep(tracker);
}

void tracker_drain_if_due(struct task_tracker *tracker)
{
    if (tracker && task_records_are_due(&tracker->records))
        tracker_drain(tracker);
}

struct task_tracker *tracker_new(struct task_records *records)
{
    struct task_tracker *tracker = calloc(1, sizeof *tracker);

    if (!tracker) {
        task_records_close(records);
        return NULL;
    }
    tracker->records = *records;
    tracker_note_change(tracker);
    list_init(&tracker->living);
    list_init(&tracker->exited);
    return tracker;
}

int tracker_open(struct task_tracker **tracker, const struct cpuset *cpus, bool whole_cpus,
                 const struct tasks *tasks)
{
    struct task_records records;
    const int error = task_records_open(&records, cpus, whole_cpus, tasks);

    if (error)
        return error;
    *tracker = tracker_new(&records);
    return *tracker ? 0 : -ENOMEM;
}

void tracker_note_loss(struct task_tracker *tracker)
{
    tracker->losses++;
    tracker_note_change(tracker);
}

void tracker_set_cpus(struct task_tracker *tracker, const struct cpuset *cpus)
{
    struct task_records fresh;

    tracker_note_change(tracker);
    if (task_records_open(&fresh, cpus, true, tracker->records.tasks) < 0) {
        tracker->losses++;
        return;
    }
    tracker_drain(tracker);
    /*
     * The old and the new rings both have the latest records, so the new rings skip them. A
     * repeated exit record would look like a setuid exec.
     */
    fresh.starts_after = tracker->records.read_until;
    task_records_close(&tracker->records);
    tracker->records = fresh;
}

void tracker_free(struct task_tracker *tracker)
{
    if (!tracker)
        return;
    list_each_safe(tracked, &tracker->living, struct tracked_task, link)
        tracked_free(tracker, tracked);
    list_each_safe(tracked, &tracker->exited, struct tracked_task, link)
        tracked_free(tracker, tracked);
    task_records_close(&tracker->records);
    saver_forget(tracker->records.tasks->saver, &tracker->saved);
    free(tracker);
}

bool tracker_is_unused(const struct task_tracker *tracker)
{
    return tracker->n_families == 0;
}

struct family *tracker_family_of(struct task_tracker *tracker, pid_t task, size_t index)
{
    struct tracked_task *tracked = tracker_find(tracker, task);

    if (tracked && index == 0)
        tracked_leave(tracked, &(struct family){0});
    return tracked && index < tracked->n_families ? tracked->families[index].ref->family : NULL;
}

int family_join(struct family *family, struct task_tracker *tracker, bool inherit)
{
    struct family_ref *ref = malloc(sizeof *ref);

    if (!ref)
        return -ENOMEM;
    *ref = (struct family_ref){family, 1};
    *family = (struct family){.tracker = tracker,
                              .ref = ref,
                              .inherit = inherit,
                              .losses_at_start = tracker->losses,
                              .losses_seen = tracker->losses,
                              .setuid_execs_seen = tracker->setuid_execs};
    tracker->n_families++;
    family_note_change(family);
    return 0;
}

void family_leave(struct family *family)
{
    if (!family->tracker)
        return;
    saver_forget(family->tracker->records.tasks->saver, &family->saved);
    family->ref->family = NULL;
    family_ref_release(family->ref);
    TAKE(family->tracker)->n_families--;
}

int family_add(struct family *family, pid_t process, pid_t task)
{
    struct task_tracker *tracker = family->tracker;
    struct tracked_task *tracked = tracker_find(tracker, task);

    if (!tracked && !(tracked = tracked_new(tracker, process, task)))
        return -ENOMEM;
    tracked_leave(tracked, family);
    if (!tracked_join(tracked, (struct family_member){.ref = family->ref}))
        return -ENOMEM;
    if (!tracker->records.whole_cpus)
        tracker_note_change(tracker);
    return task_records_add(&tracker->records, task);
}

void family_drop(struct family *family, pid_t task)
{
    struct tracked_task *tracked = tracker_find(family->tracker, task);

    if (tracked)
        tracked_leave(tracked, family);
}

int family_list(const struct family *family, struct pid_list *list)
{
    list_each(tracked, &family->tracker->living, const struct tracked_task, link)
        for (size_t f = 0; f < tracked->n_families; f++)
            if (tracked->families[f].ref == family->ref && !tracked->families[f].detached &&
                pid_list_add(list, tracked_id(tracked)) < 0)
                return -ENOMEM;
    return 0;
}

bool family_may_miss_members(const struct family *family)
{
    return family->inherit && family->tracker->losses != family->losses_at_start;
}

uint32_t family_take_gaps(struct family *family)
{
    const struct task_tracker *tracker = family->tracker;

    tracker_drain(family->tracker);

    const bool is_untracked =
        tracker->losses != family->losses_seen ||
        (family_may_miss_members(family) && tracker->setuid_execs != family->setuid_execs_seen);

    const bool detached = family->detached || family->n_detached;

    if (detached || is_untracked)
        family_note_change(family);
    family->detached = false;
    family->losses_seen = tracker->losses;
    family->setuid_execs_seen = tracker->setuid_execs;
    return (detached ? PMUC_GAP_SETUID : 0U) | (is_untracked ? PMUC_GAP_UNTRACKED : 0U);
}
