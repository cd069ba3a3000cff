/* SPDX-License-Identifier: MIT */
/* The debug registers, which are booked when an event is opened and never multiplexed. */
#include <errno.h>

#include "daemon/sim/state.h"

static unsigned task_slots(const struct sim_task *task, enum debug_bank bank, int cpu)
{
    unsigned n = 0;

    list_each(event, &task->breakpoints, struct sim_event, slot_link)
        n += event->need.debug_bank == bank && (event->cpu < 0 || event->cpu == cpu);
    return n;
}

/* How many registers could be in use at one instant together with this event. */
static unsigned slot_rivals(const struct sim *sim, const struct sim_event *event)
{
    const enum debug_bank bank = event->need.debug_bank;
    const struct sim_task *task = event->context->task;
    const int last = event->cpu < 0 ? sim->machine.n_cpus - 1 : event->cpu;
    unsigned most = 0;

    if (!task) {
        list_each(other, &sim->debugged, struct sim_task, debugged_link) {
            const unsigned n = task_slots(other, bank, event->cpu);

            most = n > most ? n : most;
        }
        return most + sim->seats[event->cpu].debug_slots[bank];
    }
    for (int cpu = event->cpu < 0 ? 0 : event->cpu; cpu <= last; cpu++) {
        const unsigned n = sim->seats[cpu].debug_slots[bank] + task_slots(task, bank, cpu);

        most = n > most ? n : most;
    }
    return most;
}

int slot_take(struct sim *sim, struct sim_event *event)
{
    struct sim_task *task = event->context->task;
    const enum debug_bank bank = event->need.debug_bank;

    if (!event->need.is_breakpoint)
        return 0;
    if (slot_rivals(sim, event) + sim->lost_debug_registers >=
        (bank == DEBUG_EXECUTE ? sim->machine.breakpoints : sim->machine.watchpoints))
        return -ENOSPC;
    event->has_slot = true;
    if (!task) {
        sim->seats[event->cpu].debug_slots[bank]++;
        return 0;
    }
    if (list_is_empty(&task->breakpoints))
        list_append(&sim->debugged, &task->debugged_link);
    list_append(&task->breakpoints, &event->slot_link);
    return 0;
}

void slot_release(struct sim *sim, struct sim_event *event)
{
    struct list *next = event->slot_link.next;

    if (!event->has_slot)
        return;
    if (list_is_empty(&event->slot_link)) {
        sim->seats[event->cpu].debug_slots[event->need.debug_bank]--;
        return;
    }
    /* The task may have exited, which frees nothing; it is found through its list's head. */
    list_remove(&event->slot_link);
    if (list_is_empty(next))
        list_remove(&CONTAINER_OF(next, struct sim_task, breakpoints)->debugged_link);
}
