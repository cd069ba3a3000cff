/* SPDX-License-Identifier: MIT */
/* Trace leases through the socket: on the simulator, and on a trace PMU where there is one. */
#include <sched.h>

#include "daemon/sim/tracer.h"
#include "tests/support/harness.h"

struct record_summary {
    bool is_simulated;
    uint64_t bytes, offset;
    struct sim_packet last;
};

/* Reads the waiting trace, which must be one task's and in order. Returns the bytes so far. */
static uint64_t record_summary_fetch(struct record_summary *summary, struct pmuc_lease *lease)
{
    struct pmuc_record record;
    int result;

    while ((result = pmuc_next_record(lease, &record)) > 0) {
        const struct sim_packet *packets = (const struct sim_packet *)record.data;
        const bool is_marked = record.flags & PMUC_AFTER_GAP;

        if (record.type == PMUC_RECORD_LOST)
            continue;
        cr_assert_eq(record.type, PMUC_RECORD_TRACE);
        cr_assert(record.offset == summary->offset || is_marked);
        summary->offset = record.offset + record.data_size;
        summary->bytes += record.data_size;
        for (size_t p = 0; summary->is_simulated && p < record.data_size / sizeof *packets; p++) {
            if (summary->last.task && (packets[p].task != summary->last.task ||
                                       packets[p].sequence <= summary->last.sequence))
                cr_assert_fail("packet %u of task %u", packets[p].sequence, packets[p].task);
            summary->last = packets[p];
        }
    }
    cr_assert_geq(result, 0, "%s", pmuc_last_error());
    return summary->bytes;
}

static pid_t sleeper_start(void)
{
    const pid_t pid = process_fork();

    if (!pid)
        _exit(pause());
    return pid;
}

SYSTEM_TEST(shared_sink, simulated_clients_take_turns_and_get_only_their_own)
{
    broker_start_for_sampling("--simulate arm-server");
    struct pmuc_conn *conn = client_connect(), *other = client_connect();
    const pid_t job = sleeper_start(), sleeper = sleeper_start();
    struct pmuc_lease *lease = client_reserve(conn, .events = "cs_etm//u", .pid = job);
    struct record_summary first = {.is_simulated = true}, second = first;

    assert_refused(client_ask(other, .events = "cs_etm//u", .pid = sleeper), -EBUSY, "one owner");
    assert_contains(process_run(125, "pmuctl hold --pmu cs_etm -- true").err, "one owner");
    /* 50 ms of trace, in which the task moves twice. */
    WAIT_UNTIL(record_summary_fetch(&first, lease) >= 40000, "too little trace");
    assert_ok(pmuc_stop(lease));
    record_summary_fetch(&first, lease);
    cr_assert_eq(client_read(lease, 0).value, first.bytes);
    pmuc_release(lease);

    lease = client_reserve(other, .events = "cs_etm//u", .pid = sleeper);
    WAIT_UNTIL(record_summary_fetch(&second, lease) > 0, "no trace");
    cr_assert_neq(second.last.task, first.last.task);
    pmuc_release(lease);
    process_kill(job);
    process_kill(sleeper);

    assert_contains(
        process_run(125, "pmuctl hold --pmu cs_etm -- pmuctl stat -e cs_etm//u true").err,
        "cs_etm has one owner");
    assert_contains(process_run(0, "pmuctl hold --pmu cs_etm -- pmuctl status --json").out,
                    "\"trace\"");
}

static const char *need_trace_pmu(void)
{
    static const char *const names[] = {"cs_etm", "intel_pt", "arm_spe_0"};

    for (size_t n = 0; n < sizeof names / sizeof *names; n++) {
        if (access(text("/sys/bus/event_source/devices/%s", names[n]), F_OK) == 0) {
            need_root();
            return names[n];
        }
    }
    harness_skip("this machine has no trace PMU");
    return NULL;
}

static void work_on(int cpu)
{
    cpu_set_t set;

    CPU_ZERO(&set);
    CPU_SET((size_t)cpu, &set);
    cr_assert_eq(sched_setaffinity(0, sizeof set, &set), 0);
    for (volatile int i = 0; i < 1000000; i++)
        continue;
}

SYSTEM_TEST(shared_sink, hardware_traces_a_task_after_it_has_moved)
{
    const char *event = text("%s//u", need_trace_pmu());
    struct record_summary summary = {0};

    need_two_cpus();
    broker_start();
    work_on(0);
    struct pmuc_lease *lease = client_reserve(client_connect(), .events = event, .cpus = "0-1");
    work_on(0);
    work_on(1);
    assert_ok(pmuc_stop(lease));
    const uint64_t before = record_summary_fetch(&summary, lease);
    cr_assert_gt(before, 0);

    assert_ok(pmuc_start(lease));
    work_on(1);
    assert_ok(pmuc_stop(lease));
    cr_assert_gt(record_summary_fetch(&summary, lease), before);
    cr_assert_eq(client_read(lease, 0).value, summary.bytes);
}

SYSTEM_TEST(shared_sink, hardware_leaves_nothing_for_the_next_owner)
{
    const char *event = text("%s//u", need_trace_pmu());
    const pid_t sleeper = sleeper_start();
    struct record_summary summary = {0};

    process_await_sleep(sleeper);
    broker_start();
    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *lease = client_reserve(conn, .events = event, .cpus = "0");
    assert_refused(client_ask(conn, .events = event, .pid = sleeper, .cpus = "0"), -EBUSY,
                   "one owner");
    work_on(0);
    pmuc_release(lease);

    lease = client_reserve(conn, .events = event, .pid = sleeper, .cpus = "0");
    work_on(0);
    assert_ok(pmuc_stop(lease));
    cr_assert_eq(record_summary_fetch(&summary, lease), 0);
    process_kill(sleeper);
}

SYSTEM_TEST(shared_sink, hardware_is_left_to_perf_under_a_hold)
{
    const char *pmu = need_trace_pmu();

    need_perf();
    broker_start();
    process_run(0,
                text("pmuctl hold --pmu %s -- perf record -e %s//u -o perf.data true", pmu, pmu));
}
