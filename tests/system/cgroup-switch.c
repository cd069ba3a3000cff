/* SPDX-License-Identifier: MIT */
/*
 * cgroup-switch: counting cgroups must not spoil CPU-wide counts, and flexible events must not keep
 * out a cgroup's pinned ones. All of it needs the guest's one CPU, with 6 counters that count
 * instructions exactly.
 */
#include <sys/syscall.h>

#include "tests/support/harness.h"

#define ON(name) .scope = PMUC_CGROUP, .cgroup = cgroup_path(name)
#define INSTRUCTIONS "instructions:u"
#define TOLERANCE 0.001

enum {
    ROUNDS = 100,
    A_TURN = 150000, /* instructions; a turn's system calls add a few dozen */
    B_TURN = 250000,
};

static void cgroups_start(const char *method)
{
    need_guest();
    cgroup_start_broker(method, "");
    cgroup_make("a");
    cgroup_make("b");
}

static pid_t player_start(const char *cgroup, unsigned long turn, int from, int to)
{
    const pid_t pid = process_fork();
    char ball;

    if (pid == 0) {
        /* In a process with threads, read() and write() take 200 instructions a turn. */
        for (int i = 0; i < ROUNDS && syscall(SYS_read, from, &ball, 1) == 1; i++) {
            loop_run(turn);
            if (syscall(SYS_write, to, &ball, 1) != 1)
                _exit(1);
        }
        _exit(0);
    }
    cgroup_move(cgroup, pid);
    return pid;
}

struct match {
    pid_t a, b;
    int to_a[2], to_b[2];
};

static struct match match_prepare(void)
{
    struct match match;

    cr_assert(pipe(match.to_a) == 0 && pipe(match.to_b) == 0);
    match.a = player_start("a", A_TURN, match.to_a[0], match.to_b[1]);
    match.b = player_start("b", B_TURN, match.to_b[0], match.to_a[1]);
    return match;
}

/* A task in each cgroup takes ROUNDS turns, waking the other after each. */
static void match_play(struct match match)
{
    cr_assert_eq(write(match.to_a[1], "", 1), 1);
    cr_assert_eq(process_reap(match.a), 0);
    cr_assert_eq(process_reap(match.b), 0);
    for (int end = 0; end < 2; end++) {
        close(match.to_a[end]);
        close(match.to_b[end]);
    }
}

static void assert_counted(struct pmuc_lease *lease, double instructions)
{
    const struct pmuc_count count = client_read(lease, 0);

    assert_status(count, PMUC_EXACT);
    assert_near(count.value, instructions, TOLERANCE);
}

static struct pmuc_lease *pin(const char *cgroup, const char *events)
{
    return client_reserve(client_connect(), ON(cgroup), .events = events, .mode = PMUC_PINNED);
}

/* The guest's cycle counter ticks once a nanosecond, so it shows any time that the PMU is off. */
static double match_measure(struct pmuc_lease *wide, const char *what)
{
    const struct match match = match_prepare();
    struct pmuc_count before[2], after[2], user, cycles;

    assert_ok(pmuc_read(wide, before, 2));
    match_play(match);
    assert_ok(pmuc_read(wide, after, 2));
    assert_ok(pmuc_interval(&before[0], &after[0], &user));
    assert_ok(pmuc_interval(&before[1], &after[1], &cycles));

    const double lost_ns = (double)cycles.enabled_ns - (double)cycles.raw;

    cr_log_info("CPU-wide pin, %s: %s; missed %.0f of %" PRIu64 " cycles (%.3f%%), %.0f a turn; "
                "%" PRIu64 " ns not running; %" PRIu64 " user instructions",
                what, pmuc_status_name(cycles.status), lost_ns, cycles.enabled_ns,
                100 * lost_ns / (double)cycles.enabled_ns, lost_ns / (2 * ROUNDS),
                cycles.enabled_ns - cycles.running_ns, user.raw);
    assert_status(user, PMUC_EXACT);
    cr_assert_geq(user.value, (uint64_t)ROUNDS * (A_TURN + B_TURN));
    return lost_ns / (double)cycles.enabled_ns;
}

CGROUP_TEST(cgroup_switch, a_cpu_wide_pin_and_two_cgroups_are_all_counted)
{
    cgroups_start(method);

    struct pmuc_lease *wide = client_reserve(client_connect(), .scope = PMUC_SYSTEM,
                                             .events = INSTRUCTIONS ",cycles", .mode = PMUC_PINNED);
    const double lost_alone = match_measure(wide, "alone");
    struct pmuc_lease *a = pin("a", INSTRUCTIONS), *b = pin("b", INSTRUCTIONS);
    const double lost = match_measure(wide, text("beside cgroups by %s", method));

    assert_method(a, method);
    assert_counted(a, ROUNDS * A_TURN);
    assert_counted(b, ROUNDS * B_TURN);
    cr_log_info("by %s the cgroups read %" PRIu64 " and %" PRIu64 ", for loops of %d and %d",
                method, client_read(a, 0).value, client_read(b, 0).value, ROUNDS * A_TURN,
                ROUNDS * B_TURN);
    if (strcmp(method, "bpf") == 0)
        cr_assert_lt(lost, lost_alone + TOLERANCE);
}

