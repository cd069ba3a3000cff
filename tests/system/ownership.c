/* SPDX-License-Identifier: MIT */
/* ownership = enforce. The LSM program affects the whole machine, so these tests need the guest. */
#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include "tests/support/restart.h"

#define ENFORCE "[broker]\nownership = enforce\n"
#define PERF "perf stat -x, -e instructions:u"
#define HOLD "pmuctl hold -n 1"

/* This is stricter than need_guest(), which an environment variable can satisfy. */
static void need_throwaway_kernel(bool can_enforce)
{
    struct utsname kernel;

    need_guest();
    assert_contains(text_of_file("/proc/cmdline"), "PMUBROKER_TEST_GUEST=");
    assert_contains(text_of_file("/init"), "@@GUEST-EXIT");
    cr_assert_eq(uname(&kernel), 0);
    if ((strverscmp(kernel.release, strcmp(kernel.machine, "x86_64") ? "6.4" : "5.11") >= 0) !=
        can_enforce)
        harness_skip("needs the other of the guest's two kernels");
}

static struct pmuc_conn *enforcing_broker_start(void)
{
    need_throwaway_kernel(true);
    broker_start_with(ENFORCE, "");
    return client_connect();
}

/* Returns 0 or a negative errno. */
static int try_event(uint32_t type, uint64_t config, bool backward, pid_t task, int cpu)
{
    const struct perf_event_attr attr = {.size = sizeof(attr),
                                         .type = type,
                                         .config = config,
                                         .disabled = 1,
                                         .write_backward = backward};
    const long fd = syscall(SYS_perf_event_open, &attr, task, cpu, -1, 0);

    return fd < 0 ? -errno : close((int)fd);
}

static int try_instructions(pid_t task, int cpu)
{
    return try_event(PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS, false, task, cpu);
}

static void assert_perf_counts(const char *wrapper)
{
    const char *output = process_run(0, text("%s " PERF " -- loop 2000000", wrapper)).err;

    assert_near(strtod(report_field(output, 0, 0), NULL), 2000000, 0.2);
}

static void assert_perf_is_refused(void)
{
    assert_contains(process_run(255, PERF " -- true").err, "No permission");
}

SYSTEM_TEST(ownership, a_kernel_that_cannot_enforce_it_stops_the_start)
{
    need_throwaway_kernel(false);
    text_to_file("broker.conf", ENFORCE);

    const char *log =
        process_run(1, text("pmubrokerd --socket %s --config broker.conf", broker_socket())).err;

    assert_contains(log, "'ownership = enforce' cannot be had: the kernel does not ");
    assert_contains(log, "or remove the setting");
    cr_assert_eq(try_instructions(0, -1), 0);
}

static void check_only_the_core_pmu_is_refused_by_any_name(void)
{
    const char *path =
        process_run(
            0,
            "sh -c 'ls -d /sys/bus/event_source/devices/[ac][rp][mu]* | tail -1 | xargs echo -n'")
            .out;
    const uint32_t core = (uint32_t)strtoul(text_of_file(text("%s/type", path)), NULL, 10);

    cr_assert_eq(try_instructions(0, -1), -EPERM);
    cr_assert_eq(try_instructions(-1, 0), -EPERM);
    cr_assert_eq(try_instructions(broker_pid(), -1), -EPERM);
    cr_assert_eq(try_event(PERF_TYPE_RAW, 8, false, 0, -1), -EPERM);
    cr_assert_eq(try_event(core, 8, false, 0, -1), -EPERM);
    cr_assert_eq(try_event(core, 8, true, 0, -1), -EPERM);

    const char *tracepoint = text_of_file("/sys/kernel/tracing/events/sched/sched_switch/id");

    cr_assert_eq(try_event(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK, false, 0, -1), 0);
    cr_assert_eq(try_event(PERF_TYPE_TRACEPOINT, strtoul(tracepoint, NULL, 10), false, 0, -1), 0);
    cr_assert_eq(machine_free_watchpoints(0), 4);
}

