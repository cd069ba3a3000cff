/* SPDX-License-Identifier: MIT */
/*
 * A pinned count of a forking job through RESTARTS restarts and as many kills, beside leases in
 * every scope and mode, and random clients.
 */
#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/support/churn.h"
#include "tests/support/random_client.h"
#include "tests/support/restart.h"

enum {
    HITS = 5,
    EXACT_SLOT = SLOTS - 1, /* no random client watches this slot */
    LAPS = 8,
    ROUND_US = 20000,
    MEMORY_SLACK_KB = 1024,
    RESTORE_STEPS = 1500, /* roughly the trap's steps in a restore and a few requests */
};

/* This struct is in memory shared with the job. */
static struct forking_job {
    atomic_bool may_run;
    atomic_ulong hits; /* by the children that have been reaped */
} * job;

static struct dice dice = {2};
static struct trap *trap;
static struct pmuc_conn *conn;
static struct pmuc_lease *bystanders[SCOPES][MODES];

static void job_run(void)
{
    slots_map();
    for (;; usleep(machine_is_guest() ? 10000 : 1000)) {
        if (!job->may_run) {
            raise(SIGSTOP);
            continue;
        }

        const pid_t child = fork();

        if (child == 0) {
            slot_hit(EXACT_SLOT, HITS);
            _exit(0);
        }
        if (child < 0 || waitpid(child, NULL, 0) != child)
            _exit(1);
        job->hits += HITS;
    }
}

static void job_park(pid_t pid)
{
    job->may_run = false;
    cr_assert_eq(waitpid(pid, NULL, WUNTRACED), pid);
    process_await_sleep(pid);
}

