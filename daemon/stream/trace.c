/* SPDX-License-Identifier: MIT */
#include "daemon/stream/trace.h"

#include <errno.h>
#include <sys/param.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "proto/stream.h"

struct cpu_buffer {
    int cpu;
    struct trace_chunk chunk;
    bool has_chunk;
    bool has_gap;    /* marks the gap for a decoder that follows only this CPU */
    bool is_stalled; /* the kernel has disabled one of this CPU's events */
};

struct trace {
    struct trace_spec spec;
    struct tracer *tracer;
    struct cpu_buffer *buffers;
    size_t n_buffers;
    bool is_on;
    bool awaits_exec;
    bool has_gap;
    bool was_paused;    /* a flush paused the trace, which is a gap if more data comes */
    uint64_t paused_at; /* during a flush, when the events were disabled; else 0 */
    struct trace_totals totals;
};

int trace_open(struct trace **trace, const struct trace_spec *spec, const pid_t *tasks, size_t n)
{
    struct trace *made = malloc(sizeof *made);

    if (!made)
        return -ENOMEM;
    *made = (struct trace){.spec = *spec, .awaits_exec = spec->tracer.flags & PMU_ON_EXEC};
    int error = ARRAY_NEW(made->buffers, cpuset_count(&spec->cpus))
                    ? spec->tracers->ops->begin(spec->tracers, &spec->tracer, &made->tracer)
                    : -ENOMEM;
    for (size_t t = 0; !error && t < n; t++) {
        for (int cpu = -1; !error && (cpu = cpuset_next(&spec->cpus, cpu)) >= 0;)
            error = made->tracer->ops->add(made->tracer, tasks[t], cpu);
        if (error == -ESRCH) /* that thread has exited */
            error = 0;
    }
    if (error) {
        trace_close(made);
        return error;
    }
    cpuset_each(cpu, &spec->cpus)
        made->buffers[made->n_buffers++].cpu = cpu;
    *trace = made;
    return 0;
}

void trace_close(struct trace *trace)
{
    if (!trace)
        return;
    if (trace->tracer)
        trace->tracer->ops->end(trace->tracer);
    free(trace->buffers);
    free(trace);
}

void trace_note_loss(struct trace *trace)
{
    trace->has_gap |= trace->is_on;
    trace->totals.losses += trace->is_on;
}

static void buffer_note_loss(struct cpu_buffer *buffer, struct trace *trace)
{
    buffer->has_gap |= trace->is_on && !trace->spec.may_share_sink;
    trace_note_loss(trace);
}

static void buffer_queue_span(struct cpu_buffer *buffer, struct trace *trace,
                              const struct trace_span *span)
{
    const struct trace_chunk *chunk = &buffer->chunk;
    const bool is_mixed = trace->spec.may_share_sink;
    struct pmuc_record record = {
        .type = PMUC_RECORD_TRACE,
        .time = chunk->time,
        .cpu = is_mixed ? -1 : buffer->cpu,
        .pid = is_mixed || !trace->spec.names_tasks ? -1 : chunk->pid,
        .tid = is_mixed || !trace->spec.names_tasks ? -1 : chunk->tid,
    };

    for (size_t done = 0; done < span->size; done += record.data_size) {
        if (trace->was_paused)
            buffer_note_loss(buffer, trace);
        record.flags = (trace->has_gap || buffer->has_gap ? PMUC_AFTER_GAP : 0) |
                       (chunk->is_raw ? PMUC_RAW_FORMAT : 0);
        record.offset = *trace->spec.offset;
        record.data = span->bytes + done;
        record.data_size = (uint32_t)MIN(span->size - done, STREAM_DATA_MAX);
        *trace->spec.offset += record.data_size;
        trace->has_gap = trace->was_paused = buffer->has_gap = false;
        if (queue_put(trace->spec.queue, &record)) {
            trace->totals.bytes += record.data_size;
        } else {
            queue_lose(trace->spec.queue, &record, 1);
            buffer_note_loss(buffer, trace);
        }
    }
}

static void buffer_take_chunk(struct cpu_buffer *buffer, struct trace *trace)
{
    const struct trace_chunk *chunk = &buffer->chunk;

    trace->spec.may_share_sink &= !chunk->is_raw;
    trace->was_paused |= trace->paused_at && chunk->time > trace->paused_at;
    /*
     * A shared sink that wraps loses its oldest bytes, so its gap comes before the chunk. A CPU's
     * own buffer loses its newest.
     */
    if (chunk->has_holes || (chunk->is_truncated && trace->spec.may_share_sink))
        buffer_note_loss(buffer, trace);
    for (size_t s = 0; trace->is_on && s < COUNT_OF(chunk->spans); s++)
        buffer_queue_span(buffer, trace, &chunk->spans[s]);
    /* The target was running at the pause, so mark a gap now in case no later chunk comes. */
    if (trace->paused_at)
        buffer_note_loss(buffer, trace);
    if (trace->tracer->ops->release(trace->tracer, buffer->cpu) || chunk->is_truncated) {
        buffer->is_stalled = true;
        buffer_note_loss(buffer, trace);
    }
}

