/* SPDX-License-Identifier: MIT */
/* pmuctl run: the events of a tool that knows nothing of the broker. */
#include <fcntl.h>

#include "tests/support/harness.h"
#include "tests/support/run.h"

#define FOUR "watch watch watch watch "
#define PIN_ALL .events = watchpoints(8, 4), .mode = PMUC_PINNED, .scope = PMUC_SYSTEM

static struct pmuc_conn *setup(void)
{
    need_run();
    need_watchpoints();
    broker_start();
    return client_connect();
}

/* Starts `pmuctl run ARGUMENTS`, and returns once the tool has come to the word wait=gate. */
static struct blocked_command run_to_gate(const char *arguments)
{
    fifo_make("gate");

    const struct process process = process_start(text("pmuctl run %s", arguments));
    return (struct blocked_command){process, fifo_await("gate")};
}

SYSTEM_TEST(run, events_join_one_lease_and_are_exact_across_its_growth)
{
    struct pmuc_conn *conn = setup();
    const struct blocked_command tool =
        run_to_gate("--pinned opener watch hit=5 watch hit=7 watch wait=gate hit=100 read");
    const char *status = process_run(0, "pmuctl status").out;

    cr_assert_eq(client_leases(conn), 1, "%s", status);
    cr_assert_eq(client_pool(conn, "debug").pinned, 3, "%s", status);

    const struct outcome outcome = blocked_command_finish(tool, 0);
    cr_assert_str_eq(outcome.out, "112\n107\n100\n");
    cr_assert_str_eq(outcome.err, "");
    cr_assert_eq(client_leases(conn), 0);
}

SYSTEM_TEST(run, pin_that_does_not_fit_is_ebusy_and_fails_the_run)
{
    setup();

    const struct outcome outcome =
        process_run(125, "pmuctl run --pinned opener timed " FOUR "watch hit=3 read");
    cr_assert_str_eq(outcome.out, "EBUSY\n3\n3\n3\n3\n");
    assert_contains(outcome.err, "not enough");
}

SYSTEM_TEST(run, event_without_times_is_pinned_and_one_with_them_is_estimated)
{
    setup();
    assert_contains(process_run(0, "pmuctl run opener " FOUR "watch").out, "EBUSY");

    const char *const flexible = "opener timed " FOUR FOUR "hit=20000 read";
    const struct outcome outcome = process_run(125, text("pmuctl run --strict %s", flexible));
    const char *told = strstr(outcome.err, "mem:0x10000000/4:w:u is an estimate: ");

    assert_contains(outcome.out, "scaled");
    /* On a loaded machine the broker can miss a slice, and the count is then partial. */
    if (!told) {
        assert_contains(outcome.err, "mem:0x10000000/4:w:u is partial: the broker was stalled");
        return;
    }
    assert_near(strtod(outcome.out, NULL), strtod(strchr(told, ' ') + 17, NULL), 0.001);
}

SYSTEM_TEST(run, close_frees_the_counter_before_it_returns)
{
    struct pmuc_conn *conn = setup();
    const struct blocked_command tool =
        run_to_gate("opener " FOUR "hit=2 close close wait=gate hit=1 read");

    cr_assert_eq(client_pool(conn, "debug").pinned, 2);
    cr_assert_str_eq(blocked_command_finish(tool, 0).out, "3\n3\n");
}

/* The shell stays alive, so that each tool exits in the middle of the run. */
SYSTEM_TEST(run, counters_are_free_when_the_tool_exits_whatever_its_fork_holds)
{
    const unsigned rounds = machine_is_guest() ? 10 : 1000;
    struct pmuc_conn *conn = setup();

    need_cpu_scope();
    fifo_make("next");
    fifo_make("done");
    fifo_make("lifeline");

    const int next = open("next", O_RDWR | O_CLOEXEC), done = open("done", O_RDWR | O_CLOEXEC);
    const int lifeline = open("lifeline", O_RDWR | O_CLOEXEC);
    const struct process run =
        process_start("pmuctl run --pinned sh -c 'while read x; do opener " FOUR
                      "fork <lifeline; echo; done <next >done'");

    for (unsigned round = 0; round < rounds; round++) {
        char answer = 0;

        cr_assert(write(next, "\n", 1) == 1 && read(done, &answer, 1) == 1 && answer == '\n');
        assert_ok(client_ask(conn, PIN_ALL));
    }
    close(next);
    cr_assert_str_eq(process_finish(run).err, "");
    close(lifeline);
}

SYSTEM_TEST(run, random_calls_give_the_kernels_own_results)
{
    const char *seeds = getenv("SEQUENCES")  ? getenv("SEQUENCES")
                        : machine_is_guest() ? "8"
                                             : "100";
    const char *sequence = text("sequence 1 %s %s", seeds, machine_is_guest() ? "core" : "");

    setup();
    need_counting();

    const char *native = process_run(0, sequence).out;
    const char *proxied = process_run(0, text("pmuctl run %s", sequence)).out;
    size_t same = 0;

    while (native[same] && native[same] == proxied[same])
        same++;
    const char *seed = native;
    for (const char *at = native; (at = strstr(at + 1, "seed ")) && at < native + same;)
        seed = at;
    cr_assert_eq(native[same], proxied[same], "%.*s[kernel] %.60s\n[proxy] %.60s",
                 (int)(native + same - seed), seed, native + same, proxied + same);
    assert_contains(native, "value=1");
}