CGROUP_TEST(cgroup_switch, a_cgroups_pin_beats_flexible_leases_that_want_every_counter)
{
    cgroups_start(method);

    struct pmuc_lease *early = client_reserve(client_connect(), .scope = PMUC_SYSTEM,
                                              .events = distinct_events(0, COUNTERS));
    struct pmuc_lease *a = pin("a", INSTRUCTIONS), *b = pin("b", INSTRUCTIONS);
    struct pmuc_lease *late = client_reserve(client_connect(), .scope = PMUC_SYSTEM,
                                             .events = distinct_events(COUNTERS, COUNTERS));

    match_play(match_prepare());
    assert_method(a, method);
    assert_counted(a, ROUNDS * A_TURN);
    assert_counted(b, ROUNDS * B_TURN);
    assert_status(client_read(early, 0),
                  strcmp(method, "kernel") == 0 ? PMUC_PARTIAL : PMUC_SCALED);
    assert_status(client_read(late, 0), strcmp(method, "kernel") == 0 ? PMUC_PARTIAL : PMUC_SCALED);
}

CGROUP_TEST(cgroup_switch, sliced_leases_estimate_well)
{
    cgroups_start(method);

    const char *events = text(GENERAL_INSTRUCTIONS ",%s", distinct_events(0, COUNTERS - 3));
    struct pmuc_lease *a = client_reserve(client_connect(), ON("a"), .events = events);
    struct pmuc_lease *b = client_reserve(client_connect(), ON("b"), .events = events);

    client_reserve(client_connect(), .scope = PMUC_SYSTEM, .events = distinct_events(10, COUNTERS));
    match_play(match_prepare());
    match_play(match_prepare());
    assert_method(a, method);
    assert_status(client_read(a, 0), PMUC_SCALED);
    assert_near(client_read(a, 0).value, 2 * ROUNDS * A_TURN, 0.1);
    assert_near(client_read(b, 0).value, 2 * ROUNDS * B_TURN, 0.1);
}

SYSTEM_TEST(cgroup_switch, siblings_whose_events_do_not_fit_together_reuse_counters)
{
    cgroups_start("bpf");

    struct pmuc_lease *a =
        pin("a", text(GENERAL_INSTRUCTIONS ",%s", distinct_events(0, COUNTERS - 2)));

    assert_method(a, "bpf");
    match_play(match_prepare());

    struct pmuc_lease *b = pin("b", distinct_events(10, COUNTERS - 1));

    assert_method(a, "kernel");
    assert_method(b, "kernel");
    match_play(match_prepare());
    assert_counted(a, 2 * ROUNDS * A_TURN);
    for (size_t row = 0; row < COUNTERS - 1; row++) {
        assert_status(client_read(a, row), PMUC_EXACT);
        assert_status(client_read(b, row), PMUC_EXACT);
        cr_assert_gt(client_read(b, row).running_ns, 0);
    }
}

SYSTEM_TEST(cgroup_switch, a_pin_does_not_move_for_a_flexible_lease)
{
    cgroups_start("bpf");

    struct pmuc_lease *a = pin("a", distinct_events(0, COUNTERS - 1));

    client_reserve(client_connect(), ON("b"), .events = distinct_events(10, COUNTERS - 1));
    assert_method(a, "bpf");
}

SYSTEM_TEST(cgroup_switch, a_pin_does_not_move_while_its_cgroup_contains_the_broker)
{
    cgroups_start("bpf");
    cgroup_move("a", broker_pid());

    struct pmuc_lease *a = pin("a", distinct_events(0, COUNTERS - 1));

    assert_returns(client_ask(client_connect(), ON("b"),
                              .events = distinct_events(10, COUNTERS - 1), .mode = PMUC_PINNED),
                   -EBUSY);
    assert_method(a, "bpf");
    assert_status(client_read(a, 0), PMUC_EXACT);
}

CGROUP_TEST(cgroup_switch, nested_pins_add_up)
{
    cgroups_start(method);

    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *outer = pin("", distinct_events(0, COUNTERS - 2));

    assert_returns(client_ask(conn, ON("a"), .events = distinct_events(10, 3), .mode = PMUC_PINNED),
                   -EBUSY);

    struct pmuc_lease *inner = pin("a", text(GENERAL_INSTRUCTIONS ",%s", distinct_events(10, 1)));

    assert_returns(client_ask(conn, .scope = PMUC_SYSTEM, .events = distinct_events(11, 1),
                              .mode = PMUC_PINNED),
                   -EBUSY);
    match_play(match_prepare());
    assert_method(inner, method);
    assert_counted(inner, ROUNDS * A_TURN);
    assert_status(client_read(outer, COUNTERS - 3), PMUC_EXACT);
}

SYSTEM_TEST(cgroup_switch, a_users_cgroup_pin_takes_no_time_from_a_cpu_wide_pin)
{
    need_users();
    cgroups_start("bpf");
    cr_assert_eq(chown(cgroup_directory("a"), ALICE, ALICE), 0);

    struct pmuc_lease *hers = client_reserve(client_connect_as(ALICE), ON("a"),
                                             .events = INSTRUCTIONS, .mode = PMUC_PINNED);

    assert_method(hers, "bpf");

    /* Root's lease on a sibling would fit only if both moved to the kernel's cgroup events. */
    assert_returns(client_ask(client_connect(), ON("b"), .events = distinct_events(0, COUNTERS),
                              .mode = PMUC_PINNED),
                   machine_has_instruction_counter() ? 0 : -EBUSY);
    assert_method(hers, "bpf");
}
