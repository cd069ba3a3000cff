/* SPDX-License-Identifier: MIT */
#include "daemon/sim/event.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/sim/bp_slots.h"
#include "daemon/sim/sched.h"

static struct sim_event *event_new(const struct event_constraint *constraint, int cpu,
                                   unsigned flags, struct context *context)
{
    struct sim_event *event = malloc(sizeof *event);

    if (!event)
        return NULL;
    *event = (struct sim_event){
        .constraint = *constraint,
        .cpu = cpu,
        .flags = flags,
        .state = flags & PMU_DISABLED ? EVENT_OFF : EVENT_INACTIVE,
        .context = context,
        .leader = event,
        .n_members = 1,
        .hw_pmu = event_constraint_hw_pmu(constraint),
    };
    list_init(&event->link);
    list_init(&event->siblings);
    list_init(&event->copies);
    list_init(&event->copy_link);
    list_init(&event->slot_link);
    return event;
}

/* Appends a stopped group to `context`, where it is scheduled after the existing groups. */
static void group_place(const struct sim *sim, struct sim_event *leader, struct context *context)
{
    list_remove(&leader->link);
    list_append(leader->flags & PMU_PINNED ? &context->pinned : &context->flexible, &leader->link);
    for (struct sim_event *event = leader; event; event = group_next(event)) {
        event->context = context;
        event->seen = sim_event_progress(sim, event);
    }
}

static void group_add(const struct sim *sim, struct sim_event *leader, struct sim_event *event)
{
    /* The first hardware member moves a software group to its PMU. */
    if (event->hw_pmu && !leader->hw_pmu) {
        sim_group_stop(sim, leader);
        leader->hw_pmu = event->hw_pmu;
        group_place(sim, leader, event->context);
    }
    sim_group_update(sim, leader);
    event->leader = leader;
    event->context = leader->context;
    event->seen = leader->seen;
    list_append(&leader->siblings, &event->link);
    leader->n_members++;
}

static bool event_needs_leader(const struct sim_event *event)
{
    return event->constraint.named && event->constraint.named->has_leader;
}

static bool event_is_validated(const struct sim_event *event, enum validation validation,
                               bool is_old_sibling)
{
    if (validation == VALIDATE_ARM)
        return event->state > EVENT_OFF ||
               (event->state == EVENT_OFF && event->flags & PMU_ON_EXEC);
    return validation == VALIDATE_X86 && (!is_old_sibling || event->state > EVENT_OFF);
}

/* The driver validates a group against an empty PMU, and ignores what is running. */
static bool group_would_fit(struct sim_event *leader, const struct sim_event *newcomer)
{
    const enum validation validation = newcomer->hw_pmu->validation;
    struct hw_events hw_events = {.pmu = newcomer->hw_pmu};
    struct event_constraint copies[HW_EVENTS_MAX];

    if (validation == VALIDATE_SINGLE)
        return !leader->hw_pmu;
    for (struct sim_event *event = leader; event; event = group_next(event)) {
        copies[hw_events.n] = event->constraint;
        if (event_is_validated(event, validation, event != leader) &&
            !hw_events_add(&hw_events, &copies[hw_events.n]))
            return false;
    }
    copies[hw_events.n] = newcomer->constraint;
    return !event_is_validated(newcomer, validation, false) ||
           hw_events_add(&hw_events, &copies[hw_events.n]);
}

static int group_check(struct sim_event *leader, const struct sim_event *event)
{
    if (event_needs_leader(event) &&
        (!leader || !leader->constraint.named ||
         leader->constraint.named->config != event->constraint.named->leader))
        return -EINVAL;
    if (!leader)
        return 0;
    if (leader->leader != leader || !leader->context || event->flags & PMU_PINNED ||
        leader->context->task != event->context->task || leader->cpu != event->cpu ||
        leader->cgroup != event->cgroup || (leader->flags ^ event->flags) & PMU_INHERIT)
        return -EINVAL;
    if (event->hw_pmu &&
        ((leader->hw_pmu && leader->hw_pmu != event->hw_pmu) || !group_would_fit(leader, event)))
        return -EINVAL;
    return leader->n_members < PMU_GROUP_MAX ? 0 : -E2BIG;
}

int sim_event_open(struct sim *sim, const struct pmu_open *open, struct sim_task *task,
                   struct sim_event *leader, struct sim_event **event)
{
    const struct sim_cgroup *cgroup =
        open->flags & PMU_CGROUP ? sim_cgroup_at(sim, (uint64_t)open->task) : NULL;
    struct event_constraint constraint;

