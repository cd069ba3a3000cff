/* SPDX-License-Identifier: MIT */
/*
 * Scheduling groups onto counters as the kernel does. There are four ranks, and a change takes
 * off and puts back only its own rank and those below; nothing else refills a free counter.
 */
#include "daemon/base/time.h"
#include "daemon/sim/state.h"

#define ROTATION (4 * MILLISECOND)

enum rank {
    CPU_PINNED,
    TASK_PINNED,
    CPU_FLEXIBLE,
    TASK_FLEXIBLE,
    RANKS,
};

void context_init(struct context *context, struct sim_task *task, struct seat *seat)
{
    *context = (struct context){.task = task, .seat = seat};
    list_init(&context->pinned);
    list_init(&context->flexible);
}

static struct odometer task_odometer(const struct sim_task *task)
{
    const struct seat *seat = task->context.seat;

    if (!seat || seat->sim->now == task->arrived)
        return task->done;
    const uint64_t ran = task->done.time + seat->sim->now - task->arrived;
    return (struct odometer){ran, workload_work(&task->workload, ran)};
}

struct odometer context_odometer(const struct context *context)
{
    const struct seat *seat = context->seat;

    if (context->task)
        return task_odometer(context->task);
    if (seat->is_uncore)
        return (struct odometer){seat->sim->now, seat->sim->now / MICROSECOND};
    return (struct odometer){
        seat->sim->now,
        seat->work + (seat->task ? task_odometer(seat->task).work - seat->task->done.work : 0),
    };
}

void group_sync(struct sim_event *leader)
{
    if (!leader->context)
        return;
    const struct odometer now = context_odometer(leader->context);

    for (struct sim_event *event = leader; event; event = group_next(event)) {
        const uint64_t time = now.time - event->seen.time;

        if (event->state >= EVENT_INACTIVE && leader->state >= EVENT_INACTIVE)
            event->own.enabled += time;
        if (event->state == EVENT_ACTIVE) {
            event->own.running += time;
            event->own.count +=
                event->need.is_clock ? time : (now.work - event->seen.work) * event->need.rate;
        }
        event->seen = now;
    }
}

void event_stop(struct sim_event *event)
{
    if (event->state != EVENT_ACTIVE)
        return;
    bank_remove(&event->context->seat->bank, &event->need);
    lbr_remove(event->context->seat, event);
    event->state = EVENT_INACTIVE;
}

void group_stop(struct sim_event *leader)
{
    group_sync(leader);
    for (struct sim_event *event = leader; event; event = group_next(event))
        event_stop(event);
}

/* All of its enabled members, or none. */
static bool group_start(struct sim_event *leader, struct seat *seat)
{
    bool fits = true;

    group_sync(leader);
    for (struct sim_event *event = leader; event; event = group_next(event)) {
        if (event->state != EVENT_INACTIVE)
            continue;
        /* Every member chooses its offcore register, even in a group that does not fit. */
        if (!bank_add(&seat->bank, &event->need)) {
            fits = false;
            continue;
        }
        event->state = EVENT_ACTIVE;
        lbr_add(seat, event);
    }
    if (!fits)
        group_stop(leader);
    return fits;
}

bool group_is_here(const struct sim_event *leader)
{
    const struct seat *seat = leader->context ? leader->context->seat : NULL;

    return seat && (!leader->context->task || leader->cpu < 0 || leader->cpu == seat->cpu) &&
           (!leader->home || leader->home == seat->bank.unit ||
            leader->home->source->kind == SOURCE_IBS);
}

static struct context *seat_context(struct seat *seat, enum rank rank)
{
    if (rank == CPU_PINNED || rank == CPU_FLEXIBLE)
        return &seat->context;
    return seat->task ? &seat->task->context : NULL;
}

static void seat_stop_rank(struct seat *seat, enum rank rank)
{
    struct context *context = seat_context(seat, rank);

    if (!context)
        return;
    struct list *groups = rank < CPU_FLEXIBLE ? &context->pinned : &context->flexible;
    list_each(leader, groups, struct sim_event, link)
        if (leader->state == EVENT_ACTIVE)
            group_stop(leader);
    if (rank >= CPU_FLEXIBLE)
        context->must_rotate = false;
}

