/* SPDX-License-Identifier: MIT */
/* The Linux reader of AUX buffers, on memory that the test fills as the kernel would. */
#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>

#include "daemon/base/cleanup.h"
#include "daemon/pmu/linux/aux.h"
#include "daemon/pmu/linux/linux.h"

static struct perf_event_mmap_page page;
static uint64_t words[64];
static const uint8_t bytes[256];
static struct aux aux;

static void setup(void)
{
    aux = (struct aux){
        .ring = {.page = &page, .words = words, .size = sizeof words},
        .bytes = bytes,
        .size = sizeof bytes,
    };
}

TestSuite(trace_aux, .init = setup);

/* Writes a record of any type with PERF_RECORD_AUX's layout, for pid 7 and tid 8 at time 99. */
static void kernel_write(uint32_t type, uint64_t size, uint64_t flags)
{
    const struct perf_event_header header = {.type = type, .size = 48};
    const uint32_t task[] = {7, 8};
    uint64_t record[] = {0, page.aux_head, size, flags, 0, 99};

    memcpy(&record[0], &header, sizeof header);
    memcpy(&record[4], task, sizeof task);
    for (size_t w = 0; w < COUNT_OF(record); w++, page.data_head += sizeof *words)
        words[page.data_head / sizeof *words % COUNT_OF(words)] = record[w];
    page.aux_head += size;
}

static struct trace_chunk take(bool was_full)
{
    struct trace_chunk chunk;

    cr_assert(aux_peek(&aux, &chunk));
    cr_assert_eq(aux_release(&aux), was_full);
    return chunk;
}

Test(trace_aux, chunks_and_records_wrap)
{
    struct trace_chunk chunk;

    for (size_t offset = 0; offset < 3000; offset += 100) {
        kernel_write(PERF_RECORD_ITRACE_START, 0, 0);
        kernel_write(PERF_RECORD_AUX, 100, 0);
        chunk = take(false);
        cr_assert(chunk.pid == 7 && chunk.tid == 8 && chunk.time == 99 && !chunk.has_holes);
        cr_assert(chunk.spans[0].bytes == bytes + offset % 256 && chunk.spans[1].bytes == bytes);
        cr_assert_eq(chunk.spans[1].size, offset % 256 > 156 ? offset % 256 - 156 : 0);
        cr_assert_eq(chunk.spans[0].size + chunk.spans[1].size, 100);
    }
    cr_assert_not(aux_peek(&aux, &chunk));
    cr_assert(page.aux_tail == page.aux_head && page.data_tail == page.data_head);
}

Test(trace_aux, every_kind_of_loss_shows)
{
    kernel_write(PERF_RECORD_AUX, 8, PERF_AUX_FLAG_TRUNCATED);
    cr_assert(take(false).is_truncated);
    kernel_write(PERF_RECORD_AUX, 8, PERF_AUX_FLAG_COLLISION);
    cr_assert(take(false).has_holes);
    kernel_write(PERF_RECORD_AUX, 254, 0x100);
    cr_assert(take(false).is_raw);
    kernel_write(PERF_RECORD_AUX, 255, 0);
    take(true);

    page.aux_head += 16; /* data whose record the kernel dropped */
    kernel_write(PERF_RECORD_LOST, 0, 0);
    kernel_write(PERF_RECORD_AUX, 8, 0);
    const struct trace_chunk loss = take(false);
    cr_assert(loss.is_truncated && loss.has_holes);
    take(false);
    page.aux_head += 16; /* padding, which the driver skips without a record */
    kernel_write(PERF_RECORD_AUX, 8, 0);
    cr_assert_not(take(false).has_holes);
    cr_assert_eq(page.aux_tail, page.aux_head);

    for (int r = 0; r < 10; r++)
        kernel_write(PERF_RECORD_AUX, 8, 0);
    take(true);
}

/* Any kernel can run this test of opening, because a software event has no AUX buffer. */
Test(trace_aux, an_event_without_a_buffer_is_refused_and_closed)
{
    struct tracers *tracers = linux_tracers();
    const struct tracer_spec spec = {
        .encoding = encoding_dummy, .period = 1, .flags = PMU_INHERIT, .buffer_size = 128 << 10};
    struct trace_chunk chunk;
    struct tracer *tracer;
    const int cpu = sched_getcpu(), lowest_free = dup(STDERR_FILENO);

    close(lowest_free);
    cr_assert_eq(tracers->ops->begin(tracers, &spec, &tracer), 0);
    const int error = tracer->ops->add(tracer, getpid(), cpu);
    cr_expect_not(tracer->ops->peek(tracer, cpu, &chunk) || tracer->ops->has_started(tracer));
    tracer->ops->end(tracer);
    if (error == -EACCES || error == -EPERM || error == -ENOSYS)
        cr_skip_test("this user may not open events");
    cr_assert_eq(error, -ENOBUFS);
    cr_assert_eq(fcntl(lowest_free, F_GETFD), -1);
}
