/* SPDX-License-Identifier: MIT */
/* An event's life: opening, grouping, enabling, reading, inheritance and the ways it ends. */
#include <errno.h>
#include <stdlib.h>

#include "daemon/sim/state.h"

static struct sim_event *event_new(const struct need *need, int cpu, unsigned flags,
                                   struct context *context)
{
    struct sim_event *event = malloc(sizeof *event);

    if (!event)
        return NULL;
    *event = (struct sim_event){
        .need = *need,
        .cpu = cpu,
        .flags = flags,
        .state = flags & PMU_DISABLED ? EVENT_OFF : EVENT_INACTIVE,
        .context = context,
        .leader = event,
        .n_members = 1,
        .home = need_home(need),
    };
    list_init(&event->link);
    list_init(&event->siblings);
    list_init(&event->copies);
    list_init(&event->copy_link);
    list_init(&event->slot_link);
    return event;
}

/* Makes a stopped group the youngest in `context`. */
static void group_place(struct sim_event *leader, struct context *context)
{
    const struct odometer now = context_odometer(context);

    list_remove(&leader->link);
    list_append(leader->flags & PMU_PINNED ? &context->pinned : &context->flexible, &leader->link);
    for (struct sim_event *event = leader; event; event = group_next(event)) {
        event->context = context;
        event->seen = now;
    }
}

static void group_add(struct sim_event *leader, struct sim_event *event)
{
    /* The first hardware member moves a software group to its PMU. */
    if (event->home && !leader->home) {
        group_stop(leader);
        leader->home = event->home;
        group_place(leader, event->context);
    }
    group_sync(leader);
    event->leader = leader;
    event->context = leader->context;
    event->seen = leader->seen;
    list_append(&leader->siblings, &event->link);
    leader->n_members++;
}

static bool event_needs_leader(const struct sim_event *event)
{
    return event->need.rule && event->need.rule->has_leader;
}

static bool event_is_validated(const struct sim_event *event, enum validation validation,
                               bool is_old_sibling)
{
    if (validation == VALIDATE_ARM)
        return event->state > EVENT_OFF ||
               (event->state == EVENT_OFF && event->flags & PMU_ON_EXEC);
    return validation == VALIDATE_X86 && (!is_old_sibling || event->state > EVENT_OFF);
}

/* The driver tries the group on an empty PMU, whatever else is running. */
static bool group_would_fit(struct sim_event *leader, const struct sim_event *newcomer)
{
    const enum validation validation = newcomer->home->validation;
    struct bank bank = {.unit = newcomer->home};
    struct need copies[BANK_MAX];

    if (validation == VALIDATE_SINGLE)
        return !leader->home;
    for (struct sim_event *event = leader; event; event = group_next(event)) {
        copies[bank.n] = event->need;
        if (event_is_validated(event, validation, event != leader) &&
            !bank_add(&bank, &copies[bank.n]))
            return false;
    }
    copies[bank.n] = newcomer->need;
    return !event_is_validated(newcomer, validation, false) || bank_add(&bank, &copies[bank.n]);
}

static int group_check(struct sim_event *leader, const struct sim_event *event)
{
    if (event_needs_leader(event) &&
        (!leader || !leader->need.rule || leader->need.rule->config != event->need.rule->leader))
        return -EINVAL;
    if (!leader)
        return 0;
    if (leader->leader != leader || !leader->context || event->flags & PMU_PINNED ||
        leader->context->task != event->context->task || leader->cpu != event->cpu ||
        (leader->flags ^ event->flags) & PMU_INHERIT)
        return -EINVAL;
    if (event->home &&
        ((leader->home && leader->home != event->home) || !group_would_fit(leader, event)))
        return -EINVAL;
    return leader->n_members < PMU_GROUP_MAX ? 0 : -E2BIG;
}

int event_open(struct sim *sim, const struct pmu_open *open, struct sim_task *task,
               struct sim_event *leader, struct sim_event **event)
{
    struct need need;

