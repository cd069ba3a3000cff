/* SPDX-License-Identifier: MIT */
#include "daemon/restart/target_facts.h"

#include "daemon/pmu/linux/follow.h"
#include "daemon/pmu/linux/linux.h"
#include "daemon/restart/ring_facts.h"

/* Returns whether records have been lost. */
static bool task_rings_facts(struct facts *facts, struct task_records *records)
{
    bool has_lost = false;

    FACTS_ARRAY(facts, records->rings, records->n_rings, CPUSET_MAX);
    FACTS_ARRAY(facts, records->fds, records->n_fds, SIZE_MAX);
    for (size_t f = 0; f < records->n_fds; f++)
        facts_require(facts, facts_fd(facts, &records->fds[f]));
    for (size_t r = 0; r < records->n_rings; r++) {
        struct task_ring *ring = &records->rings[r];
        const enum ring_fate fate = ring_facts(facts, &ring->ring, &ring->fd);

        FACT(facts, ring->cpu);
        ring_poll(facts, records->tasks->fd, ring->fd);
        has_lost |= fate != RING_IS_WHOLE;
        /* An event can be redirected only to a ring on its own CPU, so the other tries fail. */
        for (size_t f = 0; fate == RING_IS_NEW && f < records->n_fds; f++)
            ring_redirect(&(struct facts){0}, records->fds[f], ring->fd);
    }
    return has_lost;
}

static void tracker_facts(struct facts *facts, struct task_tracker *tracker)
{
    struct task_records *records = &tracker->records;
    const struct linux_tasks *all = linux_tasks_of(facts->broker->backend->tasks);

    FACTS(facts, tracker, losses, setuid_execs, records.starts_after, records.whole_cpus);

    const int first = (int)facts_value(facts, records->n_rings ? (uint32_t)records->rings->fd : 0);
    if (!facts_are_loaded(facts) || !facts_has_mark(facts, MARK_CLOSED, first)) {
        tracker->losses += task_rings_facts(facts, records);
        return;
    }
    /* The rings were being replaced, because a CPU had come or gone. */
    tracker->losses++;
    facts_require(facts, records->whole_cpus &&
                             task_records_open(records, all->cpus, true, &all->tasks) == 0);
}

static struct task_tracker *tracker_load(struct facts *facts)
{
    struct task_tracker *tracker =
        tracker_new(&(struct task_records){.tasks = facts->broker->backend->tasks});

    if (!facts_require(facts, tracker))
        return NULL;
    tracker_facts(facts, tracker);
    return tracker;
}

static void family_facts(struct facts *facts, struct family *family)
{
    FACTS(facts, family, inherit, forks, losses_at_start, losses_seen, setuid_execs_seen, detached);
}

static void family_load(struct facts *facts, struct linux_target *self)
{
    struct linux_tasks *all = linux_tasks_of(facts->broker->backend->tasks);
    struct journal_entry *record = facts_refer(facts, NULL, SAVED_TRACKER);

    if (!facts_require(facts, record && !facts->record->family))
        return;

    const bool is_first = !record->tracker;
    if (is_first) {
        struct facts inner = facts_of_record(facts, record);

        record->tracker = tracker_load(&inner);
        if (!facts_return(facts, &inner))
            return;
    }

    struct task_tracker *tracker = record->tracker;
    if (!facts_require(facts,
                       tracker->records.whole_cpus ? !is_first || !all->tracker : is_first) ||
        !facts_require(facts, family_join(&self->family, tracker, false) == 0))
        return;
    if (!tracker->records.whole_cpus) {
        self->own_tracker = tracker;
        list_append(&all->self_tracked, &self->own_link);
    } else if (is_first) {
        all->tracker = tracker;
        all->tasks.sees_execs = true;
        for (size_t r = 0; r < tracker->records.n_rings; r++)
            cpuset_add(&all->tracker_cpus, tracker->records.rings[r].cpu & (CPUSET_MAX - 1));
    }
    family_facts(facts, &self->family);
    facts->record->family = &self->family;
}

static void tracked_facts(struct facts *facts, struct tracked_task *tracked)
{
    FACTS(facts, tracked, exits, exited_at, in_exec);
}

static void tracked_save(struct facts *facts, struct tracked_task *tracked)
{
    facts_value(facts, saved_key_number(tracked->tracker->saved.key));
    facts_value(facts, (uint32_t)tracked->process);
    facts_value(facts, tracked->by_task.key);
    tracked_facts(facts, tracked);
    facts_value(facts, tracked->n_families);
    for (size_t f = 0; f < tracked->n_families; f++) {
        const struct family *family = tracked->families[f].ref->family;

        facts_value(facts, family ? saved_key_number(family->saved.key) : 0);
        facts_if(facts, tracked->families[f].detached);
    }
}