static pid_t job_start_parked(void)
{
    job = mmap(NULL, sizeof *job, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(job, MAP_FAILED);

    const pid_t pid = process_fork();

    if (!pid)
        job_run();
    job_park(pid);
    return pid;
}

static void assert_job_is_exact(struct pmuc_lease *pin, unsigned round)
{
    const uint64_t least = job->hits;
    const struct pmuc_count count = client_read(pin, 0);

    cr_assert(count.status == PMUC_EXACT && count.value >= least && count.value <= job->hits + HITS,
              "round %u: %" PRIu64 " (%s, for %#" PRIx64 ") after %" PRIu64 " hits", round,
              count.value, pmuc_status_name(count.status), count.reasons, least);
}

/* The kernel's own count of the job's instructions, which the broker knows nothing of. */
static int reference_open(pid_t pid)
{
    struct perf_event_attr attr = {.type = PERF_TYPE_HARDWARE,
                                   .size = sizeof attr,
                                   .config = PERF_COUNT_HW_INSTRUCTIONS,
                                   .pinned = 1,
                                   .inherit = 1,
                                   .exclude_kernel = 1,
                                   .exclude_hv = 1};
    const int fd = (int)syscall(SYS_perf_event_open, &attr, pid, -1, -1, PERF_FLAG_FD_CLOEXEC);

    cr_assert_geq(fd, 0, "%s", strerror(errno));
    return fd;
}

/* Each scope has a hold on a target of its own, so that the holds leave the clients some room. */
static void bystanders_reserve(struct cgroup_task task)
{
    for (unsigned scope = 0; scope < SCOPES; scope++) {
        for (unsigned mode = 0; mode < MODES; mode++) {
            struct pmuc_request request = PMUC_REQUEST(.scope = scope, .mode = mode);

            if (scope == PMUC_CGROUP)
                request.cgroup = cgroup_path("bystander");
            else if (scope != PMUC_SYSTEM)
                request.pid = mode == PMUC_HOLD ? puppet_start().pid : task.pid;
            if (mode == PMUC_HOLD) {
                request.hold_pmu = "breakpoint";
                request.hold_counters = 1;
            } else {
                request.events = FAULTS;
            }
            bystanders[scope][mode] = client_reserve_request(conn, &request);
        }
    }
}

/* A task also faults on a page that compaction is moving, so the leases must agree on the extra. */
static void assert_bystanders_are_exact(uint64_t faults)
{
    const uint64_t counted = client_read(bystanders[PMUC_THREAD][PMUC_PINNED], 0).value;

    cr_assert_geq(counted, faults);
    assert_near(counted, faults, 0.01);
    for (unsigned scope = 0; scope < SCOPES; scope++) {
        for (unsigned mode = PMUC_FLEXIBLE; mode <= PMUC_PINNED; mode++) {
            if (scope == PMUC_SYSTEM)
                assert_status(client_read(bystanders[scope][mode], 0), PMUC_EXACT);
            else
                assert_exact(bystanders[scope][mode], 0, counted);
        }
    }
}

/* One kill in three is followed by another, at a random system call of the restore or soon after.
 */
static void server_kill(void)
{
    if (!dice_one_in(&dice, 3)) {
        restart_by(BY_KILL);
        return;
    }
    restart_pause();
    trap->countdown = 1 + dice_roll(&dice, RESTORE_STEPS);
    restart_resume();
    trap->countdown = 0;
}

struct footprint {
    int descriptors;
    const char *kinds; /* of the descriptors, for a failure's message */
    long server_kb, keeper_kb, files_kb;
};

static const char *descriptors_by_kind(void)
{
    return process_run(
               0, text("sh -c 'ls -l /proc/%d/fd | sed \"s/.*-> //; s/[0-9]//g\" | sort | uniq -c'",
                       broker_keeper()))
        .out;
}

static struct footprint footprint_measure(void)
{
    return (struct footprint){churn_descriptors(), descriptors_by_kind(),
                              process_memory_kb(broker_pid()), process_memory_kb(broker_keeper()),
                              churn_memfds_kb("")};
}

static void assert_has_not_grown(struct footprint first, unsigned round)
{
    const unsigned long deadline = clock_ms(CLOCK_MONOTONIC) + 30000;

    /* This polls seldom, because each look costs an emulated machine much. */
    while (churn_descriptors() > first.descriptors && clock_ms(CLOCK_MONOTONIC) < deadline)
        usleep(100000);

    const struct footprint now = footprint_measure();

    cr_log_info("round %u: %d descriptors; %ld kB in the server, %ld in the keeper, %ld in memfds",
                round, now.descriptors, now.server_kb, now.keeper_kb, now.files_kb);
    cr_assert_leq(now.descriptors, first.descriptors, "from:\n%sto:\n%s", first.kinds, now.kinds);
    restart_sleeper(); /* fails if the keeper has gained a child */
    cr_assert_leq(now.files_kb, first.files_kb + MEMORY_SLACK_KB);
    if (machine_is_sanitized())
        return;
    cr_assert_leq(now.server_kb, first.server_kb + MEMORY_SLACK_KB);
    cr_assert_leq(now.keeper_kb, first.keeper_kb + MEMORY_SLACK_KB);
}

static void assert_every_counter_is_free(pid_t pid)
{
    text_to_file("broker.conf", "");
    assert_ok(pmuc_reload(conn));
    client_disconnect_all();
    cr_assert_eq(client_leases(client_connect()), 0);
    WAIT_UNTIL(broker_descriptors("[perf_event]") == 0, "%d events stay open",
               broker_descriptors("[perf_event]"));
    cr_assert_eq(machine_free_watchpoints(pid), 4);
    if (machine_is_guest())
        cr_assert_eq(machine_counters_on(0), COUNTERS);
}

SYSTEM_TEST(restart, soak)
{
    const char *setting = getenv("RESTARTS");
    const unsigned rounds = setting ? (unsigned)strtoul(setting, NULL, 10) : 16;
    struct footprint first = {0};

    need_cpu_scope();
    need_watchpoints();
    need_cgroups();
    if (machine_is_guest())
        need_guest();
    trap = restart_trap();

    const pid_t pid = job_start_parked();
    const int reference = machine_is_guest() ? reference_open(pid) : -1;

    churn_start(machine_is_guest() ? "[pool core]\nheadroom = 1\n" : "", pid);
    conn = client_connect();
    cgroup_make("bystander");

    const struct cgroup_task task = cgroup_task_start("bystander");
    struct pmuc_lease *pin = client_reserve(
        conn, .mode = PMUC_PINNED, .pid = pid,
        .events = text("%s%s", watchpoints(EXACT_SLOT, 1), reference < 0 ? "" : ",instructions:u"));

    bystanders_reserve(task);
    job->may_run = true;
    kill(pid, SIGCONT);
    for (unsigned round = 1; round <= rounds; round++) {
        deadline_start();
        churn_round(conn, ROUND_US);
        restart_by(ON_REQUEST);
        assert_job_is_exact(pin, round);
        churn_round(conn, ROUND_US);
        server_kill();
        assert_job_is_exact(pin, round);
        cgroup_task_do(task, .faults = 100);
        assert_bystanders_are_exact(100 * (uint64_t)round);
        if (round % (rounds / LAPS + 10) && round < rounds)
            continue;
        churn_settle(conn, 1 + SCOPES * MODES);
        if (!first.descriptors)
            first = footprint_measure();
        assert_has_not_grown(first, round);
    }
    job_park(pid);
    assert_exact(pin, 0, job->hits);
    if (reference >= 0) {
        uint64_t instructions;

        cr_assert_eq(read(reference, &instructions, sizeof instructions), 8);
        close(reference);
        assert_exact(pin, 1, instructions);
    }
    cr_assert_eq(client_total(conn, "restarts", "", ""), rounds);
    cr_assert_geq(client_total(conn, "crashes", "", ""), rounds);
    cr_log_info("%u restarts and %" PRIu64 " kills; the job forked %lu times", rounds,
                client_total(conn, "crashes", "", ""), job->hits / HITS);
    /* A short run has too few clients to try every scope and mode. */
    if (rounds >= 200)
        churn_report();
    assert_every_counter_is_free(pid);
}