    if (open->cpu < (task ? -1 : 0) || open->cpu >= sim->machine.n_cpus)
        return -EINVAL;
    int error = need_find(&need, &sim->machine, open->encoding, open->cpu);
    if (!error)
        error = lbr_check(need.unit, need.branches);
    if (error)
        return error;
    if (task && need.unit && need.unit->source->kind == SOURCE_UNCORE)
        return -EINVAL;
    if (!task && !cpuset_has(&sim->online, open->cpu))
        return -ENODEV;

    struct context *context = task ? &task->context : &sim_seat(sim, need.unit, open->cpu)->context;
    struct sim_event *made = event_new(&need, open->cpu, open->flags, context);
    if (!made)
        return -ENOMEM;
    made->sampler = open->sampler;
    made->tag = open->tag;
    error = group_check(leader, made);
    if (!error)
        error = slot_take(sim, made);
    if (error) {
        free(made);
        return error;
    }
    const bool moves = leader && made->home && !leader->home;
    if (leader)
        group_add(leader, made);
    else
        group_place(made, context);
    if (moves || made->state == EVENT_INACTIVE)
        group_announce(made->leader);
    *event = made;
    return 0;
}

/* A leader's siblings become groups of their own, and wait for the next reschedule. */
static void event_leave_group(struct sim_event *event)
{
    struct sim_event *leader = event->leader;

    group_sync(leader);
    event_stop(event);
    list_remove(&event->link);
    leader->n_members--;
    event->leader = event;
    event->n_members = 1;
    list_each_safe(sibling, &event->siblings, struct sim_event, link) {
        event_stop(sibling);
        list_remove(&sibling->link);
        sibling->leader = sibling;
        sibling->home = event->home;
        if (event_needs_leader(sibling))
            sibling->state = EVENT_ERROR;
        if (sibling->context)
            group_place(sibling, sibling->context);
    }
}

static void event_destroy(struct sim *sim, struct sim_event *event)
{
    event_leave_group(event);
    list_remove(&event->copy_link);
    slot_release(sim, event);
    free(event);
}

void event_close(struct sim *sim, struct sim_event *event)
{
    list_each_safe(copy, &event->copies, struct sim_event, copy_link)
        event_destroy(sim, copy);
    event_destroy(sim, event);
}

static void event_turn_on(struct sim_event *event)
{
    struct sim_event *leader = event->leader;

    if ((event->state != EVENT_OFF && event->state != EVENT_ERROR) ||
        (event == leader && event_needs_leader(event)))
        return;
    group_sync(leader);
    event->state = event->context ? EVENT_INACTIVE : EVENT_OFF;
    if (event == leader || leader->state == EVENT_ACTIVE)
        group_announce(leader);
}

static void event_turn_off(struct sim_event *event)
{
    if (event->state <= EVENT_OFF)
        return;
    if (event == event->leader) {
        group_stop(event);
    } else {
        group_sync(event->leader);
        event_stop(event);
    }
    event->state = EVENT_OFF;
}

void event_enable(struct sim_event *event, bool on)
{
    void (*const turn)(struct sim_event *) = on ? event_turn_on : event_turn_off;

    turn(event);
    list_each(copy, &event->copies, struct sim_event, copy_link)
        turn(copy);
}

static void reading_add(struct pmu_reading *reading, struct sim_event *leader)
{
    size_t n = 0;

    group_sync(leader);
    reading->enabled += leader->own.enabled + leader->of_dead_copies.enabled;
    reading->running += leader->own.running + leader->of_dead_copies.running;
    for (struct sim_event *event = leader; event; event = group_next(event))
        reading->values[n++] += event->own.count + event->of_dead_copies.count;
}

