/* SPDX-License-Identifier: MIT */
#include "daemon/sim/sched.h"

enum priority {
    CPU_PINNED,
    TASK_PINNED,
    CPU_FLEXIBLE,
    TASK_FLEXIBLE,
    PRIORITIES,
};

/* Expiries lie on a fixed grid, as with the kernel's hrtimer_forward_now(). */
static void sched_forward_timer(const struct sim *sim, struct sched *sched)
{
    sched->rotate_at = time_after(sim->now, sched->rotation - sim->now % sched->rotation);
}

void sim_group_update(const struct sim *sim, struct sim_event *leader)
{
    if (!leader->context)
        return;
    const struct progress now = sim_event_progress(sim, leader);

    for (struct sim_event *event = leader; event; event = group_next(event)) {
        const uint64_t time = now.time - event->seen.time;

        if (event->state >= EVENT_INACTIVE && leader->state >= EVENT_INACTIVE)
            event->own.enabled += time;
        if (event->state == EVENT_ACTIVE) {
            event->own.running += time;
            event->own.count += event->constraint.is_clock
                                    ? time
                                    : (now.work - event->seen.work) * event->constraint.rate;
        }
        event->seen = now;
    }
}

void sim_event_stop(struct sim_event *event)
{
    if (event->state != EVENT_ACTIVE)
        return;
    struct sched *sched = event->context->sched;

    hw_events_remove(&sched->hw_events, &event->constraint);
    lbr_remove(&sched->lbr, &sched->hw_events, event->constraint.branches);
    event->state = EVENT_INACTIVE;
}

void sim_group_stop(const struct sim *sim, struct sim_event *leader)
{
    sim_group_update(sim, leader);
    for (struct sim_event *event = leader; event; event = group_next(event))
        sim_event_stop(event);
}

/* Starts all enabled members of a group, or none of them if they do not all fit. */
static bool group_start(const struct sim *sim, struct sim_event *leader, struct sched *sched)
{
    bool fits = true;

    sim_group_update(sim, leader);
    for (struct sim_event *event = leader; event; event = group_next(event)) {
        if (event->state != EVENT_INACTIVE)
            continue;
        /* Every member chooses its offcore register, even in a group that does not fit. */
        if (!hw_events_add(&sched->hw_events, &event->constraint)) {
            fits = false;
            continue;
        }
        event->state = EVENT_ACTIVE;
        lbr_add(&sched->lbr, &sched->hw_events, event->constraint.branches, event->own.running > 0);
    }
    if (!fits)
        sim_group_stop(sim, leader);
    return fits;
}

bool sim_group_can_run(const struct sim_event *leader)
{
    const struct sched *sched = leader->context ? leader->context->sched : NULL;

    return sched && (!leader->context->task || leader->cpu < 0 || leader->cpu == sched->cpu) &&
           (!leader->cgroup || cgroup_contains(&leader->cgroup->cgroup, &sched->cgroup->cgroup)) &&
           (!leader->hw_pmu || leader->hw_pmu == sched->hw_events.pmu ||
            leader->hw_pmu->source->kind == SOURCE_IBS);
}

static struct context *sched_context(struct sched *sched, enum priority priority)
{
    if (priority == CPU_PINNED || priority == CPU_FLEXIBLE)
        return &sched->context;
    return sched->task ? &sched->task->context : NULL;
}

static void sched_stop_priority(const struct sim *sim, struct sched *sched, enum priority priority)
{
    struct context *context = sched_context(sched, priority);

    if (!context)
        return;
    struct list *groups = priority < CPU_FLEXIBLE ? &context->pinned : &context->flexible;
    list_each(leader, groups, struct sim_event, link)
        if (leader->state == EVENT_ACTIVE)
            sim_group_stop(sim, leader);
    if (priority >= CPU_FLEXIBLE)
        context->must_rotate = false;
}

static bool sched_has_task_or_cgroup_pin(const struct sched *sched)
{
    for (size_t e = 0; e < sched->hw_events.n; e++) {
        const struct sim_event *event =
            CONTAINER_OF(sched->hw_events.constraints[e], const struct sim_event, constraint);

        if (event->leader->flags & PMU_PINNED && (event->cgroup || event->context->task))
            return true;
    }
    return false;
}

/*
 * Starts the groups of one priority. Once a group has not fitted, the kernel tries no later
 * hardware group of that priority, even one whose hardware members are all disabled.
 */
static void sched_start_priority(struct sim *sim, struct sched *sched, enum priority priority)
{
    struct context *context = sched_context(sched, priority);
    bool blocked = false;

    if (!context)
        return;
    struct list *groups = priority < CPU_FLEXIBLE ? &context->pinned : &context->flexible;
    list_each(leader, groups, struct sim_event, link) {
        if (leader->state != EVENT_INACTIVE || !sim_group_can_run(leader) ||
            (!(blocked && leader->hw_pmu) && group_start(sim, leader, sched)))
            continue;
        blocked = true;
        if (priority < CPU_FLEXIBLE) {
            sim_group_update(sim, leader);
            leader->state = EVENT_ERROR;
            sim->stats.pin_failures++;
        } else {
            context->must_rotate = true;
            context->was_displaced = sim->is_probing || sched_has_task_or_cgroup_pin(sched);
            if (list_is_empty(&sched->rotating_link)) {
                list_append(&sim->rotating, &sched->rotating_link);
                sched_forward_timer(sim, sched);
            }
        }
    }
}

