/* SPDX-License-Identifier: MIT */
#include "client/cli/doctor/selftest.h"

#include <errno.h>
#include <glob.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEVICES "/sys/bus/event_source/devices"

enum {
    LOOP_INSTRUCTIONS = 4000000,
    TRIALS_MIN = 3, /* a hypervisor may be short of counters for just a moment */
};

enum verdict verdict_of(const struct trial *trial)
{
    switch (-trial->error) {
    case 0:
        break;
    case ENOENT:
    case ENODEV:
    case EOPNOTSUPP:
        return VERDICT_ABSENT;
    case EBUSY:
    case ENOSPC:
        return VERDICT_BUSY;
    default:
        return VERDICT_UNKNOWN;
    }
    /* A wrong count shows a broken PMU only if the event ran for the whole loop. */
    if (!trial->running_ns || trial->running_ns < trial->enabled_ns)
        return VERDICT_BUSY;
    /* Interrupts and the code around the loop add some instructions, and errata lose some. */
    if (trial->counted < trial->expected - trial->expected / 10 ||
        trial->counted > trial->expected + trial->expected / 2)
        return VERDICT_IMPLAUSIBLE;
    return VERDICT_WORKING;
}

const char *verdict_name(enum verdict verdict)
{
    static const char *const names[] = {[VERDICT_UNKNOWN] = "unknown",
                                        [VERDICT_ABSENT] = "absent",
                                        [VERDICT_BUSY] = "busy",
                                        [VERDICT_IMPLAUSIBLE] = "implausible",
                                        [VERDICT_WORKING] = "working"};

    return names[verdict];
}

static void known_loop_run(void)
{
    unsigned long turns = LOOP_INSTRUCTIONS / 2;

#if defined(__x86_64__)
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(turns) : : "cc");
#elif defined(__aarch64__)
    __asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(turns) : : "cc");
#else
#error "the known loop is written for x86-64 and arm64"
#endif
}

/* A pinned task event ranks below pinned CPU events, so this test cannot displace any of them. */
static struct trial trial_run_directly(void)
{
    const struct perf_event_attr attr = {
        .size = sizeof attr,
        .type = PERF_TYPE_HARDWARE,
        .config = PERF_COUNT_HW_INSTRUCTIONS,
        .pinned = 1,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
    };
    const int fd = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
    struct {
        uint64_t value, enabled, running;
    } reading;

    if (fd < 0)
        return (struct trial){.error = -errno};
    known_loop_run();

    /* read() returns 0 for a pinned event that found no counter. */
    const bool was_placed = read(fd, &reading, sizeof reading) == sizeof reading;
    close(fd);
    if (!was_placed)
        return (struct trial){.error = -EBUSY};
    return (struct trial){0, LOOP_INSTRUCTIONS, reading.value, reading.enabled, reading.running};
}

static struct trial trial_run_by_broker(struct selftest *test, struct pmuc_conn *conn)
{
    struct pmuc_lease *lease = NULL;
    struct pmuc_count count = {0};
    /* Be preemptible, so as to take no counter from preemptible leases of the same priority. */
    int result = pmuc_reserve(conn,
                              &PMUC_REQUEST(.events = "instructions:u", .mode = PMUC_PINNED,
                                            .scope = PMUC_THREAD, .flags = PMUC_PREEMPTIBLE,
                                            .label = "pmuctl doctor"),
                              &lease);

    if (result == 0) {
        known_loop_run();
        result = pmuc_read(lease, &count, 1);
    }
    if (result < 0)
        snprintf(test->refusal, sizeof test->refusal, "%s", pmuc_last_error());
    pmuc_release(lease);
    if (result < 0)
        return (struct trial){.error = result == -EBUSY ? -EBUSY : -EACCES};
    if (count.status != PMUC_EXACT)
        return (struct trial){.error = count.status == PMUC_NOT_SUPPORTED ? -ENOENT : -EBUSY};
    return (struct trial){0, LOOP_INSTRUCTIONS, count.raw, count.enabled_ns, count.running_ns};
}

/* Keeps the trial with the highest verdict. Returns true if another trial could do better. */
static bool selftest_add_trial(struct selftest *test, struct trial trial)
{
    const enum verdict verdict = verdict_of(&trial);

    if (verdict >= test->verdict) {
        test->verdict = verdict;
        test->trial = trial;
    }
    return verdict == VERDICT_BUSY || verdict == VERDICT_IMPLAUSIBLE;
}

/* A seccomp filter such as systemd's may kill a caller of perf_event_open, so a child tries it. */
static bool open_is_fatal(void)
{
    int status = 0;
    const pid_t child = fork();

    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        syscall(SYS_perf_event_open, NULL, 0, -1, -1, 0);
        _exit(0);
    }
    return child > 0 && waitpid(child, &status, 0) == child && WIFSIGNALED(status);
}

/* Tries each CPU, since one may be full, or of a core type that the generic event misses. */
static void selftest_run_directly(struct selftest *test)
{
    cpu_set_t allowed, one;
    bool goes_on = true;

    for (int i = 0; i < TRIALS_MIN && goes_on; i++)
        goes_on = selftest_add_trial(test, trial_run_directly());
    if (!goes_on || sched_getaffinity(0, sizeof allowed, &allowed) < 0)
        return;
    for (size_t cpu = 0; cpu < CPU_SETSIZE && goes_on; cpu++) {
        CPU_ZERO(&one);
        CPU_SET(cpu, &one);
        if (CPU_ISSET(cpu, &allowed) && sched_setaffinity(0, sizeof one, &one) == 0)
            goes_on = selftest_add_trial(test, trial_run_directly());
    }
    sched_setaffinity(0, sizeof allowed, &allowed);
}

/* A core PMU is called "cpu", or lists its CPUs in a file "cpus". */
static bool sysfs_lacks_core_pmu(void)
{
    glob_t found = {0};
    const int result = glob(DEVICES "/*/cpus", 0, NULL, &found);

    globfree(&found);
    return result == GLOB_NOMATCH && access(DEVICES "/software", F_OK) == 0 &&
           access(DEVICES "/cpu", F_OK) < 0;
}

void selftest_run(struct selftest *test, struct pmuc_conn *conn)
{
    *test = (struct selftest){.route = "direct"};
    if (open_is_fatal())
        test->trial.error = -EPERM;
    else
        selftest_run_directly(test);
    if (test->verdict != VERDICT_UNKNOWN)
        return;

    test->direct_error = test->trial.error;
    test->route = "broker";
    for (int i = 0; conn && i < TRIALS_MIN; i++)
        if (!selftest_add_trial(test, trial_run_by_broker(test, conn)))
            break;
    if (test->verdict != VERDICT_UNKNOWN)
        return;

    test->route = "sysfs";
    if (sysfs_lacks_core_pmu())
        test->verdict = VERDICT_ABSENT;
}
