/* SPDX-License-Identifier: MIT */
/* The public calls that obtain a lease. */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/lib/call.h"
#include "client/lib/direct.h"
#include "client/lib/peek.h"
#include "client/lib/sized.h"
#include "client/lib/target.h"

/* request_import() would mistake a caller's uninitialised padding for a field that is set. */
_Static_assert(
    sizeof(struct pmuc_request) == offsetof(struct pmuc_request, filters) + sizeof(const char *),
    "name the request's last field here, and leave no padding before or after a new one");

static int request_check_cgroup(const struct pmuc_request *request)
{
    if (request->scope != PMUC_CGROUP && (request->cgroup || request->cgroup_pattern))
        return error_set(-EINVAL, "the request names a cgroup; set its scope to PMUC_CGROUP");
    if (request->scope != PMUC_CGROUP)
        return 0;
    if (request->pid != 0)
        return error_set(-EINVAL, "a cgroup lease has no pid; leave it 0");
    if (request->cgroup_pattern && !*request->cgroup_pattern)
        return error_set(-EINVAL, "the cgroup pattern is empty; leave it out to count one cgroup");
    if (request->cgroup ? !*request->cgroup : !request->cgroup_pattern)
        return error_set(-EINVAL, "the request names no cgroup; give a cgroup or a pattern");
    return 0;
}

/* Copies and checks the caller's request, whose struct may be from an older or newer release. */
static int request_import(const struct pmuc_request *theirs, struct pmuc_request *ours)
{
    if (!theirs)
        return error_null("the request");
    if (theirs->size < offsetof(struct pmuc_request, mode))
        return error_set(-EINVAL, "the request's size is %zu; make it with PMUC_REQUEST()",
                         theirs->size);
    if (sized_import(ours, sizeof *ours, theirs, theirs->size, "request") < 0)
        return -E2BIG;

    if (ours->pid < 0)
        return error_set(-EINVAL,
                         "%d is not a pid; use 0 for the caller, or PMUC_SYSTEM to count "
                         "every process",
                         ours->pid);
    /* Refuse an empty CPU list: on the wire "" is the same as NULL, which means every CPU. */
    if (ours->cpus && !*ours->cpus)
        return error_set(-EINVAL, "the CPU list is empty; leave it out to count on every CPU");
    if (ours->scope == PMUC_THREAD && ours->pid == 0)
        ours->pid = (pid_t)syscall(SYS_gettid);
    return request_check_cgroup(ours);
}

/* Returns NULL when out of memory. */
static struct pmuc_count *grant_copy_rows(const struct store *grant)
{
    const size_t n = store_count(grant, RECORD_COUNT);
    struct pmuc_count *rows = calloc(n + 1, sizeof *rows);

    for (size_t r = 0; rows && r < n; r++)
        rows[r] = store_get(grant, RECORD_COUNT, r)->count;
    return rows;
}

/* Runs a call whose reply is a grant. */
static int lease_obtain(struct pmuc_conn *conn, struct call *call, struct pmuc_lease **out)
{
    struct pmuc_lease *lease = calloc(1, sizeof *lease);

    if (!lease)
        return error_set(-ENOMEM, "out of memory for a lease");
    call->store = &lease->grant;

    int result = call_run(conn, call);
    const struct record *handle = store_get(&lease->grant, RECORD_HANDLE, 0);
    if (result < 0 || !handle) {
        store_clear(&lease->grant);
        free(lease);
        return result < 0 ? result : error_set(-EPROTO, "the broker's grant names no lease");
    }
    lease->conn = conn;
    lease->id = handle->handle.id;
    lease->last = grant_copy_rows(&lease->grant);
    conn_lock(conn);
    lease->next = conn->leases;
    conn->leases = lease;
    conn_unlock(conn);
    if (!lease->last) {
        pmuc_release(lease);
        return error_set(-ENOMEM, "out of memory for a lease");
    }
    *out = lease;
    return 0;
}

static int lease_reserve(struct pmuc_conn *conn, const struct pmuc_request *request,
                         struct pmuc_lease **lease)
{
    const struct record record = {.kind = RECORD_REQUEST, .request = *request};
    int target_fd;
    int result = target_open(request, &target_fd);

    if (result < 0)
        return result;

    struct call call = {
        .type = WIRE_RESERVE,
        .request = &record,
        .fd = &target_fd,
        .may_queue = request->flags & PMUC_WAIT,
    };
    result = lease_obtain(conn, &call, lease);
    if (target_fd >= 0)
        close(target_fd);
    return result;
}

static const char *request_find_direct_flaw(const struct pmuc_request *request)
{
    if (request->scope > PMUC_THREAD ||
        (request->pid && request->pid != (pid_t)syscall(SYS_gettid)))
        return "counts only the calling thread";
    if (request->mode > PMUC_PINNED || request->lifetime != PMUC_OWNER || request->weight ||
        request->min_share || request->hold_pmu || request->hold_counters)
        return "is always pinned, and ends with its owner";
    if ((request->flags & ~(uint32_t)(PMUC_DIRECT | PMUC_STOPPED | PMUC_WAIT)) || request->cpus ||
        request->time_limit_ns || request->refresh_ns || request->sample_period ||
        request->sample_frequency || request->filters)
        return "takes no CPU list, time limit, page, filters or samples, and no flag but "
               "PMUC_STOPPED and PMUC_WAIT";
    return NULL;
}

