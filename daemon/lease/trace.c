/* SPDX-License-Identifier: MIT */
#include "daemon/lease/trace.h"

#include "daemon/base/cleanup.h"
#include "daemon/base/open_error.h"
#include "daemon/events/trace_device.h"
#include "daemon/lease/target.h"
#include "daemon/stream/trace.h"

enum {
    BUFFER_MIN = 128 << 10,
    BUFFER_MAX = 4 << 20,
    BUFFERS_WANTED = 16 << 20, /* on all CPUs together */
};

static const struct trace_device *lease_device(const struct lease *lease)
{
    return trace_device_find(lease->trace_source->name);
}

static const char *lease_find_trace_flaw(const struct lease *lease)
{
    const struct pmuc_request *request = &lease->request;

    if (request->mode == PMUC_HOLD)
        return "is held by its name as a PMU, and not as an event";
    if (lease->events.n_events > 1)
        return "must be a lease's only event; put the others in a lease of their own";
    if (lease->events.events->n_parts > 1)
        return "stands for several PMUs; name one of those in 'pmuctl status'";
    if (request_samples(request))
        return "gives trace, not samples; ask for no period or frequency, or run perf record under "
               "'pmuctl run'";
    if (request->scope == PMUC_CGROUP)
        return "gives raw trace, from which tasks outside a cgroup cannot be removed; trace a "
               "process";
    if (request->flags & PMUC_PREEMPTIBLE)
        return "cannot be preemptible, since its buffers go with it; give it a time limit";
    if (request->flags & PMUC_PER_CPU)
        return "gives one stream for all CPUs, so it has no row for each";
    return NULL;
}

static int lease_check_trace_cpus(const struct lease *lease, struct errmsg *errmsg)
{
    const struct source *source = lease->trace_source;
    struct cpuset beyond = *lease->cpus;
    struct cpuset_text text;

    cpuset_subtract(&beyond, &source->cpus);
    if (!source->has_cpus || cpuset_is_empty(&beyond))
        return 0;
    return errmsg_set(errmsg, -EINVAL, "%s traces only CPUs %.200s; limit the lease to those",
                      source->name, cpuset_format(&source->cpus, &text));
}

int lease_describe_trace(struct lease *lease, struct errmsg *errmsg)
{
    for (size_t e = 0; e < lease->events.n_events; e++) {
        const struct source *source = lease->events.events[e].parts->source;

        if (source && source->kind == SOURCE_TRACE)
            lease->trace_source = source;
    }
    if (!lease_traces(lease))
        return 0;
    const char *flaw = lease_find_trace_flaw(lease);
    if (flaw)
        return errmsg_set(errmsg, -EINVAL, "bad request: %s %s", lease_device(lease)->name, flaw);
    if (!lease->backend->tracers)
        return errmsg_set(errmsg, -EOPNOTSUPP, "this broker's machine gives no trace");

    /* A trace PMU could change hands only by closing its events, so the lease is never flexible. */
    lease->request.mode = PMUC_PINNED;
    lease->request.weight = lease->request.min_share = 0;
    free(lease->events.events->unit);
    lease->events.events->unit = strdup("bytes");
    return lease->events.events->unit ? 0 : errmsg_no_memory(errmsg);
}

static int lease_check_trace_terms(const struct lease *lease, struct errmsg *errmsg)
{
    const struct source *source = lease->trace_source;
    struct encoding rest = lease->events.events->parts->encoding;
    const char *term = trace_source_strip(source, lease_device(lease)->kernel_terms, &rest);

    trace_source_strip(source, lease_device(lease)->plain_terms, &rest);
    if (rest.config || rest.config1 || rest.config2)
        return errmsg_set(errmsg, -EACCES,
                          "permission denied: %.200s sets bits of which the broker does not know "
                          "what they reveal; run perf record under 'pmuctl run'",
                          lease->events.events->name);
    return term ? policy_require(&lease->owner, RIGHT_KERNEL, "trace with the term ", term, errmsg)
                : 0;
}

int lease_check_trace(const struct lease *lease, struct errmsg *errmsg)
{
    const struct identity *owner = &lease->owner;

    if (!lease_traces(lease))
        return 0;
    const struct trace_device *device = lease_device(lease);
    const char *name = lease->trace_source->name;
    int error = policy_require(owner, RIGHT_SAMPLING, "trace with ", name, errmsg);

    if (!error && lease->request.scope == PMUC_SYSTEM)
        error = policy_require(owner, RIGHT_ANY_TASK, "trace everyone's tasks with ", name, errmsg);
    if (!error && device->shows_kernel)
        error = policy_require(owner, RIGHT_KERNEL, "see the kernel addresses from ", name, errmsg);
    if (!error && device->shows_pids && !owner->shares_pids)
        error = policy_require(owner, RIGHT_KERNEL, "see the host's pids from ", name, errmsg);
    if (!error)
        error = lease_check_trace_terms(lease, errmsg);
    return error ? error : lease_check_trace_cpus(lease, errmsg);
}

