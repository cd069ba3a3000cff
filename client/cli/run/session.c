/* SPDX-License-Identifier: MIT */
#include "client/cli/run/session.h"

#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/cli/common/procfs.h"
#include "proto/deadline.h"

bool site_equal(const struct site *a, const struct site *b)
{
    return a->tool == b->tool && a->task == b->task && a->cpu == b->cpu && a->cgroup == b->cgroup &&
           a->is_opener == b->is_opener && a->inherits == b->inherits && a->on_exec == b->on_exec &&
           a->pinned == b->pinned && a->branch_filter == b->branch_filter &&
           a->trace_pmu == b->trace_pmu;
}

/* A core PMU is called cpu, or lists the CPUs of its core type. */
const struct pmu_names *session_pmus(struct session *session)
{
    struct pmu_names *pmus = &session->pmus;
    char text[16];
    glob_t found;

    if (pmus->n || glob("/sys/bus/event_source/devices/*", 0, NULL, &found) != 0)
        return pmus;
    for (size_t p = 0; p < found.gl_pathc; p++) {
        const char *name = strrchr(found.gl_pathv[p], '/') + 1;
        struct pmu_name pmu = {
            .type = (uint32_t)strtoul(file_read(text, sizeof text, "%s/type", found.gl_pathv[p]),
                                      NULL, 10)};

        pmu.is_core = pmu.type == PERF_TYPE_RAW ||
                      *file_read(text, sizeof text, "%s/cpus", found.gl_pathv[p]);
        if (pmu.type && snprintf(pmu.name, sizeof pmu.name, "%s", name) < PMU_NAME_MAX)
            ARRAY_APPEND(pmus->list, pmus->n, pmu);
    }
    globfree(&found);
    return pmus;
}

bool tool_is_gone(struct tool *tool)
{
    tool->is_gone = tool->is_gone || poll(&(struct pollfd){tool->pidfd, POLLIN, 0}, 1, 0) > 0;
    return tool->is_gone;
}

struct tool *session_find_tool(struct session *session, pid_t pid)
{
    for (struct tool **link = &session->tools, *tool; (tool = *link);) {
        if (tool->pid == pid && !tool_is_gone(tool))
            return tool;
        if (tool->references) {
            link = &tool->next;
            continue;
        }
        *link = tool->next;
        close(tool->pidfd);
        free(tool);
    }
    const int pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
    struct tool *tool = pidfd < 0 ? NULL : exit_if_null(malloc(sizeof *tool));

    if (tool) {
        *tool = (struct tool){.pid = pid, .pidfd = pidfd, .next = session->tools};
        session->tools = tool;
    }
    return tool;
}

int session_reserve(struct session *session, const struct call *call, const struct site *site,
                    enum pmuc_mode mode, const char *events, struct pmuc_lease **lease)
{
    struct pmuc_request request = session->request;
    char cpu[16], descriptor[48], cgroup[PATH_MAX], name[32], label[48];

    file_read(name, sizeof name, "/proc/%d/comm", site->tool->pid);
    snprintf(label, sizeof label, "%.*s[%d]", (int)strcspn(name, "\n"), name, site->tool->pid);
    snprintf(cpu, sizeof cpu, "%d", site->cpu);
    snprintf(descriptor, sizeof descriptor, "/proc/%d/fd/%d", call->tid, (int)call->args[1]);
    request.events = site->trace_pmu ? NULL : events;
    request.hold_pmu = site->trace_pmu;
    request.mode = mode;
    request.scope = site->task ? PMUC_THREAD : site->cgroup ? PMUC_CGROUP : PMUC_SYSTEM;
    request.pid = site->task;
    request.cpus = site->cpu < 0 ? NULL : cpu;
    request.cgroup = site->cgroup && realpath(descriptor, cgroup) ? cgroup : NULL;
    request.label = request.label ? request.label : label;
    request.branch_filter = site->branch_filter;
    /* A queued request would block the supervisor, so the call waits instead. */
    request.wait_ns = 0;
    request.flags = (request.flags & ~(uint32_t)PMUC_WAIT) | PMUC_EVERY_EVENT |
                    (site->inherits ? PMUC_INHERIT : 0U) | (site->on_exec ? PMUC_ON_EXEC : 0U) |
                    (mode == PMUC_HOLD ? PMUC_OCCUPIED
                     : site->is_opener ? PMUC_BLOCKED
                                       : 0U);
    if (mode != PMUC_FLEXIBLE)
        request.weight = request.min_share = 0;
    if (mode != PMUC_PINNED)
        request.flags &= ~(uint32_t)PMUC_PREEMPTIBLE;

    session->refused_lease = 0;

    int error = pmuc_reserve(session->broker.conn, &request, lease);
    if (error)
        return error;
    site->tool->references++;
    error = pmuc_tie(*lease, site->tool->pidfd);
    if (error)
        session_release(site, *lease);
    return error;
}

void session_release(const struct site *site, struct pmuc_lease *lease)
{
    pmuc_release(lease);
    site->tool->references--;
}

/* A tool whose own lease already fills a pool would wait for itself. */
static bool session_fills_a_pool(const struct session *session)
{
    struct pmuc_snapshot *status = NULL;
    struct pmuc_lease_info lease;
    struct pmuc_pool_info pool;
    bool fills = false;

    pmuc_get_status(session->broker.conn, &status);
    for (size_t l = 0; status && pmuc_snapshot_lease(status, l, &lease) > 0; l++)
        for (size_t p = 0; pmuc_snapshot_pool(status, p, &pool) > 0; p++)
            fills |= lease.id == session->refused_lease && strcmp(lease.pools, pool.name) == 0 &&
                     lease.counters >= pool.capacity;
    pmuc_snapshot_free(status);
    return fills;
}

int session_set_events(struct session *session, struct pmuc_lease *lease, const char *events)
{
    const int error = pmuc_set_events(lease, events);

    session->refused_lease = error ? pmuc_lease_id(lease) : 0;
    return error;
}

static bool session_may_wait(const struct session *session, const struct call *call)
{
    const struct pmuc_request *request = &session->request;

    return request->flags & PMUC_WAIT && call->number == SYS_perf_event_open &&
           (!request->wait_ns || monotonic_ns() - call->received_at < request->wait_ns) &&
           !(session->refused_lease && session_fills_a_pool(session));
}

int session_refuse(struct session *session, const struct call *call, int error)
{
    struct summary *summary = &session->summary;

    switch (-error) {
    case ENOENT:
    case EINVAL:
    case EOPNOTSUPP:
    case ENODEV:
    case ENOSPC:
    case E2BIG:
    case ESRCH:
        summary_forgive(summary);
        return error;
    case EACCES:
        summary_deny(summary, "%s", pmuc_last_error());
        return error;
    case EBUSY:
        if (session_may_wait(session, call)) {
            if (monotonic_ns() - call->received_at > NS_PER_SECOND)
                summary_tell(summary, "waiting: %s", pmuc_last_error());
            return call_has_signal(call) ? -EINTR : CALL_WAITS;
        }
        summary->was_busy = true;
        break;
    case EDQUOT:
    case EMFILE:
        summary->was_busy = true;
        error = -EMFILE;
        break;
    default:
        summary->has_failed = true;
        error = -EIO;
    }
    summary_tell(summary, "%s", pmuc_last_error());
    return error;
}