static const char *direct_explain_open(int result)
{
    if (result == -EACCES || result == -EPERM || result == -ENOSYS)
        return "the kernel does not let this process open events of its own "
               "(kernel.perf_event_paranoid, or a sandbox)";
    return "the kernel would not open the events for this process as one group, in this order";
}

/* Falls back on an ordinary pinned lease, and then puts the reason in `why_indirect`. */
static int lease_reserve_direct(struct pmuc_conn *conn, const struct pmuc_request *request,
                                struct pmuc_lease **lease)
{
    const char *flaw = request_find_direct_flaw(request);
    struct pmuc_request pin = *request;
    struct direct_plan plan;

    if (flaw)
        return error_set(-EINVAL, "bad request: a direct lease %s", flaw);
    pin.flags &= ~(uint32_t)PMUC_DIRECT;
    pin.mode = PMUC_PINNED;
    pin.scope = PMUC_THREAD;
    pin.pid = (pid_t)syscall(SYS_gettid);

    int result = direct_plan_make(&plan, conn, request->events);
    if (result != 0)
        return result;

    struct pmuc_request hold = pin;
    const char *obstacle = plan.obstacle;
    /* Software events need no counter, but a dummy lease still shows who is counting. */
    hold.mode = plan.needs_counters ? PMUC_HOLD : PMUC_PINNED;
    hold.events = plan.needs_counters ? request->events : "dummy";
    /* If the hold is refused, a pinned lease may still be granted: it needs no right to hold. */
    if (!obstacle && (result = lease_reserve(conn, &hold, lease)) < 0)
        obstacle = "the broker would not hold counters for these events";
    if (obstacle) {
        pmuc_snapshot_free(plan.encodings);
    } else if ((result = direct_open(*lease, &plan, !(pin.flags & PMUC_STOPPED))) < 0) {
        obstacle = direct_explain_open(result);
        pmuc_release(*lease);
        *lease = NULL;
    }
    if (!obstacle || result == -EINTR)
        return result;
    /* Do not queue again: the request for the hold has already used up the caller's `wait_ns`. */
    if (result == -EBUSY && pin.wait_ns)
        pin.flags &= ~(uint32_t)PMUC_WAIT;
    result = lease_reserve(conn, &pin, lease);
    if (result == 0)
        (*lease)->why_indirect = obstacle;
    return result;
}

int pmuc_reserve(struct pmuc_conn *conn, const struct pmuc_request *request,
                 struct pmuc_lease **lease)
{
    struct pmuc_request own;

    if (!lease)
        return error_null("the place for the lease");
    *lease = NULL;

    int result = conn_check(conn);
    if (result == 0)
        result = request_import(request, &own);
    if (result != 0)
        return result;
    if (own.flags & PMUC_DIRECT)
        return lease_reserve_direct(conn, &own, lease);
    result = lease_reserve(conn, &own, lease);
    if (result == 0 && own.refresh_ns && (result = lease_map_page(*lease)) < 0) {
        pmuc_release(*lease);
        *lease = NULL;
    }
    return result;
}

int pmuc_set_events(struct pmuc_lease *lease, const char *events)
{
    if (!lease || !events)
        return error_null(lease ? "the event list" : "the lease");
    if (lease->direct || lease->why_indirect)
        return error_set(-EINVAL, "the events of a direct lease cannot be replaced; release it, "
                                  "and reserve another");

    const struct record record = {.kind = RECORD_HANDLE, .handle = {lease->id, events}};
    struct store grant = {0};
    int result = call_run(
        lease->conn, &(struct call){.type = WIRE_SET_EVENTS, .request = &record, .store = &grant});
    struct pmuc_count *rows = result == 0 ? grant_copy_rows(&grant) : NULL;

    /* Disconnect: the broker now counts the new events, but the handle has only the old names. */
    if (result == 0 && !rows) {
        shutdown(lease->conn->fd, SHUT_RDWR);
        result = error_set(-ENOMEM, "the connection was closed for lack of memory for a lease");
    }
    if (result < 0) {
        store_clear(&grant);
        return result;
    }
    store_clear(&lease->grant);
    free(lease->last);
    lease->grant = grant;
    lease->last = rows;
    return 0;
}

int pmuc_adopt(struct pmuc_conn *conn, uint64_t id, struct pmuc_lease **lease)
{
    struct call call = {.type = WIRE_ADOPT, .request = HANDLE_RECORD(id)};

    if (!lease)
        return error_null("the place for the lease");
    *lease = NULL;
    return lease_obtain(conn, &call, lease);
}

int pmuc_attach(struct pmuc_conn *conn, const char *name, struct pmuc_lease **lease)
{
    struct record record = {.kind = RECORD_REQUEST, .request = PMUC_REQUEST(.label = name)};
    struct call call = {.type = WIRE_ATTACH, .request = &record};

    if (!lease)
        return error_null("the place for the lease");
    *lease = NULL;
    if (!name)
        return error_null("the standing lease's name");
    return lease_obtain(conn, &call, lease);
}