static size_t lease_buffer_size(const struct lease *lease)
{
    size_t size = BUFFER_MAX;

    while (size > BUFFER_MIN && size * cpuset_count(lease->cpus) > BUFFERS_WANTED)
        size /= 2;
    return size;
}

/* The kernel gives a shared sink a buffer of the same size as a CPU's. */
size_t lease_trace_memory(const struct lease *lease)
{
    if (!lease_traces(lease))
        return 0;
    return lease_queue_size(lease) +
           (lease_buffer_size(lease) + TRACER_RING_SIZE) * cpuset_count(lease->cpus) +
           (lease_device(lease)->may_share_sink ? lease_buffer_size(lease) : 0);
}

int lease_open_trace(struct lease *lease, const pid_t *tasks, size_t n)
{
    if (!lease_traces(lease))
        return 0;
    if (!lease->queue.bytes && queue_init(&lease->queue, lease_queue_size(lease)) < 0)
        return -ENOMEM;
    const struct trace_spec spec = {
        .pmu = lease->backend->pmu,
        .tracers = lease->backend->tracers,
        .tracer =
            {
                .encoding = lease->events.events->parts->encoding,
                .period = lease_device(lease)->period,
                .flags = (lease->target && lease->target->inherit ? PMU_INHERIT : 0) |
                         (lease->request.flags & PMUC_ON_EXEC ? PMU_ON_EXEC : 0),
                .buffer_size = lease_buffer_size(lease),
            },
        .cpus = *lease->cpus,
        .may_share_sink = lease_device(lease)->may_share_sink,
        .names_tasks = lease->target && lease->owner.shares_pids,
        .queue = &lease->queue,
        .offset = &lease->trace_offset,
    };

    return trace_open(&lease->trace, &spec, tasks, n);
}

void lease_close_trace(struct lease *lease)
{
    trace_close(TAKE(lease->trace));
}

int lease_explain_trace(const struct lease *lease, int error, struct errmsg *errmsg)
{
    const char *name = lease->trace_source->name;

    if (error == -EBUSY)
        return errmsg_set(errmsg, error,
                          "%s is in use by something outside the broker, or by a branch recorder "
                          "that cannot run beside it; stop that, or wait for it",
                          name);
    if (error == -ENOBUFS)
        return errmsg_set(
            errmsg, -ENOMEM,
            "the kernel gives %s no buffer: a CPU has no path to a sink, or the broker "
            "may lock too little memory; choose other CPUs, or raise its memlock limit",
            name);
    if (errno_is_unsupported(error))
        return errmsg_set(errmsg, -EOPNOTSUPP,
                          "%s cannot trace as %.200s asks; leave out some terms", name,
                          lease->events.events->name);
    return errmsg_explain_open(error, errmsg);
}

static void lease_add_trace_totals(struct lease *lease)
{
    const struct trace_totals totals = trace_take_totals(lease->trace);

    lease->bytes_traced += totals.bytes;
    lease->gaps.count += totals.losses;
    lease->gaps.reasons |= totals.losses ? PMUC_GAP_TRACE : 0;
}

void lease_set_tracing(struct lease *lease, bool on)
{
    if (!lease->trace)
        return;
    lease_note_change(lease);
    trace_set_on(lease->trace, on);
    lease_add_trace_totals(lease);
}

void lease_drain_trace(struct lease *lease)
{
    if (!lease->trace)
        return;
    trace_drain(lease->trace);
    lease_add_trace_totals(lease);
}

void lease_flush_trace(struct lease *lease)
{
    lease_note_change(lease);
    struct cpuset offline = *lease->cpus;

    /* Note a loss if a CPU-wide event died with its offline CPU, or if a new CPU has no event. */
    cpuset_subtract(&offline, &lease->backend->usable_cpus);
    lease->missed_a_cpu |=
        (!lease->target && !cpuset_is_empty(&offline)) || lease_lacks_a_cpu(lease);
    if (lease->missed_a_cpu)
        trace_note_loss(lease->trace);
    trace_flush(lease->trace);
    lease_add_trace_totals(lease);
}