static void check_a_lease_counts_forks_and_admits_nobody(struct pmuc_conn *conn)
{
    struct pmuc_lease *lease = client_reserve(conn, .events = "instructions:u", .pid = getpid(),
                                              .scope = PMUC_PROCESS, .mode = PMUC_PINNED);
    const struct pmuc_count before = client_read(lease, 0);

    process_run(0, "loop 20000000");
    assert_near(client_read_since(lease, 0, &before).value, 20000000, 0.05);
    cr_assert_eq(try_instructions(0, -1), -EPERM);
    pmuc_release(lease);
}

static void check_a_hold_admits_no_bystander(void)
{
    struct blocked_command on_command = blocked_command_start(HOLD),
                           on_cpus = blocked_command_start(HOLD " -a");

    cr_assert_eq(try_instructions(0, -1), -EPERM);
    cr_assert_eq(try_instructions(-1, 0), -EPERM);
    cr_assert_eq(try_instructions(on_cpus.process.pid, -1), -EPERM);
    blocked_command_finish(on_command, 0);
    blocked_command_finish(on_cpus, 0);
}

static void check_an_owner_passes_until_its_last_hold_ends(struct pmuc_conn *conn)
{
    struct pmuc_lease *holds[2];

    for (unsigned i = 0; i < 2; i++)
        holds[i] =
            client_reserve(conn, .mode = PMUC_HOLD, .hold_counters = 1, .scope = PMUC_SYSTEM);
    for (unsigned i = 0; i < 2; i++) {
        cr_assert_eq(try_instructions(0, -1), 0);
        pmuc_release(holds[i]);
        cr_assert_eq(client_leases(conn), 1 - i);
    }
    cr_assert_eq(try_instructions(0, -1), -EPERM);
}

static void hold_revoke(struct outcome detached)
{
    process_run(0, text("pmuctl revoke %s", detached.out));
}

static void check_a_detached_hold_opens_its_target_to_anyone(void)
{
    const struct puppet job = puppet_start();
    struct outcome hold = process_run(0, text(HOLD " -p %d --detach", job.pid));

    cr_assert_eq(try_instructions(job.pid, -1), 0);
    cr_assert_eq(try_instructions(0, -1), -EPERM);
    cr_assert_eq(try_instructions(-1, 0), -EPERM);
    hold_revoke(hold);
    cr_assert_eq(try_instructions(job.pid, -1), -EPERM);

    hold = process_run(0, HOLD " -a --detach");
    cr_assert_eq(try_instructions(-1, 0), 0);
    cr_assert_eq(try_instructions(0, -1), -EPERM);
    hold_revoke(hold);
    cr_assert_eq(try_instructions(-1, 0), -EPERM);
}

#define CGROUP "/sys/fs/cgroup/held"

static int leave_a_hold_on_the_cgroup(void)
{
    const struct pmuc_request request =
        PMUC_REQUEST(.mode = PMUC_HOLD, .hold_counters = 1, .scope = PMUC_CGROUP, .cgroup = CGROUP,
                     .lifetime = PMUC_FAMILY);
    struct pmuc_conn *conn;
    struct pmuc_lease *hold;
    const int error = pmuc_connect(broker_socket(), &conn);

    return error ? error : pmuc_reserve(conn, &request, &hold);
}

static void check_a_held_cgroup_is_open_from_inside_and_out(void)
{
    process_run(0, "mkdir -p " CGROUP "/inner " CGROUP "-not");
    process_run(255, PERF " -a -G held -- true");
    cr_assert_eq(process_call_as(0, leave_a_hold_on_the_cgroup), 0);

    process_run(0, PERF " -a -G held/inner -- true");
    process_run(0, "sh -c 'echo $$ >" CGROUP "/inner/cgroup.procs && " PERF " -a -- true'");
    process_run(255, PERF " -a -G held-not -- true");
    cr_assert_eq(try_instructions(0, -1), -EPERM);
    process_run(0, "rmdir " CGROUP "/inner " CGROUP " " CGROUP "-not");
}

