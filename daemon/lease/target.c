/* SPDX-License-Identifier: MIT */
#include "daemon/lease/target.h"

#include <unistd.h>

#include "daemon/events/trace_device.h"
#include "daemon/lease/request.h"

enum {
    AT_NO_LEVEL = -2,
    AT_ANY_LEVEL = INT32_MAX,
};

static int lease_find_cpus(struct lease *lease, struct cpuset *cpus, struct errmsg *errmsg)
{
    const char *list = lease->request.cpus;
    const bool has_task = request_has_task(&lease->request);
    struct cpuset_text text, usable;

    *cpus = lease->backend->usable_cpus;
    if (*list && (cpuset_parse(cpus, list) < 0 || cpuset_is_empty(cpus)))
        return errmsg_set(errmsg, -EINVAL, "'%.100s' is not a list of CPUs such as 0,4-7", list);

    struct cpuset bad = *cpus;
    cpuset_subtract(&bad, &lease->backend->usable_cpus);
    if (cpuset_overlaps(&bad, &lease->context->settings->excluded_cpus))
        return errmsg_set(
            errmsg, -EACCES,
            "the broker is configured never to touch some of CPUs %.200s; choose from "
            "%.200s",
            cpuset_format(&bad, &text), cpuset_format(&lease->backend->usable_cpus, &usable));
    if (!cpuset_is_empty(&bad) || cpuset_is_empty(cpus))
        return errmsg_set(
            errmsg, -EINVAL, "CPU %.200s is offline or does not exist; choose from %.200s",
            cpuset_format(&bad, &text), cpuset_format(&lease->backend->usable_cpus, &usable));

    /* An inherited event can have a ring only if it is bound to a CPU. */
    lease->by_cpu = has_task && (*list || request_samples(&lease->request) || lease_traces(lease) ||
                                 (lease->request.flags & PMUC_PER_CPU) ||
                                 !cpuset_is_empty(&lease->context->settings->excluded_cpus));
    if (has_task && !lease->by_cpu)
        *cpus = lease->backend->pmu->possible_cpus;
    return 0;
}

/* A refused request keeps its CPUs too, for the history. */
int lease_choose_cpus(struct lease *lease, struct errmsg *errmsg)
{
    struct cpuset cpus;
    const int error = lease_find_cpus(lease, &cpus, errmsg);

    return lease_set_cpus(lease, &cpus) < 0 ? errmsg_no_memory(errmsg) : error;
}

struct cpuset lease_missing_among(const struct lease *lease, struct cpuset cpus)
{
    if (*lease->request.cpus)
        return (struct cpuset){0};
    cpuset_subtract(&cpus, &lease->context->settings->excluded_cpus);
    cpuset_subtract(&cpus, lease->cpus);
    return cpus;
}

bool lease_lacks_a_cpu(const struct lease *lease)
{
    const struct cpuset missing = lease_missing_among(lease, lease->backend->usable_cpus);

    return !cpuset_is_empty(&missing);
}

/*
 * Debug registers, and the event that resets the branch recorder, are reopened on the live tasks at
 * each time slice, at the end of a preemption, and at a change of cpuset.
 */
bool lease_needs_live_tasks(const struct lease *lease)
{
    return lease->request.mode != PMUC_HOLD &&
           (lease_uses_debug_registers(lease) || lease->request.branch_filter);
}

bool lease_ends_with_target(const struct lease *lease)
{
    const struct pmuc_request *request = &lease->request;

    return request->scope == PMUC_PROCESS && !request->pid && request->lifetime == PMUC_OWNER;
}

bool lease_may_use_pool(const struct lease *lease)
{
    for (size_t e = 0; e < lease->events.n_events; e++)
        if (pools_find(lease->pools, lease->events.events[e].parts))
            return true;
    return lease->request.mode == PMUC_HOLD;
}