static void buffer_peek(struct cpu_buffer *buffer, struct tracer *tracer, uint64_t horizon)
{
    buffer->has_chunk =
        tracer->ops->peek(tracer, buffer->cpu, &buffer->chunk) && buffer->chunk.time <= horizon;
}

/* A chunk that ends after the merge began is left for the next merge, because a CPU that was
 * already checked may have an older chunk. */
static void trace_merge(struct trace *trace)
{
    const uint64_t horizon = pmu_now(trace->spec.pmu);
    struct cpu_buffer *const end = trace->buffers + trace->n_buffers;

    for (struct cpu_buffer *buffer = trace->buffers; buffer < end; buffer++)
        buffer_peek(buffer, trace->tracer, horizon);
    for (;;) {
        struct cpu_buffer *oldest = NULL;

        for (struct cpu_buffer *buffer = trace->buffers; buffer < end; buffer++)
            if (buffer->has_chunk && (!oldest || buffer->chunk.time < oldest->chunk.time))
                oldest = buffer;
        if (!oldest)
            return;
        buffer_take_chunk(oldest, trace);
        buffer_peek(oldest, trace->tracer, horizon);
    }
}

static void trace_enable_all(struct trace *trace, bool on)
{
    for (struct cpu_buffer *buffer = trace->buffers; buffer < trace->buffers + trace->n_buffers;
         buffer++) {
        buffer->is_stalled = false;
        trace->tracer->ops->enable(trace->tracer, buffer->cpu, on);
    }
}

/* Leave enable_on_exec events alone until the exec, which enables them even if the trace is off. */
static bool trace_has_started(struct trace *trace)
{
    if (trace->awaits_exec && trace->tracer->ops->has_started(trace->tracer)) {
        trace->awaits_exec = false;
        if (!trace->is_on)
            trace_enable_all(trace, false);
    }
    return !trace->awaits_exec;
}

void trace_drain(struct trace *trace)
{
    if (!trace_has_started(trace))
        return;
    trace_merge(trace);
    for (struct cpu_buffer *buffer = trace->buffers; buffer < trace->buffers + trace->n_buffers;
         buffer++) {
        if (buffer->is_stalled && trace->is_on)
            trace->tracer->ops->enable(trace->tracer, buffer->cpu, true);
        buffer->is_stalled = false;
    }
}

/* The target runs on while its events are off, so they are enabled again before any copying. */
void trace_flush(struct trace *trace)
{
    trace_drain(trace);
    if (!trace->spec.may_share_sink || !trace->is_on || trace->awaits_exec)
        return;
    const uint64_t start = pmu_now(trace->spec.pmu);

    trace_enable_all(trace, false);
    const uint64_t stopped = pmu_now(trace->spec.pmu);
    trace_enable_all(trace, true);
    trace->paused_at = pmu_now(trace->spec.pmu) > start ? stopped : 0;
    trace_drain(trace);
    trace->was_paused |= trace->paused_at != 0;
    trace->paused_at = 0;
}

/* Queues an empty record to mark a gap at the end, where no later record will carry the mark. */
static void trace_mark_end(struct trace *trace)
{
    const struct pmuc_record record = {
        .type = PMUC_RECORD_TRACE,
        .flags = PMUC_AFTER_GAP,
        .time = pmu_now(trace->spec.pmu),
        .cpu = -1,
        .pid = -1,
        .tid = -1,
        .offset = *trace->spec.offset,
    };

    if (trace->has_gap && !queue_put(trace->spec.queue, &record))
        queue_lose(trace->spec.queue, &record, 1);
}

void trace_set_on(struct trace *trace, bool on)
{
    if (on == trace->is_on)
        return;
    if (trace_has_started(trace)) {
        trace_enable_all(trace, false);
        trace_merge(trace);
        if (on)
            trace_enable_all(trace, true);
    }
    if (!on)
        trace_mark_end(trace);
    trace->is_on = on;
}

struct trace_totals trace_take_totals(struct trace *trace)
{
    const struct trace_totals totals = trace->totals;

    trace->totals = (struct trace_totals){0};
    return totals;
}