/* After one failure no hardware group is tried, even one whose hardware members are disabled. */
static void seat_start_rank(struct seat *seat, enum rank rank)
{
    struct context *context = seat_context(seat, rank);
    bool blocked = false;

    if (!context)
        return;
    struct list *groups = rank < CPU_FLEXIBLE ? &context->pinned : &context->flexible;
    list_each(leader, groups, struct sim_event, link) {
        if (leader->state != EVENT_INACTIVE || !group_is_here(leader) ||
            (!(blocked && leader->home) && group_start(leader, seat)))
            continue;
        blocked = true;
        if (rank < CPU_FLEXIBLE) {
            group_sync(leader);
            leader->state = EVENT_ERROR;
            seat->sim->stats.pin_failures++;
        } else {
            context->must_rotate = true;
            if (list_is_empty(&seat->rotating_link))
                list_append(&seat->sim->rotating, &seat->rotating_link);
        }
    }
}

static void seat_reschedule_from(struct seat *seat, enum rank first)
{
    for (enum rank rank = first; rank < RANKS; rank++)
        seat_stop_rank(seat, rank);
    for (enum rank rank = first; rank < RANKS; rank++)
        seat_start_rank(seat, rank);
}

void seat_reschedule(struct seat *seat)
{
    seat_reschedule_from(seat, CPU_PINNED);
}

void group_announce(struct sim_event *leader)
{
    if (leader->state < EVENT_INACTIVE || !group_is_here(leader))
        return;
    struct seat *seat = leader->context->seat;

    if (!leader->home)
        group_start(leader, seat);
    else if (leader->flags & PMU_PINNED)
        seat_reschedule_from(seat, leader->context->task ? TASK_PINNED : CPU_PINNED);
    else
        seat_reschedule_from(seat, leader->context->task ? TASK_FLEXIBLE : CPU_FLEXIBLE);
}

static void seat_vacate(struct seat *seat)
{
    struct sim_task *task = seat->task;
    const struct odometer now = task_odometer(task);

    lbr_switch_out(seat);
    seat_stop_rank(seat, TASK_PINNED);
    seat_stop_rank(seat, TASK_FLEXIBLE);
    seat->work += now.work - task->done.work;
    if (seat->bank.unit)
        task->work_by_type[seat->bank.unit->core_type] += now.work - task->done.work;
    task->done = now;
    task->context.seat = NULL;
    seat->task = NULL;
    sim_trace(seat->sim, 0);
}

void seat_switch(struct seat *seat, struct sim_task *task)
{
    bool pins_hardware = false;

    if (seat->task)
        seat_vacate(seat);
    if (!task)
        return;
    seat->task = task;
    task->context.seat = seat;
    task->arrived = seat->sim->now;
    list_each(leader, &task->context.pinned, struct sim_event, link)
        pins_hardware |= leader->home != NULL;
    if (pins_hardware) {
        seat_reschedule_from(seat, TASK_PINNED);
    } else {
        seat_start_rank(seat, TASK_PINNED);
        seat_start_rank(seat, TASK_FLEXIBLE);
    }
    lbr_switch_in(seat);
}

/* Sends the first running hardware group to the back, or if none runs the first of all. */
static void context_rotate(struct context *context)
{
    struct sim_event *chosen = NULL;

    list_each(leader, &context->flexible, struct sim_event, link) {
        if (leader->home && group_is_here(leader) && (!chosen || leader->state == EVENT_ACTIVE))
            chosen = leader;
        if (chosen && chosen->state == EVENT_ACTIVE)
            break;
    }
    if (chosen) {
        list_remove(&chosen->link);
        list_append(&context->flexible, &chosen->link);
    }
}

static void seat_rotate(struct seat *seat)
{
    const bool cpu = seat->context.must_rotate;
    const bool task = seat->task && seat->task->context.must_rotate;

    if (cpu)
        context_rotate(&seat->context);
    if (task)
        context_rotate(&seat->task->context);
    if (cpu || task)
        seat_reschedule_from(seat, cpu ? CPU_FLEXIBLE : TASK_FLEXIBLE);
    else
        list_remove(&seat->rotating_link);
}

void sim_rotate(struct sim *sim, int cpu)
{
    list_each_safe(seat, &sim->rotating, struct seat, rotating_link)
        if (seat->cpu == cpu)
            seat_rotate(seat);
}

void sim_advance(struct sim *sim, uint64_t nanoseconds)
{
    const uint64_t end = time_after(sim->now, nanoseconds);

    sim_trace(sim, nanoseconds);

    while (!list_is_empty(&sim->rotating) && end - sim->now >= ROTATION - sim->now % ROTATION) {
        samples_take(sim, ROTATION - sim->now % ROTATION);
        sim->now += ROTATION - sim->now % ROTATION;
        list_each_safe(seat, &sim->rotating, struct seat, rotating_link)
            seat_rotate(seat);
    }
    samples_take(sim, end - sim->now);
    sim->now = end;
}
