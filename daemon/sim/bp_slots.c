/* SPDX-License-Identifier: MIT */
#include "daemon/sim/bp_slots.h"

#include <errno.h>

static unsigned task_slots(const struct sim_task *task, enum slot_type type, int cpu)
{
    unsigned n = 0;

    list_each(event, &task->breakpoints, struct sim_event, slot_link)
        n += event->constraint.slot_type == type && (event->cpu < 0 || event->cpu == cpu);
    return n;
}

/* Returns the most registers that other events could be using at a time when `event` runs. */
static unsigned most_slots_in_use(const struct sim *sim, const struct sim_event *event)
{
    const enum slot_type type = event->constraint.slot_type;
    const struct sim_task *task = event->context->task;
    const int last = event->cpu < 0 ? sim->machine.n_cpus - 1 : event->cpu;
    unsigned most = 0;

    if (!task) {
        list_each(other, &sim->breakpoint_tasks, struct sim_task, breakpoint_tasks_link) {
            const unsigned n = task_slots(other, type, event->cpu);

            most = n > most ? n : most;
        }
        return most + sim->scheds[event->cpu].debug_slots[type];
    }
    for (int cpu = event->cpu < 0 ? 0 : event->cpu; cpu <= last; cpu++) {
        const unsigned n = sim->scheds[cpu].debug_slots[type] + task_slots(task, type, cpu);

        most = n > most ? n : most;
    }
    return most;
}

int bp_slot_reserve(struct sim *sim, struct sim_event *event)
{
    struct sim_task *task = event->context->task;
    const enum slot_type type = event->constraint.slot_type;

    if (!event->constraint.is_breakpoint)
        return 0;
    if (most_slots_in_use(sim, event) + sim->lost_debug_registers >=
        (type == SLOT_INSTRUCTION ? sim->machine.breakpoints : sim->machine.watchpoints))
        return -ENOSPC;
    event->has_slot = true;
    if (!task) {
        sim->scheds[event->cpu].debug_slots[type]++;
        return 0;
    }
    if (list_is_empty(&task->breakpoints))
        list_append(&sim->breakpoint_tasks, &task->breakpoint_tasks_link);
    list_append(&task->breakpoints, &event->slot_link);
    return 0;
}

void bp_slot_release(struct sim *sim, struct sim_event *event)
{
    struct list *next = event->slot_link.next;

    if (!event->has_slot)
        return;
    if (list_is_empty(&event->slot_link)) {
        sim->scheds[event->cpu].debug_slots[event->constraint.slot_type]--;
        return;
    }
    /* The event has no context if its task has exited, so find the task through the list's head. */
    list_remove(&event->slot_link);
    if (list_is_empty(next))
        list_remove(&CONTAINER_OF(next, struct sim_task, breakpoints)->breakpoint_tasks_link);
}
