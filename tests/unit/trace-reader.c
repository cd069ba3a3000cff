/* SPDX-License-Identifier: MIT */
#include "tests/unit/trace-reader.h"

#include "daemon/base/cleanup.h"
#include "daemon/lease/sampling.h"
#include "proto/stream.h"

static void reader_take(struct reader *reader, const struct pmuc_record *record)
{
    const struct sim_packet *packets = (const struct sim_packet *)record->data;
    const bool is_marked = record->flags & PMUC_AFTER_GAP;

    cr_assert_eq(record->type, PMUC_RECORD_TRACE);
    cr_assert(record->offset == reader->offset || (is_marked && record->offset > reader->offset));
    cr_assert_geq(record->time, reader->time);
    reader->offset = record->offset + record->data_size;
    reader->time = record->time;
    reader->marks += is_marked;
    reader->flags |= record->flags;
    reader->cpus |= 1U << (record->cpu + 1);
    for (size_t p = 0; p < record->data_size / sizeof *packets; p++) {
        if (packets[p].task >= COUNT_OF(reader->tasks) ||
            (record->tid >= 0 && packets[p].task != (uint32_t)record->tid))
            cr_assert_fail("a packet of task %u", packets[p].task);
        struct reader_task *task = &reader->tasks[packets[p].task];

        if (task->packets && packets[p].sequence != task->next) {
            cr_assert(is_marked && p == 0, "an unmarked gap before %u", packets[p].sequence);
            cr_assert_gt(packets[p].sequence, task->next);
            reader->jumps++;
        }
        task->next = packets[p].sequence + 1;
        task->packets++;
        reader->packets++;
    }
}

void reader_fetch(struct reader *reader, struct lease *lease)
{
    static uint64_t words[STREAM_RECORD_MAX];
    uint8_t *bytes = (uint8_t *)words;
    struct pmuc_record record;

    lease_drain(lease);
    for (size_t length; (length = queue_take(&lease->queue, bytes, sizeof words));) {
        for (size_t at = 0; at < length; at += stream_size(bytes + at)) {
            cr_assert_gt(stream_unpack(bytes + at, length - at, &record), 0);
            if (record.type == PMUC_RECORD_LOST)
                reader->lost += (unsigned)record.lost;
            else
                reader_take(reader, &record);
        }
    }
}

uint64_t tracer_count_packets(struct tracer *tracer, int cpu, pid_t task)
{
    struct trace_chunk chunk;
    uint64_t n = 0;

    if (!tracer->ops->peek(tracer, cpu, &chunk))
        return 0;
    const struct sim_packet *packets = (const struct sim_packet *)chunk.spans[0].bytes;
    for (size_t p = 0; p < chunk.spans[0].size / sizeof *packets; p++)
        n += packets[p].task == (uint32_t)task;
    return n;
}

struct tracer *tracer_intrude(const char *pmu)
{
    struct tracers *tracers = sim_tracers(rig.sim);
    const struct tracer_spec spec = {
        .encoding.type = catalog_find(sim_catalog(rig.sim), pmu)->type,
        .buffer_size = 64 << 10,
    };
    struct tracer *tracer;

    cr_assert_eq(tracers->ops->begin(tracers, &spec, &tracer), 0);
    return tracer;
}
