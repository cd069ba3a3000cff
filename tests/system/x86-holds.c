/* SPDX-License-Identifier: MIT */
/* Holds, direct leases, headroom, outsiders and the watchdog on counters that differ. */
#include "tests/support/x86.h"

#define CPU_PIN(list) .events = (list), .mode = PMUC_PINNED, .scope = PMUC_SYSTEM, .cpus = "0"

static struct pmuc_conn *setup(unsigned traits, const char *config)
{
    need_x86(traits);
    broker_start_with(config, "");
    return client_connect();
}

/* A direct lease and a pin that need the same counter exclude each other, whichever is first. */
static void assert_rivals(struct pmuc_conn *conn, const char *direct, const char *pinned)
{
    struct pmuc_lease *lease = client_reserve(conn, .events = direct, .flags = PMUC_DIRECT);

    assert_returns(client_ask(conn, CPU_PIN(pinned)), -EBUSY);
    loop_run(100000);
    assert_status(client_read(lease, 0), PMUC_EXACT);
    assert_ok(pmuc_release(lease));
    lease = client_reserve(conn, CPU_PIN(pinned));
    assert_returns(client_ask(conn, .events = direct, .flags = PMUC_DIRECT), -EBUSY);
    assert_ok(pmuc_release(lease));
}

SYSTEM_TEST(x86_holds, direct_lease_keeps_a_constrained_counter)
{
    struct pmuc_conn *conn = setup(X86_LOW_COUNTERS, "");

    assert_rivals(conn, x86_lows(9, 1), x86_lows(0, 4));
}

SYSTEM_TEST(x86_holds, direct_lease_keeps_a_fixed_counter_and_an_offcore_register)
{
    struct pmuc_conn *conn = setup(X86_INTEL, "");

    assert_rivals(conn, "r300:u", "r300");
    assert_rivals(conn, x86_offcores(9, 1), x86_offcores(0, 2));
}

SYSTEM_TEST(x86_holds, direct_lease_keeps_pairs_of_counters)
{
    struct pmuc_conn *conn = setup(X86_AMD, "");

    machine_set_watchdog(false);
    assert_rivals(conn, "r103:u,r203:u", "r403,r803");
}

/* perf 6.1 wants each PMU of a hybrid named. */
static const char *on_core(const char *terms)
{
    return text("%s/%s/u", x86_has(X86_HYBRID) ? "cpu_core" : "cpu", terms);
}

static void assert_perf_runs_throughout(const char *wrapper, const char *events)
{
    const char *output =
        process_run(0, text("%s perf stat -j -e '%s' known 10", wrapper, events)).err;
    const char *key = "\"pcnt-running\" : ";

    assert_contains(output, key);
    for (const char *at = output; (at = strstr(at, key)); at++)
        cr_assert_eq(strtod(at + strlen(key), NULL), 100, "%s", output);
    assert_lacks(output, "<not");
}

SYSTEM_TEST(x86_holds, hold_of_all_covers_the_fixed_counters)
{
    struct pmuc_conn *conn = setup(X86_TOPDOWN, "");

    client_reserve(conn, .scope = PMUC_SYSTEM,
                   .events = text("{%s,%s}", on_core("slots"), on_core("topdown-be-bound")));
    assert_perf_runs_throughout("pmuctl hold -n all --",
                                text("{%s,%s}", on_core("slots"), on_core("topdown-retiring")));
}

SYSTEM_TEST(x86_holds, hold_covers_constrained_counters_and_registers)
{
    struct pmuc_conn *conn = setup(X86_INTEL, "");

    client_reserve(conn, .scope = PMUC_SYSTEM,
                   .events = text("%s,%s", x86_lows(0, 2), x86_offcores(0, 2)));
    assert_perf_runs_throughout(
        "pmuctl hold -n 2 --", text("%s,%s", on_core("event=0xd1,umask=0x10"), x86_offcores(9, 1)));
}

SYSTEM_TEST(x86_holds, tool_within_its_hold_cannot_break_a_pin)
{
    struct pmuc_conn *conn = setup(X86_ONE_REF_CYCLES, "");

    client_reserve(conn, .events = "ref-cycles:u", .mode = PMUC_PINNED);
    assert_refused(client_ask(conn, .mode = PMUC_HOLD, .scope = PMUC_SYSTEM, .hold_counters = 1),
                   -EBUSY, "fixed counter");
    assert_ok(client_ask(conn, .mode = PMUC_HOLD, .scope = PMUC_SYSTEM, .events = "branches"));
}

SYSTEM_TEST(x86_holds, headroom_keeps_constrained_counters)
{
    struct pmuc_conn *conn = setup(X86_LOW_COUNTERS, "[pool core]\nheadroom = 2\n");

    assert_refused(client_ask(conn, CPU_PIN(x86_lows(0, 3))), -EBUSY, "keeps 2 free");
    client_reserve(conn, .events = x86_lows(0, 6), .scope = PMUC_SYSTEM);
    assert_perf_runs_throughout(
        "", text("%s,%s", on_core("event=0xd1,umask=0x10"), on_core("event=0xd1,umask=0x20")));
}

static void assert_outsider_refuses(struct pmuc_conn *conn, const char *theirs, const char *ours)
{
    const struct blocked_command outsider =
        blocked_command_start(text("perf stat -a -e '{%s}:D'", theirs));

    assert_refused(client_ask(conn, .events = ours, .mode = PMUC_PINNED), -EBUSY,
                   "outside the broker");
    assert_ok(client_ask(conn, .events = distinct_events(0, 1), .mode = PMUC_PINNED));
    blocked_command_finish(outsider, 0);
    assert_ok(client_ask(conn, .events = ours, .mode = PMUC_PINNED));
}

SYSTEM_TEST(x86_holds, task_pin_is_tried_against_outsiders_with_its_own_events)
{
    struct pmuc_conn *conn = setup(X86_INTEL, "");

    assert_outsider_refuses(conn, on_core("event=0,umask=3"), "instructions:u,r300:u");
    assert_outsider_refuses(conn, x86_offcores(0, 2), x86_offcores(9, 1));
}

SYSTEM_TEST(x86_holds, refusal_and_status_name_the_watchdog)
{
    struct pmuc_conn *conn = setup(0, "");
    const char *events = text("cycles,%s", distinct_events(0, COUNTERS));

    assert_refused(client_ask(conn, CPU_PIN(events)), -EBUSY, "kernel.nmi_watchdog=0");
    assert_lacks(pmuc_last_error(), "wait for room");
    assert_contains(client_pool(conn, "core").note, "NMI watchdog");
    machine_set_watchdog(false);
    assert_ok(client_ask(conn, CPU_PIN(events)));
}

#define FOUR_LLC "LLC-loads,LLC-load-misses,LLC-stores,LLC-store-misses"

SYSTEM_TEST(x86_holds, llc_events_need_offcore_registers)
{
    struct pmuc_conn *conn = setup(X86_INTEL, "");

    assert_returns(client_ask(conn, .events = FOUR_LLC, .mode = PMUC_PINNED), -EBUSY);
    client_reserve(conn, .events = distinct_events(0, 3), .scope = PMUC_SYSTEM);

    /* Three such events in one group would make these forks fail. */
    const json_t *rows =
        x86_stat(text("-e %s," FOUR_LLC " sh -c 'for i in $(seq 40); do known 1 || exit; done'",
                      distinct_events(10, 4)),
                 8);

    for (size_t row = 0; row < 8; row++)
        cr_assert_gt(report_number(json_array_get(rows, row), "raw"), 0);
}
