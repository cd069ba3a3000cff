/* SPDX-License-Identifier: MIT */
/*
 * A trace event is a dummy event, which inherits, starts at an exec and follows its task as any
 * does. A CPU traces while one of a session's dummies is running there.
 */
#include "daemon/sim/tracer.h"

#include <errno.h>
#include <sys/param.h>

#include "daemon/base/array.h"
#include "daemon/events/trace_device.h"
#include "daemon/sim/state.h"

/* Where the hardware writes: a ring of packets. */
struct sink {
    struct sim_packet *packets;
    uint64_t written;
};

struct parcel {
    struct list link;
    struct trace_chunk chunk;
    struct sim_packet packets[];
};

/* A session's part of one CPU. */
struct port {
    struct sim_event *running; /* only to be compared: it may have been freed */
    pid_t pid, tid;
    struct sink sink; /* unless the CPUs share one */
    struct list parcels;
    size_t used; /* packets in them */
};

struct probe {
    int handle, cpu;
    pid_t task;
};

struct session {
    struct tracer base;
    struct sim *sim;
    struct list link;
    struct tracer_spec spec;
    const struct unit *unit;
    size_t capacity; /* of each buffer, in packets */
    struct probe *probes;
    size_t n_probes;
    struct port *ports; /* by CPU */
    struct sink sink;
    unsigned users; /* CPUs that are tracing */
};

static struct session *session_of(struct tracer *tracer)
{
    return CONTAINER_OF(tracer, struct session, base);
}

static struct sink *session_sink(struct session *session, int cpu)
{
    return session->unit->shares_sink ? &session->sink : &session->ports[cpu].sink;
}

static struct sim_event *session_find_running(const struct session *session, int cpu)
{
    for (size_t p = 0; p < session->n_probes; p++) {
        struct sim_event *event = session->sim->handles[session->probes[p].handle].event;

        if (session->probes[p].cpu != cpu)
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
    for (size_t p = 0; p < session->n_probes; p++)
        if (session->probes[p].cpu == cpu)
            event_enable(session->sim->handles[session->probes[p].handle].event, false);
}

/* Moves the newest of a sink's packets that fit to a CPU's buffer. */
static void session_deliver(struct session *session, int cpu, bool is_truncated)
{
    struct port *port = &session->ports[cpu];
    struct sink *sink = session_sink(session, cpu);
    const size_t n = MIN(sink->written, session->capacity - port->used);

    is_truncated |= n < sink->written;
    struct parcel *parcel =
        n || is_truncated ? malloc(sizeof *parcel + n * sizeof *parcel->packets) : NULL;
    if (parcel) {
        for (size_t i = 0; i < n; i++)
            parcel->packets[i] = sink->packets[(sink->written - n + i) % session->capacity];
        parcel->chunk = (struct trace_chunk){
            .time = session->sim->now,
            .pid = port->pid,
            .tid = port->tid,
            .spans = {{(const uint8_t *)parcel->packets, n * sizeof *parcel->packets}},
            .is_truncated = is_truncated,
            .is_raw = !session->unit->shares_sink &&
                      trace_device_find(session->unit->source->name)->may_share_sink,
        };
        list_append(&port->parcels, &parcel->link);
        port->used += n;
    }
    sink->written = 0;
    if (is_truncated)
        session_disable(session, cpu);
}

static void session_stop(struct session *session, int cpu, bool is_truncated)
{
    session->ports[cpu].running = NULL;
    if (--session->users == 0 || !session->unit->shares_sink)
        session_deliver(session, cpu, is_truncated);
}

static bool session_finds_sink_taken(const struct session *session)
{
    list_each(other, &session->sim->tracers.sessions, const struct session, link)
        if (other != session && other->unit == session->unit && other->users)
            return session->unit->shares_sink;
    return false;
}

static void session_start(struct session *session, int cpu, struct sim_event *event)
{
    const struct sim *sim = session->sim;
    const struct sim_task *task = sim->tracers.front == &sim->pmu ? sim->seats[cpu].task : NULL;
    struct port *port = &session->ports[cpu];

    port->pid = task ? task->process->pid : -1;
    port->tid = task ? task->pid : -1;
    if (port->used == session->capacity) {
        session_disable(session, cpu);
    } else if (session_finds_sink_taken(session)) {
        session_deliver(session, cpu, true);
    } else {
        port->running = event;
        session->users++;
    }
}

/* A shared sink wraps in silence. A CPU's own interrupts at a mark, and stops when it is full. */
static void session_record(struct session *session, int cpu, uint64_t nanoseconds)
{
    const struct sim_task *task = session->sim->seats[cpu].task;
    const struct port *port = &session->ports[cpu];
    struct sink *sink = session_sink(session, cpu);

    if (!port->running || !task)
        return;
    const uint64_t ran = context_odometer(&task->context).time, step = session->unit->packet_ns;
    for (uint64_t sequence = ran / step; sequence < (ran + nanoseconds) / step; sequence++) {
        if (!session->unit->shares_sink && port->used + sink->written == session->capacity) {
            session_stop(session, cpu, true);
            return;
        }
        sink->packets[sink->written++ % session->capacity] =
            (struct sim_packet){(uint32_t)task->pid, (uint32_t)sequence};
    }
    if (!session->unit->shares_sink && sink->written >= session->capacity / 8)
        session_deliver(session, cpu, false);
}

void sim_trace(struct sim *sim, uint64_t nanoseconds)
{
    list_each(session, &sim->tracers.sessions, struct session, link)
        for (int cpu = 0; cpu < sim->machine.n_cpus; cpu++)
            if (session->ports[cpu].running &&
                session->ports[cpu].running != session_find_running(session, cpu))
                session_stop(session, cpu, false);
    list_each(session, &sim->tracers.sessions, struct session, link) {
        for (int cpu = 0; cpu < sim->machine.n_cpus; cpu++) {
            struct sim_event *event = session_find_running(session, cpu);

            if (event && !session->ports[cpu].running)
                session_start(session, cpu, event);
            session_record(session, cpu, nanoseconds);
        }
    }
}

static int session_begin(struct tracers *tracers, const struct tracer_spec *spec,
                         struct tracer **tracer)
{
    struct sim *sim = CONTAINER_OF(tracers, struct sim, tracers.base);
    const struct unit *unit = NULL;