static void tracked_load(struct facts *facts)
{
    const struct journal_entry *record = facts_refer(facts, NULL, SAVED_TRACKER);
    struct task_tracker *tracker = record ? record->tracker : NULL;
    const pid_t process = (pid_t)facts_value(facts, 0), task = (pid_t)facts_value(facts, 0);
    struct tracked_task *tracked =
        tracker && !facts->has_failed ? tracked_new(tracker, process, task) : NULL;

    if (!tracked)
        return;
    tracked_facts(facts, tracked);
    if (tracked->exits) {
        tracker->n_exited++;
        list_remove(&tracked->link);
        list_append(&tracker->exited, &tracked->link);
    }
    for (size_t n = facts_count(facts, 0, SIZE_MAX); n > 0; n--) {
        record = facts_refer(facts, NULL, SAVED_FAMILY);

        const bool is_detached = facts_if(facts, false);
        if (record && record->family && record->family->tracker == tracker)
            facts_require(facts, tracked_join(tracked, (struct family_member){record->family->ref,
                                                                              is_detached}));
    }
}

void tracked_tasks_load(struct facts *facts)
{
    bool has_lost = false;

    journal_index_each(record, &facts->recovery->index, SAVED_TASK)
    {
        struct facts inner = facts_of_record(facts, record);

        tracked_load(&inner);
        has_lost |= inner.has_failed;
    }
    journal_index_each(record, &facts->recovery->index,
                       SAVED_TRACKER) if (has_lost && record->tracker)
        tracker_note_loss(record->tracker);
}

static void tracked_list_note(struct saver *saver, const struct list *tasks)
{
    list_each(tracked, tasks, struct tracked_task, link)
        saver_note_change(saver, &tracked->saved, SAVED_TASK);
}

void tracker_record_save(struct facts *facts, struct saved *saved)
{
    if (saved_key_kind(saved->key) == SAVED_TASK) {
        tracked_save(facts, CONTAINER_OF(saved, struct tracked_task, saved));
    } else if (saved_key_kind(saved->key) == SAVED_FAMILY) {
        struct family *family = CONTAINER_OF(saved, struct family, saved);

        facts_refer(facts, &family->tracker->saved, SAVED_TRACKER);
        family_facts(facts, family);
    } else {
        struct task_tracker *tracker = CONTAINER_OF(saved, struct task_tracker, saved);

        tracker_facts(facts, tracker);
        if (facts->saves_everything) {
            tracked_list_note(facts->broker->backend->saver, &tracker->living);
            tracked_list_note(facts->broker->backend->saver, &tracker->exited);
        }
    }
}

static void exit_events_facts(struct facts *facts, struct linux_target *self)
{
    FACTS_ARRAY(facts, self->exit_events, self->n_exit_events, SIZE_MAX);
    if (!self->n_exit_events)
        return;

    const enum ring_fate fate = ring_facts(facts, &self->exit_ring, self->exit_events);
    for (size_t e = 1; e < self->n_exit_events; e++)
        if (facts_require(facts, facts_fd(facts, &self->exit_events[e])) && fate == RING_IS_NEW)
            ring_redirect(facts, self->exit_events[e], self->exit_events[0]);
}

static void target_family_facts(struct facts *facts, struct linux_target *self)
{
    struct family *family = &self->family;

    FACTS(facts, self, needs_fork_checks, lasting_gaps, reopen.forks, reopen.deadline,
          reopen.cpu_time);
    exit_events_facts(facts, self);
    if (!facts_if(facts, family->tracker))
        return;

    struct journal_entry *record = facts_refer(facts, &family->saved, SAVED_FAMILY);
    if (!facts_are_loaded(facts) || !facts_require(facts, record))
        return;

    struct facts inner = facts_of_record(facts, record);
    family_load(&inner, self);
    if (!facts_return(facts, &inner))
        return;
    self->n_live_exit_events = self->n_exit_events;
    facts_require(facts, target_poll_exit_events(linux_tasks_of(facts->broker->backend->tasks),
                                                 self, &(struct errmsg){0}) == 0);
}

void linux_target_facts(struct facts *facts, struct target **target, bool is_followed)
{
    struct linux_target *self = facts_are_loaded(facts)
                                    ? linux_target_new(&(struct target_spec){.pidfd = -1})
                                    : linux_target_of(*target);

    if (!facts_require(facts, self))
        return;
    *target = &self->target;
    FACTS(facts, &self->spec, pid, task, viewer, inherit, on_exec, is_blocked, watch_end, is_tie,
          is_owner, may_nest, live_tasks, checked, uid, gid, capabilities, user_ns);
    FACTS(facts, *target, pid, task, inherit, opened);
    FACTS_ARRAY(facts, (*target)->ancestors, (*target)->n_ancestors, SIZE_MAX);
    for (size_t a = 0; a < (*target)->n_ancestors; a++)
        FACTS(facts, &(*target)->ancestors[a], pid, born);
    if (!self->spec.is_owner)
        facts_require(facts, facts_fd(facts, &self->pidfd) && facts_fd(facts, &self->dir));
    if (facts_are_loaded(facts) && !facts->has_failed)
        facts_require(
            facts, linux_target_resume(linux_tasks_of(facts->broker->backend->tasks), self) == 0);
    /* A target that is being attached has a family, which its grant will not save again. */
    if (!is_followed && facts->saves_everything && self->family.tracker)
        saver_note_change(facts->broker->backend->saver, &self->family.saved, SAVED_FAMILY);
    if (is_followed && !facts->has_failed)
        target_family_facts(facts, self);
}
