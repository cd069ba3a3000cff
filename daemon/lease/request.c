/* SPDX-License-Identifier: MIT */
/* Checking a request, whole, before anything is done about it. */
#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/events/trace_device.h"
#include "daemon/events/unknown.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/inheritance.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/policy.h"
#include "daemon/lease/recorder.h"
#include "daemon/lease/refresh.h"
#include "daemon/lease/sampling.h"
#include "daemon/lease/tracing.h"
#include "daemon/lease/ward.h"
#include "daemon/pmu/cgroups.h"
#include "proto/request.h"

enum {
    LABEL_MAX = 256,
    EVENTS_TEXT_MAX = 32768,
    KNOWN_FLAGS = PMUC_STOPPED | PMUC_ON_EXEC | PMUC_NO_INHERIT | PMUC_INHERIT | PMUC_PER_CPU |
                  PMUC_PREEMPTIBLE | PMUC_WAIT,
};

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

static bool request_has_task(const struct pmuc_request *request)
{
    return request->scope == PMUC_PROCESS || request->scope == PMUC_THREAD;
}

static const char *request_find_flaw(const struct pmuc_request *request, bool is_brokers)
{
    const bool has_task = request_has_task(request);
    const bool has_events = *or_empty(request->events);

    if ((unsigned)request->mode > PMUC_HOLD || (unsigned)request->scope > PMUC_CGROUP ||
        (unsigned)request->lifetime > (is_brokers ? PMUC_STANDING : PMUC_FAMILY) ||
        (request->flags & ~(uint32_t)KNOWN_FLAGS))
        return "it has a mode, scope, lifetime or flag that this broker does not know";
    if (request->mode == PMUC_HOLD && has_events &&
        (request->hold_counters || *or_empty(request->hold_pmu)))
        return "a hold takes either events, or a PMU and a number of counters";
    if (request->mode == PMUC_HOLD && !has_events && !request->hold_counters &&
        !trace_device_find(or_empty(request->hold_pmu)))
        return "a hold needs a number of counters, or events";
    if (request->mode != PMUC_HOLD && !has_events)
        return "it names no event";
    if (request->mode != PMUC_HOLD && (request->hold_counters || *or_empty(request->hold_pmu)))
        return "only a hold takes a PMU and a number of counters";
    if (request->mode != PMUC_FLEXIBLE && (request->weight || request->min_share))
        return "only a flexible lease has a weight or a minimum share";
    if (request->mode != PMUC_PINNED && (request->flags & PMUC_PREEMPTIBLE))
        return "only a pinned lease can be preemptible";
    if (request->scope == PMUC_SYSTEM && request->lifetime == PMUC_FAMILY &&
        request->mode != PMUC_HOLD && !request->time_limit_ns)
        return "the system scope has no family to end with; give it a time limit";
    if (request->weight > REQUEST_WEIGHT_MAX)
        return "a weight goes from 1 to 10000";
    if (request->min_share > REQUEST_MIN_SHARE_MAX)
        return "a minimum share goes from 0 to 100 percent";
    if (request->pid < 0 || (!has_task && request->pid))
        return has_task                        ? "a pid cannot be negative"
               : request->scope == PMUC_SYSTEM ? "the system scope takes no pid"
                                               : "the cgroup scope takes no pid";
    if (request->scope == PMUC_THREAD && !request->pid)
        return "the thread scope needs a thread id";
    if (!has_task && (request->flags & (PMUC_ON_EXEC | PMUC_INHERIT | PMUC_NO_INHERIT)))
        return request->scope == PMUC_SYSTEM
                   ? "the system scope has no exec and no children"
                   : "the cgroup scope has no exec, and always takes in children";
    if (*or_empty(request->cgroup_pattern) &&
        (request->scope != PMUC_CGROUP || request->mode == PMUC_HOLD))
        return "a cgroup pattern needs the cgroup scope, and events to count";
    if (strlen(or_empty(request->cgroup_pattern)) > PATTERN_TEXT_MAX)
        return "its cgroup pattern is longer than 16384 bytes";
    if ((request->flags & PMUC_INHERIT) && (request->flags & PMUC_NO_INHERIT))
        return "it asks both to inherit and not to";
    if (strlen(or_empty(request->label)) > LABEL_MAX)
        return "its label is longer than 256 bytes";
    if (strlen(or_empty(request->cpus)) >= sizeof(struct cpuset_text) ||
        strlen(or_empty(request->hold_pmu)) > LABEL_MAX)
        return "its CPU list or its PMU's name is too long";
    if (strlen(or_empty(request->events)) > EVENTS_TEXT_MAX)
        return "its event list is longer than 32768 bytes";
    const char *flaw = request_find_refresh_flaw(request);
    return flaw ? flaw : request_find_sampling_flaw(request);
}