int lease_find_target(struct lease *lease, int pidfd, struct errmsg *errmsg)
{
    const struct pmuc_request *request = &lease->request;
    const struct identity *owner = &lease->owner;
    struct tasks *tasks = lease->backend->tasks;
    const bool is_thread = request->scope == PMUC_THREAD;

    if (request->pid && pidfd < 0 && !owner->shares_pids)
        return errmsg_set(
            errmsg, -EINVAL,
            "a client in another pid namespace must send a pidfd of its target; allow "
            "it the pidfd_open system call");
    const struct target_spec spec = {
        .pidfd = request->pid ? pidfd : -1,
        .pid = request->pid ? request->pid : owner->pid,
        .task = is_thread ? request->pid : 0,
        .viewer = owner->pid,
        .inherit = is_thread ? request->flags & PMUC_INHERIT : !(request->flags & PMUC_NO_INHERIT),
        .on_exec = request->flags & PMUC_ON_EXEC,
        .is_blocked = is_thread && request->flags & PMUC_BLOCKED,
        .watch_end = !lease_ends_with_target(lease),
        .is_owner = lease_ends_with_target(lease),
        .may_nest = lease_may_use_pool(lease),
        .live_tasks = lease_needs_live_tasks(lease),
        .checked = !(owner->rights & RIGHT_ANY_TASK) || lease_reads_own_tasks_only(lease),
        .uid = owner->uid,
        .gid = owner->gid,
        .capabilities = owner->capabilities,
        .user_ns = owner->user_ns,
    };
    const int error = tasks->ops->open(tasks, &spec, &lease->target, errmsg);

    if (!error)
        lease->target->context = lease;
    return error;
}

struct target_spec lease_ptrace_spec(const struct lease *lease)
{
    const struct identity *owner = &lease->owner;

    return (struct target_spec){
        .pidfd = -1,
        .checked = true,
        .uid = owner->uid,
        .gid = owner->gid,
        .capabilities = owner->capabilities,
        .user_ns = owner->user_ns,
    };
}

int lease_check_process(const struct lease *lease, pid_t pid, struct errmsg *errmsg)
{
    struct tasks *tasks = lease->backend->tasks;
    struct target_spec spec = lease_ptrace_spec(lease);
    struct target *target;

    spec.pid = pid;
    const int error = tasks->ops->open(tasks, &spec, &target, errmsg);

    if (!error)
        tasks->ops->close(tasks, target);
    return error;
}

int lease_recheck_target(const struct lease *lease, struct errmsg *errmsg)
{
    return lease_check_process(lease, lease->target->pid, errmsg);
}

/* Returns the highest perf_event_paranoid at which the driver lets any task open the event. */
static int part_paranoid_limit(const struct event_part *part)
{
    if (encoding_watches_kernel(&part->encoding))
        return AT_NO_LEVEL;
    if (part_counts_any_thread(part))
        return 0;
    if (part->source && part->source->kind == SOURCE_TRACE &&
        trace_source_checks_opener(part->source, part->encoding))
        return 1;
    return AT_ANY_LEVEL;
}

/*
 * A fork runs the driver's event_init again for each inherited event, with the rights of the task
 * that forks, and an error there fails the fork. Even a privileged target can drop its rights
 * later. An event is therefore inherited only if the kernel would let any task open it.
 */
int lease_check_inheritance(const struct lease *lease, struct errmsg *errmsg)
{
    struct pmu *pmu = lease->backend->pmu;

    if (!lease->target || !lease->target->inherit || lease->request.mode == PMUC_HOLD)
        return 0;
    for (size_t e = 0; e < lease->events.n_events; e++) {
        const struct event *event = &lease->events.events[e];
        const int limit = part_paranoid_limit(event->parts);

        if (limit == AT_ANY_LEVEL || (limit != AT_NO_LEVEL && pmu->ops->paranoid(pmu) <= limit))
            continue;
        errmsg_write(
            errmsg,
            "%.200s cannot be inherited: the kernel checks the target's own privilege for it "
            "at each fork, and would fail the fork; count without inheritance "
            "(--no-inherit), or on whole CPUs",
            event->name);
        if (limit != AT_NO_LEVEL)
            errmsg_append(errmsg, ", or set kernel.perf_event_paranoid to %d", limit);
        return -EOPNOTSUPP;
    }
    return 0;
}
