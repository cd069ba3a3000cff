/* SPDX-License-Identifier: MIT */
/*
 * A trace event is modelled as a dummy event, which gives it inheritance, enable_on_exec and task
 * scheduling. A CPU traces while one of a session's dummy events is running on it.
 */
#include "daemon/sim/tracer.h"

#include <errno.h>
#include <sys/param.h>

#include "daemon/base/array.h"
#include "daemon/events/trace_device.h"
#include "daemon/sim/event.h"

/* The ring of packets that the hardware writes to. */
struct sink {
    struct sim_packet *packets;
    uint64_t written;
};

struct queued_chunk {
    struct list link;
    struct trace_chunk chunk;
    struct sim_packet packets[];
};

/* A session's AUX buffer on one CPU. */
struct cpu_buffer {
    struct sim_event *running; /* never dereferenced, because the event may have been freed */
    pid_t pid, tid;
    struct sink sink; /* unused if the CPUs share a sink */
    struct list chunks;
    size_t used; /* packets in `chunks` */
};

struct trace_event {
    int handle, cpu;
    pid_t task;
};

struct session {
    struct tracer base;
    struct sim *sim;
    struct list link;
    struct tracer_spec spec;
    const struct pmu_model *pmu;
    size_t capacity; /* how many packets each buffer holds */
    struct trace_event *events;
    size_t n_events;
    struct cpu_buffer *buffers; /* indexed by CPU */
    struct sink sink;
    unsigned users; /* CPUs that are tracing */
};

static struct session *session_of(struct tracer *tracer)
{
    return CONTAINER_OF(tracer, struct session, base);
}

static struct sink *session_sink(struct session *session, int cpu)
{
    return session->pmu->shares_sink ? &session->sink : &session->buffers[cpu].sink;
}

static struct sim_event *session_find_running(const struct session *session, int cpu)
{
    for (size_t e = 0; e < session->n_events; e++) {
        struct sim_event *event = session->sim->handles[session->events[e].handle].event;

        if (session->events[e].cpu != cpu)
            continue;
        if (event->state == EVENT_ACTIVE)
            return event;
        list_each(copy, &event->copies, struct sim_event, copy_link)
            if (copy->state == EVENT_ACTIVE)
                return copy;
    }
    return NULL;
}

static void session_disable(const struct session *session, int cpu)
{
    for (size_t e = 0; e < session->n_events; e++)
        if (session->events[e].cpu == cpu)
            sim_event_enable(session->sim, session->sim->handles[session->events[e].handle].event,
                             false);
}

/* Moves a sink's packets to a CPU's AUX buffer. If they do not all fit, the oldest are lost. */
static void session_deliver(struct session *session, int cpu, bool is_truncated)
{
    struct cpu_buffer *buffer = &session->buffers[cpu];
    struct sink *sink = session_sink(session, cpu);
    const size_t n = MIN(sink->written, session->capacity - buffer->used);

    is_truncated |= n < sink->written;
    struct queued_chunk *queued =
        n || is_truncated ? malloc(sizeof *queued + n * sizeof *queued->packets) : NULL;
    if (queued) {
        for (size_t i = 0; i < n; i++)
            queued->packets[i] = sink->packets[(sink->written - n + i) % session->capacity];
        queued->chunk = (struct trace_chunk){
            .time = session->sim->now,
            .pid = buffer->pid,
            .tid = buffer->tid,
            .spans = {{(const uint8_t *)queued->packets, n * sizeof *queued->packets}},
            .is_truncated = is_truncated,
            .is_raw = !session->pmu->shares_sink &&
                      trace_device_find(session->pmu->source->name)->may_share_sink,
        };
        list_append(&buffer->chunks, &queued->link);
        buffer->used += n;
    }
    sink->written = 0;
    if (is_truncated)
        session_disable(session, cpu);
}

static void session_stop(struct session *session, int cpu, bool is_truncated)
{
    session->buffers[cpu].running = NULL;
    if (--session->users == 0 || !session->pmu->shares_sink)
        session_deliver(session, cpu, is_truncated);
}

static bool session_finds_sink_taken(const struct session *session)
{
    list_each(other, &session->sim->tracers.sessions, const struct session, link)
        if (other != session && other->pmu == session->pmu && other->users)
            return session->pmu->shares_sink;
    return false;
}