int event_read(struct sim_event *leader, struct pmu_reading *reading)
{
    /* Only the original's state is looked at: a copy's error goes unseen. */
    if (leader->state == EVENT_ERROR)
        return -ENODATA;
    reading->enabled = reading->running = 0;
    reading->n = leader->n_members;
    memset(reading->values, 0, reading->n * sizeof *reading->values);
    reading_add(reading, leader);
    list_each(copy, &leader->copies, struct sim_event, copy_link) {
        if (copy->n_members != leader->n_members)
            return -ECHILD;
        reading_add(reading, copy);
    }
    return 0;
}

/* The flags come from the original, but the state from the copy of the task that forks. */
static int group_inherit(struct sim *sim, struct context *child, struct sim_event *leader)
{
    struct sim_event *new_leader = NULL;

    for (struct sim_event *event = leader; event; event = group_next(event)) {
        struct sim_event *original = event->original ? event->original : event;
        struct sim_event *copy = event_new(&event->need, event->cpu, original->flags, child);

        if (!copy)
            return -ENOMEM;
        /* The driver checks the copy as it would a new event, before it gets its state. */
        const int error = new_leader && copy->home && !group_would_fit(new_leader, copy)
                              ? -EINVAL
                              : slot_take(sim, copy);
        if (error) {
            free(copy);
            return error;
        }
        copy->state = event->state >= EVENT_INACTIVE ? EVENT_INACTIVE : EVENT_OFF;
        copy->original = original;
        list_append(&original->copies, &copy->copy_link);
        if (new_leader) {
            group_add(new_leader, copy);
        } else {
            new_leader = copy;
            group_place(copy, child);
        }
    }
    return 0;
}

int context_inherit(struct sim *sim, struct context *child, struct context *parent)
{
    struct list *const lists[] = {&parent->pinned, &parent->flexible};
    int error = 0;

    for (size_t l = 0; l < 2; l++)
        list_each(leader, lists[l], struct sim_event, link)
            if (!error && leader->flags & PMU_INHERIT)
                error = group_inherit(sim, child, leader);
    return error;
}

/* The flag is spent even on an event that it does not enable. */
static bool group_exec(struct sim_event *leader)
{
    bool enabled = false;

    group_sync(leader);
    for (struct sim_event *event = leader; event; event = group_next(event)) {
        if (event->flags & PMU_ON_EXEC && event->state < EVENT_INACTIVE) {
            event->state = EVENT_INACTIVE;
            enabled = true;
        }
        event->flags &= ~(unsigned)PMU_ON_EXEC;
    }
    return enabled;
}

void context_exec(struct context *context)
{
    struct list *const lists[] = {&context->pinned, &context->flexible};
    struct seat *seat = context->seat;
    bool enabled = false;

    for (size_t l = 0; l < 2; l++)
        list_each(leader, lists[l], struct sim_event, link)
            enabled |= group_exec(leader);
    if (enabled && seat)
        seat_switch(seat, context->task);
}

static void copy_exit(struct sim *sim, struct sim_event *copy)
{
    struct totals *total = &copy->original->of_dead_copies;

    total->count += copy->own.count;
    total->enabled += copy->own.enabled;
    total->running += copy->own.running;
    event_destroy(sim, copy);
}

/* Copies hand their totals to the original and go. Originals stay readable, as a group. */
static void group_exit(struct sim *sim, struct sim_event *leader)
{
    group_stop(leader);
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

void context_exit(struct sim *sim, struct context *context)
{
    struct list *const lists[] = {&context->pinned, &context->flexible};

    for (size_t l = 0; l < 2; l++)
        list_each_safe(leader, lists[l], struct sim_event, link)
            group_exit(sim, leader);
}

void context_go_offline(struct context *context)
{
    struct list *const lists[] = {&context->pinned, &context->flexible};

    for (size_t l = 0; l < 2; l++) {
        list_each_safe(leader, lists[l], struct sim_event, link) {
            group_stop(leader);
            for (struct sim_event *event = leader; event; event = group_next(event)) {
                event->state = event->state > EVENT_OFF ? EVENT_OFF : event->state;
                event->context = NULL;
            }
            event_leave_group(leader);
        }
    }
}
