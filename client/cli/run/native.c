/* SPDX-License-Identifier: MIT */
#include "client/cli/run/native.h"

#include <dirent.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/run/paranoid.h"
#include "proto/deadline.h"

/* A call that the kernel was given this long ago is taken to have returned. */
#define OPEN_TAKES_AT_MOST NS_PER_SECOND

enum {
    BRANCH_FILTERS = PMUC_BRANCH_ANY | PMUC_BRANCH_ANY_CALL | PMUC_BRANCH_ANY_RETURN |
                     PMUC_BRANCH_INDIRECT_CALL | PMUC_BRANCH_CONDITIONAL | PMUC_BRANCH_CALL_STACK |
                     PMUC_BRANCH_INDIRECT_JUMP | PMUC_BRANCH_CALL,
};

struct native_event {
    char text[EVENT_TEXT_MAX];
    /* Equal events of a task on different CPUs have one copy number, and need only one counter. */
    unsigned copy;
    int cpu;
    int fd; /* the tool's, or -1 if not known */
    pid_t opener;
    uint64_t opened_at;
};

struct native_hold {
    struct site site;
    struct pmuc_lease *lease;
    char *held; /* the lease's event list */
    struct native_event *events;
    size_t n_events;
    struct native_hold *next;
};

struct perf_fds {
    int *list; /* ascending; a number that an event has claimed is replaced by its complement */
    size_t n;
};

static bool perf_fds_read(struct perf_fds *fds, pid_t pid)
{
    char *path = xasprintf("/proc/%d/fd", pid);
    DIR *directory = opendir(path);
    bool has_any = false;

    free(path);
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        char target[32] = "";

        has_any |= readlinkat(dirfd(directory), entry->d_name, target, sizeof target - 1) > 0;
        if (strcmp(target, "anon_inode:[perf_event]") == 0)
            ARRAY_APPEND(fds->list, fds->n, (int)strtol(entry->d_name, NULL, 10));
    }
    if (directory)
        closedir(directory);
    return has_any;
}

/* Claims the descriptor `fd`, or any if `fd` is negative. Returns -1 if there is none. */
static int perf_fds_claim(const struct perf_fds *fds, int fd)
{
    for (size_t f = 0; f < fds->n; f++) {
        if (fds->list[f] >= 0 && (fd < 0 || fds->list[f] == fd)) {
            fds->list[f] = ~fds->list[f];
            return ~fds->list[f];
        }
    }
    return -1;
}

static bool hold_has_copy(const struct native_hold *hold, size_t n,
                          const struct native_event *event, bool on_same_cpu)
{
    for (const struct native_event *other = hold->events; other < hold->events + n; other++)
        if (other->copy == event->copy && strcmp(other->text, event->text) == 0 &&
            (!on_same_cpu || other->cpu == event->cpu || other->cpu < 0 || event->cpu < 0))
            return true;
    return false;
}

static void hold_number_copy(const struct native_hold *hold, struct native_event *event)
{
    for (event->copy = 0; hold_has_copy(hold, hold->n_events, event, true);)
        event->copy++;
}

/* Makes the lease hold what the events need. The first request needs the tool's `call`. */
static int hold_update(struct session *session, struct native_hold *hold, const struct call *call)
{
    char *wanted = NULL;
    int error = 0;

    for (size_t e = 0; e < hold->n_events; e++)
        if (!hold_has_copy(hold, e, &hold->events[e], false))
            comma_append(&wanted, "%s", hold->events[e].text);
    if (hold->lease && wanted && !hold->site.trace_pmu && strcmp(wanted, hold->held) != 0)
        error = session_set_events(session, hold->lease, wanted);
    /* A lease that has ended with its target cannot grow. */
    if (hold->lease && (!wanted || error == -ESRCH)) {
        session_release(&hold->site, hold->lease);
        hold->lease = NULL;
    }
    if (!hold->lease && wanted && call)
        error = session_reserve(session, call, &hold->site, PMUC_HOLD, wanted, &hold->lease);
    free(error ? wanted : hold->held);
    hold->held = error ? hold->held : wanted;
    return error;
}

/* An event without a descriptor takes any spare one, since the tool may have moved it by dup. */
static void hold_drop_closed(struct native_hold *hold, const struct perf_fds *fds, pid_t caller)
{
    const uint64_t now = monotonic_ns();
    size_t kept = 0;

    for (struct native_event *event = hold->events; event < hold->events + hold->n_events;
         event++) {
        const bool has_returned =
            event->opener == caller || now - event->opened_at > OPEN_TAKES_AT_MOST;

        if (event->fd < 0 && has_returned)
            event->fd = perf_fds_claim(fds, -1);
        if (event->fd >= 0 || !has_returned)
            hold->events[kept++] = *event;
    }
    hold->n_events = kept;
}

