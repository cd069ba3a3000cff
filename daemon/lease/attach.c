/* SPDX-License-Identifier: MIT */
#include "daemon/lease/attach.h"

#include "daemon/base/open_error.h"
#include "daemon/counter/eventset_open.h"
#include "daemon/lease/open_error.h"
#include "daemon/lease/quota.h"
#include "daemon/lease/target.h"
#include "daemon/lease/trace.h"
#include "daemon/stream/sample_filter.h"
#include "daemon/stream/trace.h"

#define STEP_TAKES (2 * MILLISECOND)
#define LOOK_AGAIN_AFTER (300 * MICROSECOND)

enum {
    TRIES_MAX = 16,
};

static void lease_close_thread(const struct lease *lease, pid_t task)
{
    for (size_t e = 0; e < lease->n_entries; e++)
        if (lease->entries[e]->set.demand.on_task)
            eventset_close_on(&lease->entries[e]->set, task);
}

static int lease_open_thread(struct lease *lease, pid_t task)
{
    int error = lease->sample_filter ? sample_filter_add_tasks(lease->sample_filter, &task, 1) : 0;

    for (int tries = 1; !error; tries++) {
        /* Clocks are opened last, so that a child which inherits a clock has all the events too. */
        for (size_t e = 0; !error && e < lease->n_entries; e++)
            if (lease->entries[e]->set.demand.on_task)
                error = eventset_open_events(&lease->entries[e]->set, task);
        for (size_t e = 0; !error && e < lease->n_entries; e++)
            if (lease->entries[e]->set.demand.on_task)
                error = eventset_open_clocks(&lease->entries[e]->set, task);
        /* Retry if a fork between two opens made the group unreadable or the second open fail. */
        if ((error != -ECHILD && error != -EINVAL) || tries == TRIES_MAX)
            break;
        lease_close_thread(lease, task);
        error = 0;
    }
    return error;
}

/* A trace has one buffer for all threads, so it is opened on all of them in one step. */
static int lease_trace_threads(struct lease *lease, struct errmsg *errmsg)
{
    struct tasks *tasks = lease->backend->tasks;

    for (int tries = 0; tries < TRIES_MAX; tries++) {
        const pid_t *list;
        size_t n;
        int result = tasks->ops->list(tasks, lease->target, &list, &n);

        if (result)
            return errmsg_explain_open(result, errmsg);
        result = lease_open_trace(lease, list, n);
        if (result)
            return lease_explain_open(lease, result, errmsg);
        result = tasks->ops->check_new_tasks(tasks, lease->target, errmsg);
        if (result != NEW_THREAD)
            return result < 0 ? result : 0;
        lease_close_trace(lease);
    }
    return -ECHILD;
}

static int lease_attach_threads(struct lease *lease, struct errmsg *errmsg)
{
    struct tasks *tasks = lease->backend->tasks;
    struct pmu *pmu = lease->backend->pmu;
    const uint64_t end = pmu_now(pmu) + STEP_TAKES;

    /* A step ends only between threads, so that no thread stays half open. */
    for (unsigned steps = 0; steps < 2 || pmu_now(pmu) < end; steps++) {
        pid_t task;
        const int step = tasks->ops->attach(tasks, lease->target, &task, errmsg);
        int error = 0;

        if (step == -EACCES && !lease->n_threads)
            return lease_explain_open(lease, step, errmsg);
        if (step <= ATTACH_DONE)
            return step == -EMFILE ? lease_explain_open(lease, step, errmsg) : step;
        if (step == ATTACH_WAIT) {
            lease->attach_at = pmu_now(pmu) + LOOK_AGAIN_AFTER;
            return -EINPROGRESS;
        }
        if (step == ATTACH_CLOSE) {
            lease_close_thread(lease, task);
            continue;
        }
        if ((error = lease_charge_target(lease, ++lease->n_threads, errmsg)))
            return error;
        if ((error = lease_open_thread(lease, task)))
            return error == -ECHILD ? error : lease_explain_open(lease, error, errmsg);
    }
    lease->attach_at = pmu_now(pmu);
    return -EINPROGRESS;
}

int lease_reopen_trace(struct lease *lease, struct errmsg *errmsg)
{
    lease->request.flags &= ~(uint32_t)PMUC_ON_EXEC;

    const int error = lease->target ? lease_trace_threads(lease, errmsg)
                                    : lease_open_trace(lease, &(pid_t){-1}, 1);
    if (error)
        return lease->target && error != -ECHILD ? error : lease_explain_open(lease, error, errmsg);
    lease_set_tracing(lease, lease->counting);
    trace_note_loss(lease->trace);
    gaps_add(&lease->gaps, lease->counting, PMUC_GAP_RESTART);
    return 0;
}

int lease_continue_attach(struct lease *lease, struct errmsg *errmsg)
{
    int error = lease_attach_threads(lease, errmsg);

    if (!error && lease_traces(lease))
        error = lease_trace_threads(lease, errmsg);
    return error != -ECHILD ? error
                            : errmsg_set(errmsg, -EAGAIN,
                                         "the target starts tasks faster than they can be attached "
                                         "to; try again, or count it from its start");
}

static int lease_first_attach(struct lease *lease, struct errmsg *errmsg)
{
    struct tasks *tasks = lease->backend->tasks;

    lease->n_threads = 0;

    const int error = tasks->ops->follow(tasks, lease->target, errmsg);
    if (error)
        return error == -EACCES || error == -EMFILE ? lease_explain_open(lease, error, errmsg)
                                                    : error;
    return lease_continue_attach(lease, errmsg);
}

/* Opens new events on a target that is one thread and is still followed. A hold opens nothing. */
static int lease_reattach(struct lease *lease, struct errmsg *errmsg)
{
    const int error = lease_open_thread(lease, lease->target->task);

    return error == -ECHILD ? target_explain_stale(true, errmsg)
           : error          ? lease_explain_open(lease, error, errmsg)
                            : 0;
}

int lease_start_attach(struct lease *lease, struct errmsg *errmsg)
{
    const int error = (lease->predecessor ? lease_reattach : lease_first_attach)(lease, errmsg);

    /* From now on, enabling or disabling the events acts on the threads attached so far. */
    for (size_t e = 0; (!error || error == -EINPROGRESS) && e < lease->n_entries; e++)
        lease->entries[e]->set.is_open = lease->entries[e]->set.n_cpus > 0;
    return error;
}

int lease_begin_reopen(const struct lease *lease, struct errmsg *errmsg)
{
    struct tasks *tasks = lease->backend->tasks;
    const struct target_spec needs = {.may_nest = lease_may_use_pool(lease),
                                      .live_tasks = lease_needs_live_tasks(lease)};

    return lease->target && lease->request.mode != PMUC_HOLD
               ? tasks->ops->begin_reopen(tasks, lease->target, &needs, errmsg)
               : 0;
}

int lease_end_reopen(struct lease *lease, struct errmsg *errmsg)
{
    struct tasks *tasks = lease->backend->tasks;
    const int step = lease->target && lease->request.mode != PMUC_HOLD
                         ? tasks->ops->end_reopen(tasks, lease->target, errmsg)
                         : ATTACH_DONE;

    lease->attach_at = pmu_now(lease->backend->pmu) + LOOK_AGAIN_AFTER;
    return step == ATTACH_WAIT ? -EINPROGRESS : step;
}
