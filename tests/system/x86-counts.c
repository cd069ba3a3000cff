/* SPDX-License-Identifier: MIT */
/* Known counts and profiles from every kind of counter that Intel's and AMD's drivers have. */
#include "tests/support/x86.h"

enum {
    LOOP = 50000000,
};

static struct known_event events[32];
static size_t n_events;

static void add(struct known_event event)
{
    events[n_events++] = event;
}

/* Returns how many general counters they take. */
static unsigned add_special_events(bool watchdog)
{
    add((struct known_event){"instructions:u", 1});
    add((struct known_event){"cycles:u", 8});
    if (x86_has(X86_AMD)) {
        add(x86_raw(0x03, 0xff)); /* a pair of counters */
        return 4;
    }
    add((struct known_event){"r300:u", 3});
    add(x86_offcore(0x10001));
    add(x86_offcore(0x10002));
    add(x86_raw(0xd1, 1));
    if (x86_has(X86_TOPDOWN)) {
        add((struct known_event){"slots:u", x86_slots_rate()});
        add((struct known_event){"topdown-retiring:u", x86_slots_rate() * 102 / 255});
    }
    return 3 + watchdog;
}

static void count_with_every_counter(bool watchdog)
{
    const char *list = "";

    need_x86(0);
    machine_set_watchdog(watchdog);
    broker_start();
    for (unsigned taken = add_special_events(watchdog); taken < COUNTERS; taken++)
        add(x86_raw(0xc5, taken));
    for (size_t e = 0; e < n_events; e++)
        list = text("%s%s%s", list, e ? "," : "", events[e].name);

    /* An E-core has fewer counters than these events need. */
    const char *cpus = x86_has(X86_HYBRID) ? "-C 0" : "";
    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *monitor =
        client_reserve(conn, .scope = PMUC_SYSTEM,
                       .events = text("cycles,instructions,%s", distinct_events(0, 10)));
    const json_t *rows =
        x86_stat(text("--pinned %s %s -e %s -- loop %d fork", cpus, *cpus ? "-a" : "", list, LOOP),
                 n_events);
    const double instructions = x86_exact(rows, 0);

    assert_near(instructions, LOOP, 0.02);
    for (size_t e = 1; e < n_events; e++)
        cr_assert_float_eq(x86_exact(rows, e), instructions * events[e].rate,
                           *cpus ? 0.001 * LOOP * events[e].rate : 64,
                           "%s is %.0f for %.0f instructions", events[e].name, x86_exact(rows, e),
                           instructions);
    assert_returns(client_ask(conn, .mode = PMUC_PINNED, .cpus = "0",
                              .events = text("%s,%s", list, distinct_events(0, 1))),
                   -EBUSY);
    loop_run(LOOP);
    cr_assert_gt(client_read(monitor, 2).running_ns, 0);
}

SYSTEM_TEST(x86_counts, forking_job_pins_every_counter_beside_the_watchdog)
{
    count_with_every_counter(true);
}

SYSTEM_TEST(x86_counts, forking_job_pins_every_counter_without_the_watchdog)
{
    count_with_every_counter(false);
}

SYSTEM_TEST(x86_counts, pin_counts_to_the_instruction)
{
    need_x86(0);
    broker_start();
    client_reserve(client_connect(), .scope = PMUC_SYSTEM, .events = distinct_events(0, 12));
    cr_assert_eq(x86_exact(x86_stat("--pinned -e instructions:u known 10", 1), 0), 10000000);
}

/* `rows` are those of TOPDOWN. The register holds fractions of 255, which the kernel rounds. */
static void assert_topdown(const double *rows, double instructions, double tolerance)
{
    static const double parts[] = {255, 102, 17, 51, 85};

    for (size_t r = 0; r < 5; r++)
        assert_near(rows[r], instructions * x86_slots_rate() * parts[r] / 255, tolerance);
}

static void assert_topdown_lease(struct pmuc_lease *lease, double instructions)
{
    double rows[5];

    for (size_t r = 0; r < 5; r++) {
        assert_status(client_read(lease, r), PMUC_EXACT);
        rows[r] = (double)client_read(lease, r).value;
    }
    assert_topdown(rows, instructions, 0.02);
}

SYSTEM_TEST(x86_topdown, is_counted_with_or_without_braces)
{
    static const char *const spellings[] = {
        "'{" TOPDOWN "}:u'",
        "slots:u,topdown-retiring:u,topdown-bad-spec:u,topdown-fe-bound:u,topdown-be-bound:u"};
    double counts[5];

    need_x86(X86_TOPDOWN);
    broker_start();
    for (size_t s = 0; s < 2; s++) {
        const json_t *rows = x86_stat(text("-e %s known 10", spellings[s]), 5);

        for (size_t r = 0; r < 5; r++)
            counts[r] = x86_exact(rows, r);
        assert_topdown(counts, 10000000, 0.0001);
    }
}