static void session_start(struct session *session, int cpu, struct sim_event *event)
{
    const struct sim *sim = session->sim;
    const struct sim_task *task = sim->tracers.pmu == &sim->pmu ? sim->scheds[cpu].task : NULL;
    struct cpu_buffer *buffer = &session->buffers[cpu];

    buffer->pid = task ? task->process->pid : -1;
    buffer->tid = task ? task->pid : -1;
    if (buffer->used == session->capacity) {
        session_disable(session, cpu);
    } else if (session_finds_sink_taken(session)) {
        session_deliver(session, cpu, true);
    } else {
        buffer->running = event;
        session->users++;
    }
}

/*
 * A shared sink overwrites old packets without notice. A CPU's own sink delivers its packets at a
 * watermark, and stops the trace when the buffer is full.
 */
static void session_record(struct session *session, int cpu, uint64_t nanoseconds)
{
    const struct sim_task *task = session->sim->scheds[cpu].task;
    const struct cpu_buffer *buffer = &session->buffers[cpu];
    struct sink *sink = session_sink(session, cpu);

    if (!buffer->running || !task)
        return;
    const uint64_t ran = sim_context_progress(session->sim, &task->context).time,
                   step = session->pmu->packet_ns;
    for (uint64_t sequence = ran / step; sequence < (ran + nanoseconds) / step; sequence++) {
        if (!session->pmu->shares_sink && buffer->used + sink->written == session->capacity) {
            session_stop(session, cpu, true);
            return;
        }
        sink->packets[sink->written++ % session->capacity] =
            (struct sim_packet){(uint32_t)task->pid, (uint32_t)sequence};
    }
    if (!session->pmu->shares_sink && sink->written >= session->capacity / 8)
        session_deliver(session, cpu, false);
}

void sim_trace(struct sim *sim, uint64_t nanoseconds)
{
    list_each(session, &sim->tracers.sessions, struct session, link)
        for (int cpu = 0; cpu < sim->machine.n_cpus; cpu++)
            if (session->buffers[cpu].running &&
                session->buffers[cpu].running != session_find_running(session, cpu))
                session_stop(session, cpu, false);
    list_each(session, &sim->tracers.sessions, struct session, link) {
        for (int cpu = 0; cpu < sim->machine.n_cpus; cpu++) {
            struct sim_event *event = session_find_running(session, cpu);

            if (event && !session->buffers[cpu].running)
                session_start(session, cpu, event);
            session_record(session, cpu, nanoseconds);
        }
    }
}

static int session_begin(struct tracers *tracers, const struct tracer_spec *spec,
                         struct tracer **tracer)
{
    struct sim *sim = CONTAINER_OF(tracers, struct sim, tracers.base);
    const struct pmu_model *pmu = NULL;

    for (size_t u = 0; u < sim->machine.n_pmus; u++)
        if (sim->machine.pmus[u].source->type == spec->encoding.type)
            pmu = &sim->machine.pmus[u];
    if (!pmu || pmu->source->kind != SOURCE_TRACE)
        return -ENOENT;
    struct session *session = malloc(sizeof *session);
    if (!session)
        return -ENOMEM;
    *session = (struct session){
        .base = {tracers->ops},
        .sim = sim,
        .spec = *spec,
        .pmu = pmu,
        .capacity = spec->buffer_size / sizeof(struct sim_packet),
    };
    if (!ARRAY_NEW(session->buffers, (size_t)sim->machine.n_cpus)) {
        free(session);
        return -ENOMEM;
    }
    for (int cpu = 0; cpu < sim->machine.n_cpus; cpu++)
        list_init(&session->buffers[cpu].chunks);
    list_append(&sim->tracers.sessions, &session->link);
    *tracer = &session->base;
    return 0;
}

static void session_end(struct tracer *tracer)
{
    struct session *session = session_of(tracer);
    struct pmu *pmu = session->sim->tracers.pmu;

    list_remove(&session->link);
    for (size_t e = 0; e < session->n_events; e++)
        pmu->ops->close(pmu, session->events[e].handle, encoding_dummy.type);
    for (int cpu = 0; cpu < session->sim->machine.n_cpus; cpu++) {
        list_each_safe(queued, &session->buffers[cpu].chunks, struct queued_chunk, link)
            free(queued);
        free(session->buffers[cpu].sink.packets);
    }
    free(session->sink.packets);
    free(session->buffers);
    free(session->events);
    free(session);
}