    for (size_t u = 0; u < sim->machine.n_units; u++)
        if (sim->machine.units[u].source->type == spec->encoding.type)
            unit = &sim->machine.units[u];
    if (!unit || unit->source->kind != SOURCE_TRACE)
        return -ENOENT;
    struct session *session = malloc(sizeof *session);
    if (!session)
        return -ENOMEM;
    *session = (struct session){
        .base = {tracers->ops},
        .sim = sim,
        .spec = *spec,
        .unit = unit,
        .capacity = spec->buffer_size / sizeof(struct sim_packet),
    };
    if (!ARRAY_NEW(session->ports, (size_t)sim->machine.n_cpus)) {
        free(session);
        return -ENOMEM;
    }
    for (int cpu = 0; cpu < sim->machine.n_cpus; cpu++)
        list_init(&session->ports[cpu].parcels);
    list_append(&sim->tracers.sessions, &session->link);
    *tracer = &session->base;
    return 0;
}

static void session_end(struct tracer *tracer)
{
    struct session *session = session_of(tracer);
    struct pmu *front = session->sim->tracers.front;

    list_remove(&session->link);
    for (size_t p = 0; p < session->n_probes; p++)
        front->ops->close(front, session->probes[p].handle, encoding_dummy.type);
    for (int cpu = 0; cpu < session->sim->machine.n_cpus; cpu++) {
        list_each_safe(parcel, &session->ports[cpu].parcels, struct parcel, link)
            free(parcel);
        free(session->ports[cpu].sink.packets);
    }
    free(session->sink.packets);
    free(session->ports);
    free(session->probes);
    free(session);
}

static bool session_is_excluded(const struct session *session, pid_t task, int cpu)
{
    list_each(other, &session->sim->tracers.sessions, const struct session, link) {
        if (!trace_source_excludes(other->unit->source, session->unit->source))
            continue;
        for (const struct probe *probe = other->probes; probe < other->probes + other->n_probes;
             probe++)
            if (other->unit != session->unit || (probe->task < 0) != (task < 0) ||
                (probe->task == task && probe->cpu == cpu))
                return true;
    }
    return false;
}

static int session_add(struct tracer *tracer, pid_t task, int cpu)
{
    struct session *session = session_of(tracer);
    struct pmu *front = session->sim->tracers.front;

    if (!cpuset_has(&session->unit->cpus, cpu))
        return -ENOENT;
    if (session_is_excluded(session, task, cpu))
        return -EBUSY;
    struct sink *sink = session_sink(session, cpu);
    if ((!sink->packets && !ARRAY_NEW(sink->packets, session->capacity)) ||
        !ARRAY_GROW(session->probes, session->n_probes))
        return -ENOMEM;
    const int handle =
        front->ops->open(front, &(struct pmu_open){.encoding = &encoding_dummy,
                                                   .task = task,
                                                   .cpu = cpu,
                                                   .leader = -1,
                                                   .flags = session->spec.flags | PMU_DISABLED});
    if (handle < 0)
        return handle;
    session->probes[session->n_probes++] = (struct probe){handle, cpu, task};
    return 0;
}

static void session_enable(struct tracer *tracer, int cpu, bool on)
{
    const struct session *session = session_of(tracer);
    struct pmu *front = session->sim->tracers.front;

    for (size_t p = 0; p < session->n_probes; p++)
        if (session->probes[p].cpu == cpu)
            front->ops->enable(front, session->probes[p].handle, on);
    sim_trace(session->sim, 0);
}

static bool session_has_started(struct tracer *tracer)
{
    const struct session *session = session_of(tracer);
    struct pmu *front = session->sim->tracers.front;
    struct pmu_reading reading;

    for (size_t p = 0; p < session->n_probes; p++)
        if (front->ops->read(front, session->probes[p].handle, &reading) == 0 && reading.enabled)
            return true;
    return false;
}

static bool session_peek(struct tracer *tracer, int cpu, struct trace_chunk *chunk)
{
    const struct session *session = session_of(tracer);

    session_has_started(tracer); /* any read brings a live machine up to the present */
    sim_trace(session->sim, 0);
    const struct parcel *parcel = list_first(&session->ports[cpu].parcels, struct parcel, link);
    if (parcel)
        *chunk = parcel->chunk;
    return parcel;
}

static bool session_release(struct tracer *tracer, int cpu)
{
    const struct session *session = session_of(tracer);
    struct port *port = &session->ports[cpu];
    struct parcel *parcel = CONTAINER_OF(port->parcels.next, struct parcel, link);
    const bool was_full = port->used == session->capacity;

    port->used -= parcel->chunk.spans[0].size / sizeof *parcel->packets;
    list_remove(&parcel->link);
    free(parcel);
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

    sim->tracers = (struct sim_tracers){.base = {&ops}, .front = &sim->pmu};
    list_init(&sim->tracers.sessions);
}

struct tracers *sim_tracers(struct sim *sim)
{
    return &sim->tracers.base;
}
