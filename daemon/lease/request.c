/* SPDX-License-Identifier: MIT */
#include "daemon/lease/request.h"

#include "daemon/base/cleanup.h"
#include "daemon/base/text.h"
#include "daemon/base/time.h"
#include "daemon/events/trace_device.h"
#include "daemon/events/unknown.h"
#include "daemon/policy/check.h"
#include "daemon/pool/branch_recorder.h"
#include "proto/request.h"

enum {
    LABEL_MAX = 256,

    KNOWN_FLAGS = PMUC_STOPPED | PMUC_ON_EXEC | PMUC_NO_INHERIT | PMUC_INHERIT | PMUC_PER_CPU |
                  PMUC_PREEMPTIBLE | PMUC_WAIT | PMUC_EVERY_EVENT | PMUC_OCCUPIED | PMUC_BLOCKED |
                  PMUC_OWN_TASKS,
    KNOWN_FIELDS = PMUC_SAMPLE_CALLCHAIN | PMUC_SAMPLE_ADDRESS | PMUC_SAMPLE_USER_STACK |
                   PMUC_SAMPLE_RAW | PMUC_SAMPLE_CGROUP | PMUC_SAMPLE_WEIGHT |
                   PMUC_SAMPLE_DATA_SOURCE | PMUC_SAMPLE_SWITCHES | PMUC_SAMPLE_BUILD_IDS |
                   PMUC_SAMPLE_EVERY_HIT,
    BRANCH_LEVELS = PMUC_BRANCH_USER | PMUC_BRANCH_KERNEL,
    BRANCH_KINDS = PMUC_BRANCH_ANY | PMUC_BRANCH_ANY_CALL | PMUC_BRANCH_ANY_RETURN |
                   PMUC_BRANCH_INDIRECT_CALL | PMUC_BRANCH_CONDITIONAL | PMUC_BRANCH_CALL_STACK |
                   PMUC_BRANCH_INDIRECT_JUMP | PMUC_BRANCH_CALL,
};

/* Most texts of a request are empty, and its copy shares this one for them. */
static const char empty_text[] = "";

static const char *text_copy(const char *text)
{
    return text && *text ? strdup(text) : empty_text;
}

static void text_free(const char *text)
{
    if (text != empty_text)
        free((char *)text);
}

bool request_has_task(const struct pmuc_request *request)
{
    return request->scope == PMUC_PROCESS || request->scope == PMUC_THREAD;
}

static const char *request_find_refresh_flaw(const struct pmuc_request *request)
{
    if (!request->refresh_ns)
        return NULL;
    if (request->refresh_ns < MILLISECOND)
        return "a page is refreshed at most once a millisecond";
    if (request->mode == PMUC_HOLD || (request->cgroup_pattern && *request->cgroup_pattern))
        return "a hold or a cgroup pattern has no fixed rows to put in a page";
    return NULL;
}

static const char *request_find_sampling_flaw(const struct pmuc_request *request)
{
    if (request->buffer_size &&
        (request->buffer_size < REQUEST_BUFFER_MIN || request->buffer_size > REQUEST_BUFFER_MAX))
        return "a buffer goes from 64 KiB to 1 GiB";
    if (request->ring_size &&
        (request->ring_size < REQUEST_RING_MIN || request->ring_size > REQUEST_RING_MAX ||
         (request->ring_size & (request->ring_size - 1))))
        return "a ring buffer's size is a power of two from 16 KiB to 1 GiB";
    if (request->stack_size > PMUC_STACK_SIZE_MAX || request->stack_size % 8)
        return "a user stack's size is a multiple of 8, up to 65528 bytes";
    if (!request_samples(request) && !request->sample_fields && !request->branch_filter)
        return NULL;
    if (!request_samples(request) &&
        (request->sample_fields || request->mode != PMUC_HOLD || !*or_empty(request->events)))
        return "sample fields and branches need a sample period or frequency";
    if (request->sample_period && request->sample_frequency)
        return "it has both a sample period and a frequency";
    if (request->sample_period > INT64_MAX)
        return "a sample period must be below 2^63";
    if (request->mode == PMUC_HOLD && request_samples(request))
        return "a hold takes no samples";
    if (request->cgroup_pattern && *request->cgroup_pattern)
        return "a cgroup pattern cannot be sampled; sample the cgroup above them";
    if ((request->sample_fields & ~(uint32_t)KNOWN_FIELDS) ||
        (request->branch_filter & ~(uint32_t)(BRANCH_LEVELS | BRANCH_KINDS)))
        return "it has a sample field or a branch filter that this broker does not allow";
    if (request->branch_filter && !(request->branch_filter & BRANCH_KINDS))
        return "a branch filter needs a kind of branch, such as PMUC_BRANCH_ANY";
    if ((request->branch_filter & PMUC_BRANCH_CALL_STACK) &&
        (request->scope > PMUC_THREAD || (request->flags & PMUC_PREEMPTIBLE)))
        return "a call stack belongs to a task and cannot be interrupted, so it needs the process "
               "or thread scope, and no preemption";
    return NULL;
}