static void natives_collect_tool(const struct natives *natives, struct tool *tool, pid_t caller)
{
    struct perf_fds fds = {0};
    const bool is_gone = tool_is_gone(tool);

    if (!is_gone && !perf_fds_read(&fds, tool->pid))
        return;
    for (struct native_hold *hold = natives->holds; hold; hold = hold->next)
        for (size_t e = 0; hold->site.tool == tool && e < hold->n_events; e++)
            if (hold->events[e].fd >= 0)
                hold->events[e].fd = perf_fds_claim(&fds, hold->events[e].fd);
    for (struct native_hold *hold = natives->holds; hold; hold = hold->next) {
        if (hold->site.tool != tool)
            continue;
        hold->n_events = is_gone ? 0 : hold->n_events;
        hold_drop_closed(hold, &fds, caller);
        hold_update(natives->session, hold, NULL);
    }
    free(fds.list);
}

static void natives_free_empty(struct natives *natives)
{
    for (struct native_hold **link = &natives->holds, *hold; (hold = *link);) {
        if (hold->lease) {
            link = &hold->next;
            continue;
        }
        *link = hold->next;
        free(hold->events);
        free(hold->held);
        free(hold);
    }
}

void natives_collect(struct natives *natives)
{
    for (struct tool *tool = natives->session->tools; natives->holds && tool; tool = tool->next)
        natives_collect_tool(natives, tool, 0);
    natives_free_empty(natives);
}

/* Holds are kept oldest first, so that events claim descriptors in the order of their opens. */
static struct native_hold *natives_find_hold(struct natives *natives, const struct site *site)
{
    struct native_hold **link = &natives->holds;

    while (*link && !site_equal(&(*link)->site, site))
        link = &(*link)->next;
    if (!*link) {
        *link = exit_if_null(calloc(1, sizeof **link));
        (*link)->site = *site;
    }
    return *link;
}

static int natives_hold(struct natives *natives, const struct call *call, const struct site *site,
                        struct native_event *event)
{
    struct native_hold *hold = natives_find_hold(natives, site);

    hold_number_copy(hold, event);
    const bool grows = !hold_has_copy(hold, hold->n_events, event, false);
    if (grows) {
        natives_collect_tool(natives, site->tool, call->tid);
        hold_number_copy(hold, event);
    }
    ARRAY_APPEND(hold->events, hold->n_events, *event);

    const int error = grows ? hold_update(natives->session, hold, call) : 0;
    hold->n_events -= error < 0;
    natives_free_empty(natives);
    return error;
}

int natives_open(struct natives *natives, const struct call *call, struct site site,
                 const struct attr *attr)
{
    struct session *session = natives->session;
    const bool kernel_mode = !(attr->flags & ATTR_EXCLUDE_KERNEL);
    struct native_event event = {
        .cpu = site.cpu, .fd = -1, .opener = call->tid, .opened_at = monotonic_ns()};

    if (!paranoid_allows(!site.task, kernel_mode)) {
        /* perf record always tries for CPU-wide side-band records, and does without them. */
        if (!site.task && attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_DUMMY)
            return CALL_CONTINUES;
        summary_deny(
            &session->summary,
            "the kernel refused an event that only it can serve, such as one that samples; "
            "that takes CAP_PERFMON or kernel.perf_event_paranoid at %d, and it is %d here; "
            "'pmuctl record' takes samples without either",
            !site.task                            ? 0
            : kernel_mode && paranoid_level() < 3 ? 1
                                                  : 2,
            paranoid_level());
        return CALL_CONTINUES;
    }
    summary_forgive(&session->summary);
    if (!attr_needs_counter(attr, session_pmus(session)) ||
        attr_describe_counter(attr, session_pmus(session), event.text) < 0)
        return CALL_CONTINUES;
    /* perf opens a task's event once for each CPU, and the task is on only one at a time. */
    site.cpu = site.task ? -1 : site.cpu;
    site.on_exec = site.pinned = false;
    site.trace_pmu = attr_find_trace_pmu(attr, session_pmus(session));
    /* One hold covers a trace PMU on every CPU. */
    site.cpu = site.trace_pmu ? -1 : site.cpu;
    if (attr->sample_type & PERF_SAMPLE_BRANCH_STACK)
        site.branch_filter = (uint32_t)attr->branch_sample_type & BRANCH_FILTERS;

    const int error = natives_hold(natives, call, &site, &event);
    const int answer = error ? session_refuse(session, call, error) : CALL_CONTINUES;
    /* The kernel has its own errors for an event that this machine lacks. */
    return answer == -ENOENT || answer == -EINVAL || answer == -EOPNOTSUPP || answer == -ENODEV
               ? CALL_CONTINUES
               : answer;
}

bool natives_have_lease(const struct natives *natives, uint64_t id)
{
    for (const struct native_hold *hold = natives->holds; hold; hold = hold->next)
        if (pmuc_lease_id(hold->lease) == id)
            return true;
    return false;
}
