/* SPDX-License-Identifier: MIT */
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "tests/support/harness.h"

static int event_open(struct perf_event_attr attr, pid_t pid, int cpu)
{
    attr.size = sizeof attr;
    attr.exclude_kernel = 1;
    attr.exclude_hv = 1;
    return (int)syscall(SYS_perf_event_open, &attr, pid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
}

static bool clock_opens(pid_t pid, int cpu)
{
    int fd = event_open(
        (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_CPU_CLOCK},
        pid, cpu);

    return fd >= 0 && close(fd) == 0;
}

#define E_CORE_TYPE "/sys/bus/event_source/devices/cpu_atom/type"
#define WATCHDOG "/proc/sys/kernel/nmi_watchdog"

static bool host_may_lack_it;
static const char *watchdog_before;

bool machine_is_quick(void)
{
    return getenv("PMUBROKER_TEST_ONLY_HERE") != NULL;
}

void machine_skip_if_redundant(void)
{
    if (machine_is_quick() && !host_may_lack_it)
        harness_skip("the host can run this one, and GUEST_QUICK leaves it to the host");
}

void machine_need(bool met, const char *reason)
{
    if (met)
        return;
    /* The guest has everything, so a skip there would hide a fault. */
    cr_assert(!machine_is_guest(), "in the guest: %s", reason);
    harness_skip(reason);
}

bool machine_is_guest(void)
{
    return getenv("PMUBROKER_TEST_GUEST") != NULL;
}

bool machine_is_hybrid(void)
{
    return access(E_CORE_TYPE, F_OK) == 0;
}

bool machine_is_sanitized(void)
{
#if defined(__SANITIZE_ADDRESS__)
    return true;
#elif defined(__has_feature)
    return __has_feature(address_sanitizer);
#else
    return false;
#endif
}

/* The guest's only E-core is CPU 1. */
static uint32_t core_type(int cpu)
{
    return cpu == 1 && machine_is_hybrid() ? (uint32_t)strtoul(text_of_file(E_CORE_TYPE), NULL, 10)
                                           : PERF_TYPE_RAW;
}

/* Returns how many copies of a raw event get a counter, when each is pinned on a CPU. */
static unsigned pins_that_run(uint64_t config, int cpu)
{
    const struct perf_event_attr attr = {.type = core_type(cpu), .config = config, .pinned = 1};
    int fds[SLOTS];
    unsigned opened = 0, running = 0;
    uint64_t count;

    while (opened == running && opened < SLOTS && (fds[opened] = event_open(attr, -1, cpu)) >= 0)
        running += read(fds[opened++], &count, sizeof count) == sizeof count;
    while (opened > 0)
        close(fds[--opened]);
    return running;
}

unsigned machine_counters_on(int cpu)
{
    return pins_that_run(0x1c4, cpu);
}

static unsigned free_counters;
static bool has_instruction_counter;

static void machine_count_counters(void)
{
    free_counters = machine_counters_on(0);
    has_instruction_counter = pins_that_run(0xc0, 0) > free_counters;
}

unsigned machine_counters(void)
{
    cr_assert_gt(free_counters, 0, "the test has not called need_guest()");
    return free_counters;
}

bool machine_has_instruction_counter(void)
{
    return has_instruction_counter;
}

unsigned machine_free_watchpoints(pid_t pid)
{
    int fds[SLOTS];
    unsigned count = 0;

    for (; count < SLOTS; count++) {
        fds[count] = event_open((struct perf_event_attr){.type = PERF_TYPE_BREAKPOINT,
                                                         .bp_type = HW_BREAKPOINT_W,
                                                         .bp_addr = SLOT_ADDRESS(count),
                                                         .bp_len = HW_BREAKPOINT_LEN_4,
                                                         .disabled = 1},
                                pid, -1);
        if (fds[count] < 0)
            break;
    }
    for (unsigned i = 0; i < count; i++)
        close(fds[i]);
    return count;
}

void need_counting(void)
{
    machine_need(clock_opens(0, -1),
                 "the kernel forbids this user to count: run the tests as root, or "
                 "set kernel.perf_event_paranoid to 2");
}

void need_watchpoints(void)
{
    need_counting();

    unsigned count = machine_free_watchpoints(0);

    machine_need(count == 4, text("needs 4 free debug registers, and there are %u", count));
}

void need_core_pmu(void)
{
    uint64_t count = 0;

    host_may_lack_it = true;

    need_counting();
    if (machine_is_guest())
        need_guest();

    int fd = event_open(
        (struct perf_event_attr){.type = PERF_TYPE_HARDWARE, .config = PERF_COUNT_HW_INSTRUCTIONS},
        0, -1);

    if (fd >= 0) {
        loop_run(100000);
        if (read(fd, &count, sizeof count) != sizeof count)
            count = 0;
        close(fd);
    }
    machine_need(count >= 100000, "no core PMU counts here; `make check-guest` runs this test");
}

void need_root(void)
{
    machine_need(geteuid() == 0, "needs root; `make check-guest` runs this test");
}

void need_users(void)
{
    need_root();
    need_counting();
    machine_need(
        user_pmu_group() != NO_GROUP ||
            strtol(text_of_file("/proc/sys/kernel/perf_event_paranoid"), NULL, 10) < 3,
        "needs the group pmu, or kernel.perf_event_paranoid at 2; `make check-guest` runs this "
        "test");
}

void need_cpu_scope(void)
{
    need_root();
    machine_need(clock_opens(-1, 0), "the kernel forbids CPU-wide counting here");
}

void need_tracepoints(void)
{
    need_cpu_scope();
    machine_need(
        access("/sys/kernel/tracing/events/syscalls", R_OK) == 0,
        "no tracefs with system call events is mounted; `make check-guest` runs this test");
}

void need_mount_namespace(void)
{
    machine_need(unshare(CLONE_NEWNS) == 0 &&
                     mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0,
                 "needs the right to make a mount namespace");
}

void need_perf(void)
{
    machine_need(process_finish(process_start("perf --version")).status == 0,
                 "needs perf, to compare with");
}

void need_guest(void)
{
    host_may_lack_it = true;
    /* tests/hardware/report has checked that the PMU is idle, and chooses tests that are safe. */
    if (!machine_is_guest() && !getenv("PMUBROKER_TEST_HARDWARE"))
        harness_skip("needs the guest's machine; `make check-guest` runs this test");
    if (!free_counters)
        machine_count_counters();
}

void machine_set_watchdog(bool on)
{
    cr_assert(machine_is_guest(), "only the guest's watchdog may be switched");
    if (!watchdog_before)
        watchdog_before = text_of_file(WATCHDOG);
    text_to_file(WATCHDOG, on ? "1" : "0");
    machine_count_counters();
}

void machine_restore(void)
{
    if (watchdog_before)
        text_to_file(WATCHDOG, watchdog_before);
    watchdog_before = NULL;
}

void machine_set_online(int cpu, bool online)
{
    cr_assert(machine_is_guest(), "only the guest's CPUs may be taken offline");

    FILE *file = fopen(text("/sys/devices/system/cpu/cpu%d/online", cpu), "we");

    cr_assert(file && fprintf(file, "%d", online) == 1 && fclose(file) == 0, "CPU %d: %s", cpu,
              strerror(errno));
}

void need_two_cpus(void)
{
    cpu_set_t allowed;

    /* A test that failed may have left a CPU offline. */
    for (int cpu = 0; cpu < 2 && machine_is_guest(); cpu++)
        if (access(text("/sys/devices/system/cpu/cpu%d/online", cpu), F_OK) == 0)
            machine_set_online(cpu, true);
    cr_assert_eq(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    if (!CPU_ISSET(0, &allowed) || !CPU_ISSET(1, &allowed))
        harness_skip("needs CPUs 0 and 1; `make check-guest` runs this test in a second guest");
}