    if (open->flags & PMU_CGROUP && (!cgroup || cgroup->is_removed))
        return cgroup ? -ENOENT : -EBADF;
    if (open->cpu < (task ? -1 : 0) || open->cpu >= sim->machine.n_cpus)
        return -EINVAL;
    int error = event_constraint_find(&constraint, &sim->machine, open->encoding, open->cpu);
    if (!error)
        error = lbr_check(constraint.pmu, constraint.branches);
    if (error)
        return error;
    if ((task || cgroup) && constraint.pmu && constraint.pmu->source->kind == SOURCE_UNCORE)
        return -EINVAL;
    if (!task && !cpuset_has(&sim->online, open->cpu))
        return -ENODEV;

    struct context *context =
        task ? &task->context : &sim_find_sched(sim, constraint.pmu, open->cpu)->context;
    struct sim_event *made = event_new(&constraint, open->cpu, open->flags, context);
    if (!made)
        return -ENOMEM;
    made->cgroup = cgroup;
    made->sampler = open->sampler;
    made->tag = open->tag;
    error = group_check(leader, made);
    if (!error)
        error = bp_slot_reserve(sim, made);
    if (error) {
        free(made);
        return error;
    }
    const bool moves = leader && made->hw_pmu && !leader->hw_pmu;
    if (leader)
        group_add(sim, leader, made);
    else
        group_place(sim, made, context);
    if (moves || made->state == EVENT_INACTIVE)
        sim_group_resched(sim, made->leader);
    *event = made;
    return 0;
}

/* If `event` is a leader, each sibling becomes a group of its own and waits to be rescheduled. */
static void event_leave_group(const struct sim *sim, struct sim_event *event)
{
    struct sim_event *leader = event->leader;

    sim_group_update(sim, leader);
    sim_event_stop(event);
    list_remove(&event->link);
    leader->n_members--;
    event->leader = event;
    event->n_members = 1;
    list_each_safe(sibling, &event->siblings, struct sim_event, link) {
        sim_event_stop(sibling);
        list_remove(&sibling->link);
        sibling->leader = sibling;
        sibling->hw_pmu = event->hw_pmu;
        if (event_needs_leader(sibling))
            sibling->state = EVENT_ERROR;
        if (sibling->context)
            group_place(sim, sibling, sibling->context);
    }
}

static void event_destroy(struct sim *sim, struct sim_event *event)
{
    event_leave_group(sim, event);
    list_remove(&event->copy_link);
    bp_slot_release(sim, event);
    free(event);
}

void sim_event_close(struct sim *sim, struct sim_event *event)
{
    list_each_safe(copy, &event->copies, struct sim_event, copy_link)
        event_destroy(sim, copy);
    event_destroy(sim, event);
}

static void event_turn_on(struct sim *sim, struct sim_event *event)
{
    struct sim_event *leader = event->leader;

    if ((event->state != EVENT_OFF && event->state != EVENT_ERROR) ||
        (event == leader && event_needs_leader(event)))
        return;
    sim_group_update(sim, leader);
    event->state = event->context ? EVENT_INACTIVE : EVENT_OFF;
    if (event == leader || leader->state == EVENT_ACTIVE)
        sim_group_resched(sim, leader);
}

static void event_turn_off(struct sim *sim, struct sim_event *event)
{
    if (event->state <= EVENT_OFF)
        return;
    if (event == event->leader) {
        sim_group_stop(sim, event);
    } else {
        sim_group_update(sim, event->leader);
        sim_event_stop(event);
    }
    event->state = EVENT_OFF;
}

void sim_event_enable(struct sim *sim, struct sim_event *event, bool on)
{
    void (*const turn)(struct sim *, struct sim_event *) = on ? event_turn_on : event_turn_off;

    turn(sim, event);
    list_each(copy, &event->copies, struct sim_event, copy_link)
        turn(sim, copy);
}

static void reading_add(const struct sim *sim, struct pmu_reading *reading,
                        struct sim_event *leader)
{
    size_t n = 0;

    sim_group_update(sim, leader);
    reading->enabled += leader->own.enabled + leader->of_exited_copies.enabled;
    reading->running += leader->own.running + leader->of_exited_copies.running;
    for (struct sim_event *event = leader; event; event = group_next(event))
        reading->values[n++] += event->own.count + event->of_exited_copies.count;
}