static const char *request_find_flaw(const struct pmuc_request *request,
                                     enum pmuc_lifetime last_lifetime)
{
    const bool has_task = request_has_task(request);
    const bool has_events = *or_empty(request->events);

    if ((unsigned)request->mode > PMUC_HOLD || (unsigned)request->scope > PMUC_CGROUP ||
        (unsigned)request->lifetime > last_lifetime || (request->flags & ~(uint32_t)KNOWN_FLAGS))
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
    if (request->scope != PMUC_THREAD && (request->flags & PMUC_BLOCKED))
        return "only a lease on a thread can have PMUC_BLOCKED";
    if (request->mode != PMUC_HOLD && (request->flags & PMUC_OCCUPIED))
        return "only a hold can be occupied";
    if ((request->flags & PMUC_OWN_TASKS) &&
        (request->scope != PMUC_CGROUP || request->mode == PMUC_HOLD || request_samples(request)))
        return "only a lease that counts cgroups can have PMUC_OWN_TASKS";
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
    if (strlen(or_empty(request->events)) > REQUEST_EVENTS_TEXT_MAX)
        return "its event list is longer than 32768 bytes";
    if (strlen(or_empty(request->filters)) > REQUEST_FILTERS_TEXT_MAX)
        return "its filters are longer than 32768 bytes";
    if (request->mode == PMUC_HOLD && *or_empty(request->filters))
        return "a hold counts nothing, so it takes no filters";
    const char *flaw = request_find_refresh_flaw(request);
    return flaw ? flaw : request_find_sampling_flaw(request);
}

bool request_is_valid(const struct pmuc_request *request)
{
    return !request_find_flaw(request, PMUC_DETACHED);
}

int request_copy(struct pmuc_request *copy, const struct pmuc_request *request, bool is_standing,
                 struct errmsg *errmsg)
{
    const char *flaw = request_find_flaw(request, is_standing ? PMUC_STANDING : PMUC_FAMILY);

    if (flaw)
        return errmsg_set(errmsg, -EINVAL, "bad request: %s", flaw);
    *copy = *request;
    copy->cpus = text_copy(request->cpus);
    copy->events = text_copy(request->events);
    copy->label = text_copy(request->label);
    copy->hold_pmu = text_copy(request->hold_pmu);
    copy->cgroup = NULL;
    copy->cgroup_pattern = text_copy(request->cgroup_pattern);
    copy->filters = text_copy(request->filters);
    if (!copy->filters || !copy->cpus || !copy->events || !copy->label || !copy->hold_pmu ||
        !copy->cgroup_pattern)
        return errmsg_no_memory(errmsg);
    if (copy->mode == PMUC_FLEXIBLE && !copy->weight)
        copy->weight = 1;
    return 0;
}

void request_clear(struct pmuc_request *request)
{
    text_free(request->cpus);
    text_free(request->events);
    text_free(request->label);
    text_free(request->filters);
    text_free(request->hold_pmu);
    text_free(request->cgroup_pattern);
}

bool request_awaits_pmu(const struct pmuc_request *request, const struct catalog *catalog,
                        struct errmsg *errmsg)
{
    static const char *const pools[] = {"", "core", "breakpoint_exec", RECORDER_NAME};
    AUTO(event_list_clear) struct event_list list = {0};

    if (*request->events)
        return event_list_parse(&list, request->events, catalog, errmsg) == -EINPROGRESS ||
               list.awaits_pmu;
    for (size_t p = 0; p < COUNT_OF(pools); p++)
        if (strcmp(request->hold_pmu, pools[p]) == 0)
            return false;
    unknown_explain_pmu(request->hold_pmu, catalog, errmsg);
    return !catalog_find(catalog, request->hold_pmu);
}