static int lease_choose_cpus(struct lease *lease, const char *list, struct errmsg *errmsg)
{
    const struct broker *broker = lease->broker;
    const bool has_task = request_has_task(&lease->request);
    struct cpuset_text text, usable;

    lease->cpus = broker->usable_cpus;
    if (*list && (cpuset_parse(&lease->cpus, list) < 0 || cpuset_is_empty(&lease->cpus)))
        return errmsg_set(errmsg, -EINVAL, "'%.100s' is not a list of CPUs such as 0,4-7", list);

    struct cpuset bad = lease->cpus;
    cpuset_subtract(&bad, &broker->usable_cpus);
    if (cpuset_overlaps(&bad, &broker->settings->excluded_cpus))
        return errmsg_set(
            errmsg, -EACCES,
            "the broker is configured never to touch some of CPUs %.200s; choose from "
            "%.200s",
            cpuset_format(&bad, &text), cpuset_format(&broker->usable_cpus, &usable));
    if (!cpuset_is_empty(&bad) || cpuset_is_empty(&lease->cpus))
        return errmsg_set(errmsg, -EINVAL,
                          "CPU %.200s is offline or does not exist; choose from %.200s",
                          cpuset_format(&bad, &text), cpuset_format(&broker->usable_cpus, &usable));

    /* An inherited event can have a ring only if it is bound to a CPU. */
    lease->by_cpu = has_task && (*list || request_samples(&lease->request) || lease_traces(lease) ||
                                 (lease->request.flags & PMUC_PER_CPU) ||
                                 !cpuset_is_empty(&broker->settings->excluded_cpus));
    if (has_task && !lease->by_cpu)
        lease->cpus = broker->pmu->possible_cpus;
    return 0;
}

/* Debug registers and the recorder's wipers are opened at each turn, on the tasks then alive. */
bool lease_needs_live_tasks(const struct lease *lease)
{
    return (lease->request.mode == PMUC_FLEXIBLE || (lease->request.flags & PMUC_PREEMPTIBLE)) &&
           (lease_uses_debug_registers(lease) || lease->request.branch_filter);
}

bool lease_ends_with_target(const struct lease *lease)
{
    const struct pmuc_request *request = &lease->request;

    return request->scope == PMUC_PROCESS && !request->pid && request->lifetime == PMUC_OWNER;
}

static bool lease_may_use_pool(const struct lease *lease)
{
    for (size_t e = 0; e < lease->events.n_events; e++)
        if (broker_pool_for(lease->broker, lease->events.events[e].parts))
            return true;
    return lease->request.mode == PMUC_HOLD;
}

static int lease_find_target(struct lease *lease, int pidfd, struct errmsg *errmsg)
{
    const struct pmuc_request *request = &lease->request;
    const struct identity *owner = &lease->owner;
    struct tasks *tasks = lease->broker->tasks;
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
        .watch_end = !lease_ends_with_target(lease),
        .is_owner = lease_ends_with_target(lease),
        .may_nest = lease_may_use_pool(lease),
        .live_tasks = lease_needs_live_tasks(lease),
        .checked = !(owner->rights & RIGHT_ANY_TASK),
        .uid = owner->uid,
        .gid = owner->gid,
        .capabilities = owner->capabilities,
        .users = owner->users,
    };
    const int error = tasks->ops->open(tasks, &spec, &lease->target, errmsg);

    if (!error)
        lease->target->context = lease;
    return error;
}

struct target_spec lease_tracer(const struct lease *lease)
{
    const struct identity *owner = &lease->owner;