int sim_event_read(const struct sim *sim, struct sim_event *leader, struct pmu_reading *reading)
{
    /* The kernel checks only the original's state, so an inherited copy's error goes unreported. */
    if (leader->state == EVENT_ERROR)
        return -ENODATA;
    reading->enabled = reading->running = 0;
    reading->n = leader->n_members;
    memset(reading->values, 0, reading->n * sizeof *reading->values);
    reading_add(sim, reading, leader);
    list_each(copy, &leader->copies, struct sim_event, copy_link) {
        if (copy->n_members != leader->n_members)
            return -ECHILD;
        reading_add(sim, reading, copy);
    }
    return 0;
}

/*
 * Copies a group at a fork. Each copy takes its flags from the original event, but its enabled
 * state from the forking task's event.
 */
static int group_inherit(struct sim *sim, struct context *child, struct sim_event *leader)
{
    struct sim_event *new_leader = NULL;

    for (struct sim_event *event = leader; event; event = group_next(event)) {
        struct sim_event *original = event->original ? event->original : event;
        struct sim_event *copy = event_new(&event->constraint, event->cpu, original->flags, child);

        if (!copy)
            return -ENOMEM;
        /* The driver validates the copy like a new event, before the copy inherits its state. */
        const int error = new_leader && copy->hw_pmu && !group_would_fit(new_leader, copy)
                              ? -EINVAL
                              : bp_slot_reserve(sim, copy);
        if (error) {
            free(copy);
            return error;
        }
        copy->state = event->state >= EVENT_INACTIVE ? EVENT_INACTIVE : EVENT_OFF;
        copy->original = original;
        list_append(&original->copies, &copy->copy_link);
        if (new_leader) {
            group_add(sim, new_leader, copy);
        } else {
            new_leader = copy;
            group_place(sim, copy, child);
        }
    }
    return 0;
}

int sim_context_inherit(struct sim *sim, struct context *child, struct context *parent)
{
    struct list *const lists[] = {&parent->pinned, &parent->flexible};
    int error = 0;

    for (size_t l = 0; l < 2; l++)
        list_each(leader, lists[l], struct sim_event, link)
            if (!error && leader->flags & PMU_INHERIT)
                error = group_inherit(sim, child, leader);
    return error;
}

/* An exec clears enable_on_exec even on an event that was enabled already. */
static bool group_exec(const struct sim *sim, struct sim_event *leader)
{
    bool enabled = false;

    sim_group_update(sim, leader);
    for (struct sim_event *event = leader; event; event = group_next(event)) {
        if (event->flags & PMU_ON_EXEC && event->state < EVENT_INACTIVE) {
            event->state = EVENT_INACTIVE;
            enabled = true;
        }
        event->flags &= ~(unsigned)PMU_ON_EXEC;
    }
    return enabled;
}

bool sim_context_exec(const struct sim *sim, struct context *context)
{
    struct list *const lists[] = {&context->pinned, &context->flexible};
    bool enabled = false;

    for (size_t l = 0; l < 2; l++)
        list_each(leader, lists[l], struct sim_event, link)
            enabled |= group_exec(sim, leader);
    return enabled;
}

static void copy_exit(struct sim *sim, struct sim_event *copy)
{
    struct event_totals *total = &copy->original->of_exited_copies;

    total->count += copy->own.count;
    total->enabled += copy->own.enabled;
    total->running += copy->own.running;
    event_destroy(sim, copy);
}

/*
 * Handles a task's exit. An inherited copy adds its totals to the original, and is freed. An
 * original stays readable.
 */
static void group_exit(struct sim *sim, struct sim_event *leader)
{
    sim_group_stop(sim, leader);
    list_remove(&leader->link);
    for (struct sim_event *event = leader; event; event = group_next(event)) {
        event->state = EVENT_EXITED;
        event->context = NULL;
    }
    if (!leader->original)
        return;
    list_each_safe(sibling, &leader->siblings, struct sim_event, link)
        copy_exit(sim, sibling);
    copy_exit(sim, leader);
}

void sim_context_exit(struct sim *sim, struct context *context)
{
    struct list *const lists[] = {&context->pinned, &context->flexible};

    for (size_t l = 0; l < 2; l++)
        list_each_safe(leader, lists[l], struct sim_event, link)
            group_exit(sim, leader);
}

void sim_context_go_offline(const struct sim *sim, struct context *context)
{
    struct list *const lists[] = {&context->pinned, &context->flexible};

    for (size_t l = 0; l < 2; l++) {
        list_each_safe(leader, lists[l], struct sim_event, link) {
            sim_group_stop(sim, leader);
            for (struct sim_event *event = leader; event; event = group_next(event)) {
                event->state = event->state > EVENT_OFF ? EVENT_OFF : event->state;
                event->context = NULL;
            }
            event_leave_group(sim, leader);
        }
    }
}