static void check_an_orphan_passes_and_a_reused_pid_does_not(void)
{
    fifo_make("orphaned");

    const char *command = HOLD " -- sh -c 'echo $$; (cat orphaned; " PERF
                               " -o counts -- true; echo $? >s; mv s status) &'";
    const pid_t target = (pid_t)strtol(process_run(0, command).out, NULL, 10);
    const int fifo = fifo_await("orphaned");

    text_to_file("/proc/sys/kernel/ns_last_pid", text("%d", target - 1));

    const pid_t successor = process_fork();

    if (successor == 0)
        _exit(-try_instructions(0, -1));
    cr_assert_eq(successor, target);
    cr_assert_eq(process_reap(successor), EPERM);
    close(fifo);
    WAIT_UNTIL(access("status", F_OK) == 0, "the orphan's perf does not finish");
    cr_assert_str_eq(text_of_file("status"), "0\n");
}

/* The emulated kernel takes seconds to verify the program, so the checks share two brokers. */
SYSTEM_TEST(ownership, roots_perf_works_only_under_a_hold_until_the_broker_is_killed)
{
    struct pmuc_conn *conn = enforcing_broker_start();

    check_only_the_core_pmu_is_refused_by_any_name();
    check_a_lease_counts_forks_and_admits_nobody(conn);
    assert_perf_is_refused();
    assert_perf_counts(HOLD " --");
    assert_perf_counts(HOLD " -a --");
    cr_assert_eq(client_leases(conn), 0);
    assert_perf_is_refused();
    broker_kill();
    assert_perf_counts("");
}

SYSTEM_TEST(ownership, each_kind_of_hold_allows_its_own_and_no_others)
{
    struct pmuc_conn *conn = enforcing_broker_start();

    check_a_hold_admits_no_bystander();
    check_an_owner_passes_until_its_last_hold_ends(conn);
    check_a_detached_hold_opens_its_target_to_anyone();
    check_a_held_cgroup_is_open_from_inside_and_out();
    check_an_orphan_passes_and_a_reused_pid_does_not();
}

SYSTEM_TEST(ownership, it_stays_in_force_through_a_crash_and_a_restart)
{
    struct pmuc_conn *conn = enforcing_broker_start();
    const struct puppet job = puppet_start();
    const struct outcome hold = process_run(0, text(HOLD " -p %d --detach", job.pid));

    restart_pause();
    cr_assert_eq(try_instructions(0, -1), -EPERM);
    cr_assert_eq(try_instructions(job.pid, -1), 0);
    restart_resume();
    for (int round = 0; round < 2; round++) {
        check_a_lease_counts_forks_and_admits_nobody(conn);
        cr_assert_eq(try_instructions(job.pid, -1), 0);
        restart_by(ON_REQUEST);
    }
    hold_revoke(hold);
    cr_assert_eq(try_instructions(job.pid, -1), -EPERM);
    assert_perf_counts(HOLD " --");
    broker_stop();
    cr_assert_eq(try_instructions(0, -1), 0);
}

SYSTEM_TEST(ownership, a_broker_in_a_pid_namespace_knows_itself_and_its_holds)
{
    need_throwaway_kernel(true);
    text_to_file("broker.conf", ENFORCE);
    text_to_file("inside", text("pmubrokerd --socket %s --config broker.conf &\n"
                                "until pmuctl status; do kill -0 $! || exit 2; usleep 1000; done\n"
                                "pmuctl stat -e instructions:u -- true || exit 3\n" PERF
                                " -- true && exit 4\n" HOLD " -- " PERF " -- true || exit 5\n"
                                "kill $!; wait\n",
                                broker_socket()));
    process_run(0, "unshare -p -f --mount-proc sh inside");
}