    return (struct target_spec){
        .pidfd = -1,
        .checked = true,
        .uid = owner->uid,
        .gid = owner->gid,
        .capabilities = owner->capabilities,
        .users = owner->users,
    };
}

int lease_recheck_target(const struct lease *lease, struct errmsg *errmsg)
{
    struct tasks *tasks = lease->broker->tasks;
    struct target_spec spec = lease_tracer(lease);
    struct target *target;

    spec.pid = lease->target->pid;
    const int error = tasks->ops->open(tasks, &spec, &target, errmsg);

    if (!error)
        tasks->ops->close(tasks, target);
    return error;
}

bool request_awaits_pmu(const struct pmuc_request *request, const struct catalog *catalog,
                        struct errmsg *errmsg)
{
    static const char *const pools[] = {"", "core", "breakpoint_exec", RECORDER_NAME};
    AUTO(event_list_clear) struct event_list list = {0};

    if (*request->events)
        return event_list_parse(&list, request->events, catalog, errmsg) < 0 && list.awaits_pmu;
    for (size_t p = 0; p < COUNT_OF(pools); p++)
        if (strcmp(request->hold_pmu, pools[p]) == 0)
            return false;
    unknown_explain_pmu(request->hold_pmu, catalog, errmsg);
    return !catalog_find(catalog, request->hold_pmu);
}

int lease_describe(struct lease *lease, const struct pmuc_request *request, int fd,
                   struct errmsg *errmsg)
{
    const char *flaw = request_find_flaw(request, lease->client == &lease->broker->keeper);
    struct pmuc_request *own = &lease->request;

    if (flaw)
        return errmsg_set(errmsg, -EINVAL, "bad request: %s", flaw);
    *own = *request;
    own->cpus = strdup(or_empty(request->cpus));
    own->events = strdup(or_empty(request->events));
    own->label = strdup(or_empty(request->label));
    own->hold_pmu = strdup(or_empty(request->hold_pmu));
    own->cgroup = NULL;
    own->cgroup_pattern = strdup(or_empty(request->cgroup_pattern));
    if (!own->cpus || !own->events || !own->label || !own->hold_pmu || !own->cgroup_pattern)
        return errmsg_no_memory(errmsg);
    if (own->mode == PMUC_FLEXIBLE && !own->weight)
        own->weight = 1;

    int error = policy_check_request(&lease->owner, own, errmsg);
    if (!error && own->time_limit_ns > lease_time_limit(lease))
        error = errmsg_set(
            errmsg, -EDQUOT, "over quota: uid %u may have a lease for %.3f s (%s); ask for less",
            lease->owner.uid, (double)lease_time_limit(lease) / 1e9, limit_key(LIMIT_LEASE_TIME));
    if (!error)
        error = lease_set_charge(lease, LIMIT_LEASES, 1, errmsg);
    lease->awaits_pmu = !error && own->lifetime == PMUC_STANDING &&
                        request_awaits_pmu(own, lease->broker->catalog, errmsg);
    if (lease->awaits_pmu)
        return 0;
    if (!error && *own->events)
        error = event_list_parse(&lease->events, own->events, lease->broker->catalog, errmsg);
    if (!error && !ARRAY_NEW(lease->notes, lease->events.n_events))
        error = errmsg_no_memory(errmsg);
    if (!error)
        error = lease_describe_trace(lease, errmsg);
    if (!error)
        error = policy_check_events(lease, errmsg);
    if (!error)
        error = lease_describe_sampling(lease, errmsg);
    if (!error)
        error = lease_choose_cpus(lease, own->cpus, errmsg);
    if (!error)
        error = lease_check_trace(lease, errmsg);
    if (!error && (request_has_task(own) || lease_traces(lease)))
        error = lease_charge_target(lease, 0, errmsg);
    if (!error && request_has_task(own))
        error = lease_find_target(lease, fd, errmsg);
    if (!error)
        error = lease_check_inheritance(lease, errmsg);
    if (!error && own->scope == PMUC_CGROUP)
        error = lease_open_cgroup_set(lease, fd, errmsg);
    return error;
}