SYSTEM_TEST(x86_topdown, slots_may_come_late_or_be_left_out)
{
    need_x86(X86_TOPDOWN);
    broker_start();

    const double slots = 10000000 * x86_slots_rate();
    const json_t *rows = x86_stat("-e '{instructions,slots,topdown-retiring}:u' known 10", 3);

    cr_assert_eq(x86_exact(rows, 0), 10000000);
    assert_near(x86_exact(rows, 1), slots, 0.0001);
    assert_near(x86_exact(rows, 2), slots * 0.4, 0.0001);
    assert_near(x86_exact(x86_stat("-e topdown-retiring:u known 10", 1), 0), slots * 0.4, 0.0001);
}

SYSTEM_TEST(x86_topdown, reads_right_in_a_direct_lease)
{
    need_x86(X86_TOPDOWN);
    broker_start();

    struct pmuc_lease *lease =
        client_reserve(client_connect(), .events = "{" TOPDOWN "}:u", .flags = PMUC_DIRECT);

    for (int turn = 0; turn < 5; turn++) {
        loop_run(LOOP / 5);
        usleep(1000);
    }
    assert_topdown_lease(lease, LOOP);
}

SYSTEM_TEST(x86_topdown, reads_right_on_a_running_process)
{
    need_x86(X86_TOPDOWN);
    broker_start();

    const struct puppet job = puppet_start();
    struct pmuc_lease *lease =
        client_reserve(client_connect(), .events = "{" TOPDOWN "}:u", .pid = job.pid);

    puppet_do(job, text("loop %d", LOOP));
    assert_topdown_lease(lease, LOOP);
}

CGROUP_TEST(x86_topdown, reads_right_on_a_cgroup)
{
    need_x86(X86_TOPDOWN);
    cgroup_start_broker(method, "");

    const struct puppet job = puppet_start();
    struct pmuc_lease *lease = client_reserve(client_connect(), .events = "{" TOPDOWN "}:u",
                                              .scope = PMUC_CGROUP, .cgroup = cgroup_make("a"));

    cgroup_move("a", job.pid);
    puppet_do(job, text("loop %d", LOOP));
    assert_topdown_lease(lease, LOOP);
}

/* The kernel loses the count if `slots` runs as an ordinary counter before a metric joins it. */
SYSTEM_TEST(x86_topdown, cpu_wide_group_keeps_its_count_while_a_task_keeps_waking)
{
    need_x86(X86_TOPDOWN | X86_TWO_CPUS);
    if (x86_has(X86_HYBRID))
        harness_skip("needs two CPUs with top-down metrics");
    broker_start();

    struct pmuc_conn *conn = client_connect();
    const struct puppet job = puppet_start(), waker = puppet_start();

    puppet_do(job, "cpu 1");
    puppet_do(waker, "cpu 1");
    puppet_tell(waker, "doze 700");
    for (int round = 0; round < 40; round++) {
        struct pmuc_lease *lease =
            client_reserve(conn, .scope = PMUC_SYSTEM, .cpus = "1",
                           .events = "{slots,instructions,topdown-retiring}:u");

        puppet_do(job, "loop 2000000");
        assert_near(client_read(lease, 0).value,
                    (double)client_read(lease, 1).value * x86_slots_rate(), 0.02);
        assert_ok(pmuc_release(lease));
    }
}

static double count_of(const char *script, const char *words)
{
    double count = 0;

    for (const char *at = script; (at = strstr(at, words)); at++)
        count++;
    return count;
}

SYSTEM_TEST(x86_record, pebs_gives_the_known_profile)
{
    need_x86(X86_PEBS);
    broker_start();
    process_run(0, "pmuctl record -e instructions:upp -c 100003 known 40");
    assert_contains(process_run(0, "perf evlist -v").out, "precise_ip: 2");

    const char *script = process_run(0, "perf script -G -F ip,sym").out;

    assert_near(count_of(script, " hot\n"), 300, 0.01);
    assert_near(count_of(script, " cold\n"), 100, 0.02);
}

SYSTEM_TEST(x86_record, branch_stacks_give_the_known_profile)
{
    need_x86(X86_INTEL);
    broker_start();
    process_run(0, "pmuctl record -b -e instructions:u -c 100003 known 40");

    const char *script = process_run(0, "perf script -F brstacksym").out;

    assert_near(count_of(script, " hot+0x3/hot+0x0/"), 3 * count_of(script, " cold+0x3/cold+0x0/"),
                0.03);
    cr_assert_geq(count_of(script, " cold+0x3/cold+0x0/"), 99 * 15);
}

SYSTEM_TEST(x86_counts, vendor_event_keeps_the_top_half_of_config1)
{
    struct pmuc_snapshot *encodings;
    struct pmuc_encoding encoding;

    need_x86(X86_INTEL);
    if (!x86_is("sapphirerapids"))
        harness_skip("needs Sapphire Rapids");
    if (access(PMUBROKER_DATADIR "/pmubroker/events", F_OK) < 0)
        harness_skip("needs the tables of 'make events'");
    broker_start();
    assert_ok(pmuc_encode(client_connect(), "ocr.demand_data_rd.local_dram", &encodings));
    cr_assert_eq(pmuc_snapshot_encoding(encodings, 0, &encoding), 1);
    cr_assert_eq(encoding.config1, 0x104000001);
    pmuc_snapshot_free(encodings);
}
