/* SPDX-License-Identifier: MIT */
#include "daemon/policy/check.h"

#include <unistd.h>

#include "daemon/base/open_error.h"
#include "daemon/policy/rules.h"
#include "proto/request.h"

/* Intel's AnyThread bit counts the sibling hyperthread, whoever runs there. */
#define X86_ANY_THREAD (UINT64_C(1) << 21)

enum {
    SOFTWARE_NAMED = 12, /* the software events up to cgroup-switches have names */
};

int policy_require(const struct identity *identity, enum right right, const char *what,
                   const char *subject, struct errmsg *errmsg)
{
    if (identity->rights & right)
        return 0;
    errmsg_write(errmsg, "permission denied: uid %u may not %s%s; ", identity->uid, what, subject);
    if (identity->group_rights & right)
        errmsg_append(errmsg,
                      "this machine forbids unprivileged counting (kernel.perf_event_paranoid "
                      "is 3 or more), so join the group '" PARANOID_GROUP "'");
    else
        errmsg_append(errmsg, "that needs root, or a rule that allows '%s'", right_name(right));
    return -EACCES;
}

static int policy_check_scope(const struct identity *identity, enum pmuc_scope scope,
                              struct errmsg *errmsg)
{
    const enum right any = scope == PMUC_CGROUP ? RIGHT_ANY_CGROUP : RIGHT_ANY_TASK;

    if (scope == PMUC_SYSTEM)
        return policy_require(identity, RIGHT_SYSTEM, "count whole CPUs", "", errmsg);
    return policy_require(identity, identity->rights & any ? any : RIGHT_OWN_TASKS,
                          scope == PMUC_CGROUP ? "count cgroups" : "count processes", "", errmsg);
}

int policy_check_request(const struct identity *identity, const struct pmuc_request *request,
                         struct errmsg *errmsg)
{
    int error = policy_check_scope(identity, request->scope, errmsg);

    if (!error && request->mode == PMUC_HOLD)
        error = policy_require(identity, RIGHT_HOLD, "hold counters", "", errmsg);
    if (!error && request->priority > identity->max_priority)
        error = errmsg_set(errmsg, -EACCES,
                           "permission denied: uid %u may use priorities up to %d (max_priority)",
                           identity->uid, identity->max_priority);
    return error;
}

/*
 * Context switches and migrations occur only in kernel mode. Counting them still needs no right,
 * because /proc already shows a task's own counts.
 */
static bool encoding_is_scheduling(const struct encoding *encoding)
{
    return encoding->type == PERF_TYPE_SOFTWARE &&
           (encoding->config == PERF_COUNT_SW_CONTEXT_SWITCHES ||
            encoding->config == PERF_COUNT_SW_CPU_MIGRATIONS);
}

bool part_counts_any_thread(const struct event_part *part)
{
    const uint32_t type = part->encoding.type;

    return (!part->source || part->source->kind == SOURCE_CORE) && type != PERF_TYPE_HARDWARE &&
           type != PERF_TYPE_HW_CACHE && (part->encoding.config & X86_ANY_THREAD);
}

/*
 * Returns whether a breakpoint is on a kernel address. User space is taken to end one page below
 * the first power of two above the broker's own stack.
 */
bool encoding_watches_kernel(const struct encoding *encoding)
{
    const uint64_t stack = (uintptr_t)__builtin_frame_address(0);

    return encoding->type == PERF_TYPE_BREAKPOINT && !(encoding->exclude & EXCLUDE_KERNEL) &&
           encoding->config1 > (UINT64_MAX >> __builtin_clzll(stack)) - (uint64_t)getpagesize();
}

static int part_check(const struct identity *identity, const struct event *event,
                      const struct event_part *part, struct errmsg *errmsg)
{
    const enum source_kind kind = part->source ? part->source->kind : SOURCE_CORE;

    if (kind == SOURCE_TRACE)
        return 0; /* lease/trace.c checks the terms against an allow-list */
    if (kind == SOURCE_TRACEPOINT)
        return policy_require(identity, RIGHT_TRACEPOINTS, "count the tracepoint ", event->name,
                              errmsg);
    if (kind == SOURCE_UNCORE)
        return policy_require(identity, RIGHT_UNCORE, "count the uncore event ", event->name,
                              errmsg);
    if (kind == SOURCE_OTHER)
        return policy_require(identity, RIGHT_KERNEL, "count in kernel mode, as with ", event->name,
                              errmsg);
    if (part_counts_any_thread(part))
        return policy_require(identity, RIGHT_SYSTEM, "count the sibling thread, as with ",
                              event->name, errmsg);
    /*
     * A software event's number reveals no more than its name, so it needs no right to raw events.
     */
    return event->raw && !(kind == SOURCE_SOFTWARE && part->encoding.config < SOFTWARE_NAMED)
               ? policy_require(identity, RIGHT_RAW, "count the raw event ", event->name, errmsg)
               : 0;
}

static bool event_has_levels(const struct event *event)
{
    const struct source *source = event->parts->source;

    return !source || (source->kind != SOURCE_UNCORE && source->kind != SOURCE_OTHER);
}

static bool event_is_user_only(const struct event *event)
{
    return (event->parts->encoding.exclude & (EXCLUDE_KERNEL | EXCLUDE_HV)) ==
           (EXCLUDE_KERNEL | EXCLUDE_HV);
}

