/* SPDX-License-Identifier: MIT */
/* Branch stacks through the daemon: on a simulated machine, and on hardware where there is any. */
#include <linux/perf_event.h>
#include <sys/syscall.h>

#include "tests/support/harness.h"

enum {
    CALLS = PMUC_BRANCH_USER | PMUC_BRANCH_ANY_CALL,
    CONDITIONS = PMUC_BRANCH_USER | PMUC_BRANCH_CONDITIONAL,
    SAMPLES_WANTED = 50,
};

#define BRANCHES(filter)                                                                           \
    .events = "cycles:u", .scope = PMUC_THREAD, .pid = gettid(), .sample_frequency = 2000,         \
    .branch_filter = (filter)

/* The guest has no branch recorder either, so this test is skipped there too. */
static void need_recorder(void)
{
    struct perf_event_attr attr = {
        .size = sizeof attr,
        .type = PERF_TYPE_HARDWARE,
        .config = PERF_COUNT_HW_CPU_CYCLES,
        .sample_period = 1000000,
        .sample_type = PERF_SAMPLE_BRANCH_STACK,
        .branch_sample_type = CONDITIONS,
        .disabled = 1,
        .exclude_kernel = 1,
        .exclude_hv = 1,
    };
    const int fd = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);

    if (fd < 0)
        harness_skip("this machine has no branch recorder");
    close(fd);
}

/* This loop is the only code in its section, and it calls nothing. */
extern const char spin_start[] __asm__("__start_spin_text"), spin_end[] __asm__("__stop_spin_text");

__attribute__((noinline, section("spin_text"), no_sanitize("address", "undefined"))) static void
spin(void)
{
    for (volatile unsigned round = 0; round < 300000; round++)
        continue;
}

static bool is_in_spin(uint64_t address)
{
    return address >= (uintptr_t)spin_start && address < (uintptr_t)spin_end;
}

struct record_summary {
    unsigned samples; /* samples that have branches */
    unsigned loops;   /* branches within spin() */
};

static bool record_summary_is_enough(struct record_summary *summary, struct pmuc_lease *lease)
{
    struct pmuc_record record;
    int result;

    spin();
    while ((result = pmuc_next_record(lease, &record)) == 1) {
        if (!record.n_branches)
            continue;
        cr_assert(record.pid == getpid() && record.tid == gettid());
        summary->samples++;
        for (uint32_t b = 0; b < record.n_branches; b++)
            summary->loops +=
                is_in_spin(record.branches[b].from) && is_in_spin(record.branches[b].to);
    }
    assert_ok(result);
    return summary->samples >= SAMPLES_WANTED;
}

static struct record_summary lease_record_summary(struct pmuc_lease *lease)
{
    struct record_summary summary = {0};

    WAIT_UNTIL(record_summary_is_enough(&summary, lease), "only %u samples had branches",
               summary.samples);
    return summary;
}

static void check_sharing_and_refusal(void)
{
    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *first = client_reserve(conn, BRANCHES(CONDITIONS), .mode = PMUC_PINNED);
    struct pmuc_lease *second = client_reserve(conn, BRANCHES(CONDITIONS), .mode = PMUC_PINNED);

    assert_refused(client_ask(conn, BRANCHES(CALLS), .mode = PMUC_PINNED), -EBUSY,
                   "branch recorder");
    struct pmuc_lease *flexible = client_reserve(conn, BRANCHES(CALLS), .label = "calls");
    assert_state(conn, "calls", "starved");
    cr_assert_eq(client_pool(conn, "branch").pinned, 1);
    lease_record_summary(first);
    lease_record_summary(second);
    assert_ok(pmuc_release(first));
    assert_ok(pmuc_release(second));
    lease_record_summary(flexible);
}

SYSTEM_TEST(branch_stack, a_simulated_recorder_is_shared_or_refused)
{
    broker_start_for_sampling("--simulate amd-zen");
    check_sharing_and_refusal();
    process_run(0, "pmuctl hold --pmu branch -n 1 -- true");
}

SYSTEM_TEST(branch_stack, a_real_recorder_is_shared_or_refused)
{
    need_recorder();
    broker_start_for_sampling("");
    check_sharing_and_refusal();
}

SYSTEM_TEST(branch_stack, filters_that_take_turns_on_a_real_recorder_do_not_mix)
{
    need_recorder();
    broker_start_for_sampling("");
    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *calls = client_reserve(conn, BRANCHES(CALLS));
    struct pmuc_lease *conditions = client_reserve(conn, BRANCHES(CONDITIONS));

    cr_assert_gt(lease_record_summary(conditions).loops, 0);
    cr_assert_eq(lease_record_summary(calls).loops, 0);
    assert_status(client_read(calls, 0), PMUC_SCALED);
}