SYSTEM_TEST(run, sampling_event_gets_a_hold_that_ends_with_its_close)
{
    struct pmuc_conn *conn = setup();

    fifo_make("later");

    const struct blocked_command tool = run_to_gate(
        "opener sample sample close sample wait=gate hit=4 read close close wait=later");
    const char *status = process_run(0, "pmuctl status").out;

    assert_contains(status, "hold");
    cr_assert_eq(client_pool(conn, "debug").pinned, 2, "%s", status);
    close(tool.fifo);

    const int later = fifo_await("later");
    WAIT_UNTIL(client_leases(conn) == 0, "the hold outlived its events");
    cr_assert_str_eq(blocked_command_finish((struct blocked_command){tool.process, later}, 0).out,
                     "4\n4\n");
}

SYSTEM_TEST(run, native_event_is_refused_where_a_pin_has_the_counters)
{
    struct pmuc_conn *conn = setup();

    need_cpu_scope();
    client_reserve(conn, PIN_ALL);

    const struct outcome outcome = process_run(125, "pmuctl run --native --pinned opener watch");
    cr_assert_str_eq(outcome.out, "EBUSY\n");
    assert_contains(outcome.err, "not enough");
}

SYSTEM_TEST(run, open_waits_for_room_with_wait)
{
    struct pmuc_conn *conn = setup();

    need_cpu_scope();

    struct pmuc_lease *pin = client_reserve(conn, PIN_ALL);
    const struct process run =
        process_start("pmuctl run --pinned --wait -- opener watch hit=2 read");

    WAIT_UNTIL(strstr(broker_log(), "refused"), "the tool never asked");
    assert_ok(pmuc_release(pin));
    cr_assert_str_eq(process_finish(run).out, "2\n");
    /* More than the pool has can never come. */
    assert_contains(process_run(125, "pmuctl run --pinned --wait -- opener " FOUR "watch").err,
                    "not enough");
}

SYSTEM_TEST(run, counts_a_cpu_and_a_cgroup)
{
    setup();
    need_cpu_scope();
    need_cgroups();
    cgroup_make("job");

    const char *job = cgroup_directory("job");
    cr_assert_str_eq(
        process_run(0,
                    text("pmuctl run taskset 1 sh -c 'echo 0 >%s/cgroup.procs; opener pid=-1 cpu=0 "
                         "watch cgroup=%s watch hit=9 read'",
                         job, job))
            .out,
        "9\n9\n");
}

SYSTEM_TEST(run, event_that_is_reopened_without_a_child_says_so)
{
    setup();

    const struct outcome alone =
        process_run(0, "pmuctl run --strict opener onexec watch enable hit=2 read");

    cr_assert_str_eq(alone.out, "2\n");
    assert_contains(process_run(125, "pmuctl run --strict opener onexec watch fork enable").err,
                    "may be partial");
}

SYSTEM_TEST(run, unknown_bits_and_fields_are_refused_by_name)
{
    setup();

    const struct outcome bit = process_run(0, "pmuctl run opener newbit watch");
    const struct outcome field = process_run(0, "pmuctl run opener newfield watch");

    cr_assert_str_eq(bit.out, "EINVAL\n");
    assert_contains(bit.err, "a bit that pmuctl does not know");
    cr_assert_str_eq(field.out, "E2BIG\n");
    assert_contains(field.err, "a field, that pmuctl does not know");
}

SYSTEM_TEST(run, reads_fail_once_the_broker_has_died)
{
    setup();

    const struct blocked_command tool = run_to_gate("opener watch wait=gate hit=1 read");

    broker_kill();
    cr_assert_str_eq(blocked_command_finish(tool, 125).out, "EIO\n");
}

SYSTEM_TEST(run, user_gains_nothing_that_stat_would_refuse)
{
    need_run();
    need_users();
    need_watchpoints();
    broker_put_on_public_path();
    broker_start();

    const struct outcome outcome = process_run(
        0,
        text("%s pmuctl run opener watch hit=3 read pid=%d watch pid=-1 cpu=0 watch pid=0 cpu=-1 "
             "kernel watch",
             as_user(ALICE), broker_pid()));

    cr_assert_str_eq(outcome.out, "3\nEACCES\nEACCES\nEACCES\n");
    assert_contains(outcome.err, "kernel");
}

SYSTEM_TEST(run, at_paranoid_3_perf_is_exact_beside_a_monitor_and_is_told_how_to_sample)
{
    need_guest();
    need_run();
    broker_start();
    client_reserve(client_connect(), .events = distinct_events(0, 12), .scope = PMUC_SYSTEM);

    const char *run = text("%s pmuctl run --pinned --", as_user(ALICE));
    const char *stat =
        process_run(0, text("%s perf stat -x, -e instructions loop 20000000", run)).err;

    assert_near(strtod(report_field(stat, 0, 0), NULL), 20000000, 0.01);
    cr_assert_str_eq(report_field(stat, 0, 4), "100.00");
    cr_assert_str_eq(process_run(0, text("%s cat /proc/sys/kernel/perf_event_paranoid", run)).out,
                     "2\n");
    assert_contains(process_run(0, text("%s opener sample", run)).err, "'pmuctl record'");
}