static bool policy_allows_kernel(const struct event_policy *policy, const struct event *event)
{
    const struct encoding *encoding = &event->parts->encoding;

    return (policy->owner->rights & RIGHT_KERNEL) || encoding->type == PERF_TYPE_TRACEPOINT ||
           (policy->request->scope != PMUC_SYSTEM && encoding_is_scheduling(encoding));
}

static int event_check(const struct event_policy *policy, const struct event *event,
                       struct errmsg *errmsg)
{
    int error = 0;

    for (size_t p = 0; !error && p < event->n_parts; p++)
        error = part_check(policy->owner, event, &event->parts[p], errmsg);
    if (!error && event->raw && event->parts->encoding.type == PERF_TYPE_TRACEPOINT &&
        policy->no_tracepoints)
        return errmsg_set(errmsg, -EACCES,
                          "permission denied: %.200s is a tracepoint, and the configuration has "
                          "tracepoints = no",
                          event->name);
    if (error || !event_has_levels(event) || event_is_user_only(event))
        return error;
    if (!policy_allows_kernel(policy, event))
        return policy_require(policy->owner, RIGHT_KERNEL, "count in kernel mode, as with ",
                              event->name, errmsg);
    if (encoding_watches_kernel(&event->parts->encoding) && !policy->kernel_breakpoints)
        return errmsg_set(
            errmsg, -EACCES,
            "permission denied: %.200s is on a kernel address, where a breakpoint can "
            "hang the machine; that needs kernel_breakpoints = yes in the configuration",
            event->name);
    return policy->counts_kernel ? 0 : errmsg_explain_open(-EACCES, errmsg);
}

/*
 * A filtered count tells whether the filter held, so a filter can find out any field that it tests.
 * To compare a string, the kernel follows the field's pointer into its own memory, and a system
 * call's pointer is the caller's to choose. The suffix .function compares with a kernel symbol's
 * address. Strings need quotes, and nothing but a suffix has a dot.
 */
static int filter_check(const struct event_policy *policy, const struct event *event,
                        const char *line, struct errmsg *errmsg)
{
    const struct identity *owner = policy->owner;
    const bool is_system_call = strncmp(event->text, "syscalls:", strlen("syscalls:")) == 0 ||
                                strncmp(event->text, "raw_syscalls:", strlen("raw_syscalls:")) == 0;
    const bool is_own = policy->request->scope <= PMUC_THREAD && !(owner->rights & RIGHT_ANY_TASK);
    static const char what[] = "filter on the fields of the kernel or other users' tasks, as with ";

    if (!owner->is_root && strcspn(line, "\"'.") < filter_length(line))
        return errmsg_set(errmsg, -EACCES,
                          "permission denied: uid %u may not compare strings or functions in the "
                          "filter of %.200s, since that reads kernel memory; compare numbers, or "
                          "run this as root",
                          owner->uid, event->name);
    if (is_system_call && is_own)
        return 0;
    if (!is_system_call && !owner->shares_pids)
        return errmsg_set(errmsg, -EACCES,
                          "permission denied: the fields of %.200s can name tasks outside this pid "
                          "namespace; filter it from the broker's namespace",
                          event->name);

    const int error = policy_require(owner, RIGHT_KERNEL, what, event->name, errmsg);
    return error ? error : policy_require(owner, RIGHT_ANY_TASK, what, event->name, errmsg);
}

int policy_check_events(const struct event_policy *policy, const struct event_list *list,
                        struct errmsg *errmsg)
{
    int error = 0;

    for (size_t e = 0; !error && e < list->n_events; e++) {
        const struct event *event = &list->events[e];

        error = event_check(policy, event, errmsg);
        if (!error && event->parts->encoding.filter)
            error = filter_check(policy, event, filters_skip(policy->request->filters, e), errmsg);
    }
    return error;
}

int policy_narrow_events(const struct event_policy *policy, const struct event_list *list,
                         struct errmsg *errmsg)
{
    for (size_t e = 0; e < list->n_events; e++) {
        struct event *event = &list->events[e];

        /*
         * A hold's events are limited to user mode. A hold counts nothing, and an event's privilege
         * levels do not change which counters it needs.
         */
        for (size_t p = 0;
             policy->request->mode == PMUC_HOLD && event_has_levels(event) && p < event->n_parts;
             p++)
            event->parts[p].encoding.exclude = EXCLUDE_KERNEL | EXCLUDE_HV | EXCLUDE_GUEST;
        event->has_levels |= policy->request->mode == PMUC_HOLD;
        if (event->per_core && (policy->request->flags & PMUC_PER_CPU))
            return errmsg_set(
                errmsg, -EOPNOTSUPP,
                "%s asks for a row for each core; leave out percore, and use --per-core",
                event->name);
        if (event->pinned && policy->request->mode == PMUC_FLEXIBLE)
            return errmsg_set(errmsg, -EINVAL,
                              "%s asks to be pinned, but the lease is flexible; put it in a pinned "
                              "lease of its own",
                              event->name);
        if (event_has_levels(event) && !event->has_levels &&
            !(policy_allows_kernel(policy, event) && policy->counts_kernel) &&
            event_narrow_to_user(event) == -ENOMEM)
            return errmsg_no_memory(errmsg);
    }
    return 0;
}