void sim_tracers_end(struct sim *sim)
{
    list_each_safe(session, &sim->tracers.sessions, struct session, link)
        session_end(&session->base);
}

static bool session_is_excluded(const struct session *session, pid_t task, int cpu)
{
    list_each(other, &session->sim->tracers.sessions, const struct session, link) {
        if (!trace_source_excludes(other->pmu->source, session->pmu->source))
            continue;
        for (const struct trace_event *opened = other->events;
             opened < other->events + other->n_events; opened++)
            if (other->pmu != session->pmu || (opened->task < 0) != (task < 0) ||
                (opened->task == task && opened->cpu == cpu))
                return true;
    }
    return false;
}

static int session_add(struct tracer *tracer, pid_t task, int cpu)
{
    struct session *session = session_of(tracer);
    struct pmu *pmu = session->sim->tracers.pmu;

    if (!cpuset_has(&session->pmu->cpus, cpu))
        return -ENOENT;
    if (session_is_excluded(session, task, cpu))
        return -EBUSY;
    struct sink *sink = session_sink(session, cpu);
    if ((!sink->packets && !ARRAY_NEW(sink->packets, session->capacity)) ||
        !ARRAY_GROW(session->events, session->n_events))
        return -ENOMEM;
    const int handle =
        pmu->ops->open(pmu, &(struct pmu_open){.encoding = &encoding_dummy,
                                               .task = task,
                                               .cpu = cpu,
                                               .leader = -1,
                                               .flags = session->spec.flags | PMU_DISABLED});
    if (handle < 0)
        return handle;
    session->events[session->n_events++] = (struct trace_event){handle, cpu, task};
    return 0;
}

static void session_enable(struct tracer *tracer, int cpu, bool on)
{
    const struct session *session = session_of(tracer);
    struct pmu *pmu = session->sim->tracers.pmu;

    for (size_t e = 0; e < session->n_events; e++)
        if (session->events[e].cpu == cpu)
            pmu->ops->enable(pmu, session->events[e].handle, on);
    sim_trace(session->sim, 0);
}

static bool session_has_started(struct tracer *tracer)
{
    const struct session *session = session_of(tracer);
    struct pmu *pmu = session->sim->tracers.pmu;
    struct pmu_reading reading;

    for (size_t e = 0; e < session->n_events; e++)
        if (pmu->ops->read(pmu, session->events[e].handle, &reading) == 0 && reading.enabled)
            return true;
    return false;
}

static bool session_peek(struct tracer *tracer, int cpu, struct trace_chunk *chunk)
{
    const struct session *session = session_of(tracer);

    /*
     * This call is for its side effect: in realtime mode, any read advances the simulator to now.
     */
    session_has_started(tracer);
    sim_trace(session->sim, 0);
    const struct queued_chunk *queued =
        list_first(&session->buffers[cpu].chunks, struct queued_chunk, link);
    if (queued)
        *chunk = queued->chunk;
    return queued;
}

static bool session_release(struct tracer *tracer, int cpu)
{
    const struct session *session = session_of(tracer);
    struct cpu_buffer *buffer = &session->buffers[cpu];
    struct queued_chunk *queued = CONTAINER_OF(buffer->chunks.next, struct queued_chunk, link);
    const bool was_full = buffer->used == session->capacity;

    buffer->used -= queued->chunk.spans[0].size / sizeof *queued->packets;
    list_remove(&queued->link);
    free(queued);
    return was_full;
}

void sim_tracers_init(struct sim *sim)
{
    static const struct tracers_ops ops = {
        .begin = session_begin,
        .end = session_end,
        .add = session_add,
        .enable = session_enable,
        .has_started = session_has_started,
        .peek = session_peek,
        .release = session_release,
    };

    sim->tracers = (struct sim_tracers){.base = {&ops}, .pmu = &sim->pmu};
    list_init(&sim->tracers.sessions);
}

struct tracers *sim_tracers(struct sim *sim)
{
    return &sim->tracers.base;
}