static void sched_reschedule_from(struct sim *sim, struct sched *sched, enum priority first)
{
    for (enum priority priority = first; priority < PRIORITIES; priority++)
        sched_stop_priority(sim, sched, priority);
    for (enum priority priority = first; priority < PRIORITIES; priority++)
        sched_start_priority(sim, sched, priority);
}

void sched_reschedule(struct sim *sim, struct sched *sched)
{
    sched_reschedule_from(sim, sched, CPU_PINNED);
}

void sim_group_resched(struct sim *sim, struct sim_event *leader)
{
    if (leader->state < EVENT_INACTIVE || !sim_group_can_run(leader))
        return;
    struct sched *sched = leader->context->sched;

    if (!leader->hw_pmu)
        group_start(sim, leader, sched);
    else if (leader->flags & PMU_PINNED)
        sched_reschedule_from(sim, sched, leader->context->task ? TASK_PINNED : CPU_PINNED);
    else
        sched_reschedule_from(sim, sched, leader->context->task ? TASK_FLEXIBLE : CPU_FLEXIBLE);
}

void sched_task_out(const struct sim *sim, struct sched *sched)
{
    struct sim_task *task = sched->task;
    const struct progress now = sim_task_progress(sim, task);

    lbr_switch_out(&sched->lbr, &task->calls);
    sched_stop_priority(sim, sched, TASK_PINNED);
    sched_stop_priority(sim, sched, TASK_FLEXIBLE);
    sched->work += now.work - task->done.work;
    if (sched->hw_events.pmu)
        task->work_by_type[sched->hw_events.pmu->core_type] += now.work - task->done.work;
    task->done = now;
    task->context.sched = NULL;
    sched->task = NULL;
}

/* Stops the CPU's cgroup events, and returns whether any of them belongs to a hardware PMU. */
static bool sched_stop_cgroup_events(const struct sim *sim, struct sched *sched)
{
    struct list *const lists[] = {&sched->context.pinned, &sched->context.flexible};
    bool has_hardware = false;

    for (size_t l = 0; l < 2; l++) {
        list_each(leader, lists[l], struct sim_event, link) {
            if (!leader->cgroup)
                continue;
            sim_group_stop(sim, leader);
            has_hardware |= leader->hw_pmu != NULL;
        }
    }
    return has_hardware;
}

static void sched_start_software_cgroup_events(const struct sim *sim, struct sched *sched)
{
    struct list *const lists[] = {&sched->context.pinned, &sched->context.flexible};

    for (size_t l = 0; l < 2; l++)
        list_each(leader, lists[l], struct sim_event, link)
            if (leader->cgroup && leader->state == EVENT_INACTIVE && sim_group_can_run(leader))
                group_start(sim, leader, sched);
}

void sched_set_cgroup(struct sim *sim, struct sched *sched, struct sim_cgroup *cgroup)
{
    if (cgroup == sched->cgroup)
        return;
    const bool has_hardware = sched_stop_cgroup_events(sim, sched);

    for (struct sim_cgroup *old = sched->cgroup; old; old = old->parent)
        old->done[sched->cpu] = sim_cgroup_progress(sim, old, sched);
    sched->cgroup_since = sim_context_progress(sim, &sched->context);
    sched->cgroup = cgroup;
    if (!has_hardware) {
        sched_start_software_cgroup_events(sim, sched);
        return;
    }
    sched_stop_priority(sim, sched, CPU_PINNED);
    sched_stop_priority(sim, sched, CPU_FLEXIBLE);
    sched_start_priority(sim, sched, CPU_PINNED);
    sched_start_priority(sim, sched, CPU_FLEXIBLE);
}

void sched_task_in(struct sim *sim, struct sched *sched, struct sim_task *task)
{
    bool pins_hardware = false;

    sched->task = task;
    task->context.sched = sched;
    task->switched_in_at = sim->now;
    list_each(leader, &task->context.pinned, struct sim_event, link)
        pins_hardware |= leader->hw_pmu != NULL;
    if (pins_hardware) {
        sched_reschedule_from(sim, sched, TASK_PINNED);
    } else {
        sched_start_priority(sim, sched, TASK_PINNED);
        sched_start_priority(sim, sched, TASK_FLEXIBLE);
    }
    lbr_switch_in(&sched->lbr, &task->calls);
}

/*
 * Moves the first running hardware group to the end of the list. If none is running, moves the
 * first that could run.
 */
static void context_rotate(struct context *context)
{
    struct sim_event *chosen = NULL;

    list_each(leader, &context->flexible, struct sim_event, link) {
        if (leader->hw_pmu && sim_group_can_run(leader) &&
            (!chosen || leader->state == EVENT_ACTIVE))
            chosen = leader;
        if (chosen && chosen->state == EVENT_ACTIVE)
            break;
    }
    if (chosen) {
        list_remove(&chosen->link);
        list_append(&context->flexible, &chosen->link);
    }
}

void sched_rotate(struct sim *sim, struct sched *sched)
{
    const bool cpu = sched->context.must_rotate;
    const bool task = sched->task && sched->task->context.must_rotate;

    sched_forward_timer(sim, sched);
    if (cpu)
        context_rotate(&sched->context);
    if (task)
        context_rotate(&sched->task->context);
    if (cpu || task)
        sched_reschedule_from(sim, sched, cpu ? CPU_FLEXIBLE : TASK_FLEXIBLE);
    else
        list_remove(&sched->rotating_link);
}
