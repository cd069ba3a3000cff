/* SPDX-License-Identifier: MIT */
/*
 * Tests BPF counting on the running kernel, with scratch cgroups. The guest runs these too. The
 * event is user-mode page faults, of which a spinner process makes exactly as many as it is told.
 */
#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <mntent.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/pmu/bpf/bpf.h"
#include "daemon/pmu/linux/linux.h"
#include "daemon/pmu/linux/perf.h"
#include "tests/support/deadline.h"

static struct scratch {
    struct cgroup cgroup;
    char path[512];
    int procs;
} scratches[CGROUP_DEPTH_MAX + 8], *top;
static size_t n_scratches;

/* A process that never sleeps. For each command it takes `faults` faults, then makes one system
 * call. */
static struct spinner {
    pid_t pid;
    _Atomic unsigned commands, done;
    unsigned faults;
    long call, argument;
} * spinners;
static size_t n_spinners;

static struct pmu *pmu;
static struct bpf_counter *bpf_counter;
static int cpu; /* the spinners' CPU; the test itself runs on another, if there is one */

enum {
    UNTIMED,
    TIMED,
    BOTH = 1 << UNTIMED | 1 << TIMED,
};
static int handles[2];

static void stay_on(int only)
{
    cpu_set_t set;

    CPU_ZERO(&set);
    CPU_SET(only, &set);
    sched_setaffinity(0, sizeof set, &set);
}

static void end(void)
{
    for (struct spinner *spinner = spinners; n_spinners; n_spinners--, spinner++)
        if (spinner->pid && kill(spinner->pid, SIGKILL) == 0)
            waitpid(spinner->pid, NULL, 0);
    while (n_scratches)
        rmdir(scratches[--n_scratches].path);
    if (pmu)
        pmu->ops->free(pmu);
    if (bpf_counter)
        bpf_counter->ops->free(bpf_counter);
    pmu = NULL;
    bpf_counter = NULL;
}

/* Criterion does not clean up after a test that skips. */
static void skip(const char *why)
{
    end();
    cr_skip_test("%s", why);
}

static void cannot_run(const char *why)
{
    cr_assert_not(getenv("PMUBROKER_TEST_GUEST"), "%s", why);
    skip(why);
}

/* Makes a scratch cgroup, or returns NULL if the kernel refuses. */
static struct scratch *scratch_try(const char *parent, unsigned depth)
{
    struct scratch *self = &scratches[n_scratches];
    char path[PATH_MAX];
    struct stat status;

    snprintf(path, sizeof path, "%s/%sXXXXXX", parent, top ? "" : "pmubroker-bpf-");
    if (!mkdtemp(path))
        return NULL;
    n_scratches++;
    snprintf(self->path, sizeof self->path, "%.500s", path);
    cr_assert_eq(stat(path, &status), 0);
    self->cgroup = (struct cgroup){.id = status.st_ino, .depth = depth};
    snprintf(path, sizeof path, "%s/cgroup.procs", self->path);
    self->procs = open(path, O_WRONLY | O_CLOEXEC);
    cr_assert_geq(self->procs, 0);
    return self;
}

static struct scratch *scratch_new(const struct scratch *parent)
{
    struct scratch *self = scratch_try(parent->path, parent->cgroup.depth + 1);

    cr_assert(self);
    return self;
}

/* The BPF programs use absolute depths, so this needs a mount of the true root, whose id is 1. */
static void find_top(void)
{
    FILE *mounts = setmntent("/proc/self/mounts", "r");
    struct stat status;

    cr_assert(mounts);
    for (const struct mntent *mount; !top && (mount = getmntent(mounts));)
        if (strcmp(mount->mnt_type, "cgroup2") == 0 && stat(mount->mnt_dir, &status) == 0 &&
            status.st_ino == 1)
            top = scratch_try(mount->mnt_dir, 1);
    endmntent(mounts);
    if (!top)
        cannot_run("needs the right to make cgroups at the root of cgroup v2");
}

static void begin_cold(void)
{
    struct errmsg errmsg;
    cpu_set_t allowed;
    int first = -1;

    cr_assert_eq(linux_pmu_new(&pmu, &errmsg), 0, "%s", errmsg.text);
    cr_assert_eq(bpf_counter_new(&bpf_counter, &pmu->possible_cpus, &errmsg), 0, "%s", errmsg.text);
    if (!bpf_counter)
        skip("built without BPF");
    cr_assert_eq(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    for (int c = 0; c < CPU_SETSIZE; c++) {
        if (CPU_ISSET(c, &allowed)) {
            first = first < 0 ? c : first;
            cpu = c;
        }
    }
    stay_on(first);
}

static void begin(void)
{
    static const struct encoding faults = {
        .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_PAGE_FAULTS, .exclude = EXCLUDE_KERNEL};
    struct errmsg errmsg;

    begin_cold();
    find_top();
    log_set_level(LOG_LEVEL_INFO); /* shows the verifier's log if loading fails */

    const int error = bpf_counter->ops->prepare(bpf_counter, &errmsg);

    if (error == -EPERM || (error && access("/sys/kernel/btf/vmlinux", R_OK) < 0))
        cannot_run(errmsg.text);
    cr_assert_eq(error, 0, "%s", errmsg.text);
    for (int slot = UNTIMED; slot <= TIMED; slot++) {
        handles[slot] = pmu->ops->open(
            pmu, &(struct pmu_open){
                     .encoding = &faults, .task = -1, .cpu = cpu, .leader = -1, .flags = 0});
        cr_assert_geq(handles[slot], 0);
        cr_assert_eq(bpf_counter->ops->take_slot(bpf_counter, slot == TIMED), slot);
        cr_assert_eq(bpf_counter->ops->attach(bpf_counter, slot, cpu, handles[slot]), 0);
    }
    bpf_counter->ops->flush(bpf_counter, cpu, BOTH, 0);
    spinners = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(spinners, MAP_FAILED);
}

/* Loading takes seconds in the guest, so its usual run has only the kernel-dependent tests. */
static void begin_unless_slow(void)
{
    if (getenv("PMUBROKER_TEST_GUEST") && sysconf(_SC_NPROCESSORS_ONLN) == 1)
        skip("the guest runs this with GUEST_CPUS=2");
    begin();
}

TestSuite(bpf_counter, .init = deadline_start, .fini = end);

static void spinner_main(struct spinner *self)
{
    volatile char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    stay_on(cpu);
    for (;;) {
        while (self->done == self->commands)
            continue;
        for (unsigned n = 0; n < self->faults; n++) {
            *page = 1;
            syscall(SYS_madvise, page, 1, MADV_DONTNEED);
        }
        syscall(self->call, self->argument, "0", 1);
        self->done++;
    }
}

static void spinner_command(struct spinner *self, unsigned faults, long call, long argument)
{
    self->faults = faults;
    self->call = call;
    self->argument = argument;
    self->commands++;
    while (call != SYS_exit && self->done != self->commands)
        usleep(100);
}

static void spinner_fault(struct spinner *self, unsigned faults)
{
    spinner_command(self, faults, SYS_getpid, 0);
}

static void spinner_move(const struct spinner *self, const struct scratch *to)
{
    cr_assert_gt(dprintf(to->procs, "%d", self->pid), 0);
}

static struct spinner *spinner_new(const struct scratch *home)
{
    struct spinner *self = &spinners[n_spinners++];
    const pid_t pid = fork();

    if (pid == 0)
        spinner_main(self);
    cr_assert_gt(pid, 0);
    self->pid = pid;
    spinner_fault(self, 1); /* this maps every page that the spinner will touch */
    spinner_move(self, home);
    return self;
}

static struct bpf_counter_reading baselines[COUNT_OF(scratches)];

/* Returns how much the cgroup's totals have grown since the last call. */
static struct bpf_counter_reading delta_of(const struct scratch *scratch)
{
    struct bpf_counter_reading *baseline = &baselines[scratch - scratches];

    bpf_counter->ops->flush(bpf_counter, cpu, 0, 0);

    const struct bpf_counter_reading *readings =
        bpf_counter->ops->read(bpf_counter, &scratch->cgroup);

    cr_assert(readings);

    struct bpf_counter_reading delta = readings[cpu];

    delta.time -= baseline->time;
    for (int slot = 0; slot < BPF_COUNTER_SLOTS; slot++) {
        delta.slots[slot].count -= baseline->slots[slot].count;
        delta.slots[slot].missed -= baseline->slots[slot].missed;
    }
    *baseline = readings[cpu];
    return delta;
}

static struct scratch *watch(struct scratch *scratch)
{
    cr_assert_eq(bpf_counter->ops->watch(bpf_counter, &scratch->cgroup), 0);
    delta_of(scratch);
    return scratch;
}

#define assert_counted(scratch, faults)                                                            \
    do {                                                                                           \
        const struct bpf_counter_reading delta = delta_of(scratch);                                \
                                                                                                   \
        for (int slot = UNTIMED; slot <= TIMED; slot++) {                                          \
            cr_assert_eq(delta.slots[slot].count, faults, "%llu", delta.slots[slot].count);        \
            cr_assert_eq(delta.slots[slot].missed, 0, "%llu", delta.slots[slot].missed);           \
        }                                                                                          \
        cr_assert(delta.time > 0 || (faults) == 0);                                                \
    } while (0)

Test(bpf_counter, siblings_are_told_apart_and_ancestors_add_up)
{
    begin_unless_slow();

    struct scratch *a = scratch_new(top), *b = scratch_new(top), *idle = scratch_new(top);
    struct spinner *in_a = spinner_new(a), *in_b = spinner_new(scratch_new(b));
    struct spinner *unwatched = spinner_new(scratch_new(top));

    watch(top), watch(a), watch(b), watch(idle);
    for (int round = 0; round < 3; round++) {
        spinner_fault(in_a, 10);
        spinner_fault(in_b, 20);
        spinner_fault(unwatched, 40);
    }
    assert_counted(a, 30);
    assert_counted(b, 60);
    assert_counted(top, 210);
    cr_assert_eq(delta_of(idle).time, 0);
}

/* Detaches the program from a tracepoint, by replacing the link's descriptor with /dev/null. */
static void unhook(const char *tracepoint)
{
    AUTO(close_fd) int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    unsigned found = 0;

    for (int fd = 0; fd < 256; fd++) {
        char path[64], info[1024] = "";

        snprintf(path, sizeof path, "/proc/self/fdinfo/%d", fd);
        AUTO(close_fd) int file = open(path, O_RDONLY | O_CLOEXEC);
        if (read(file, info, sizeof info - 1) > 0 && strstr(info, tracepoint))
            found += dup2(null, fd) == fd;
    }
    cr_assert_eq(found, 1);
}

Test(bpf_counter, counts_stay_exact_where_sched_switch_is_skipped)
{
    begin_unless_slow();

    struct scratch *a = scratch_new(top), *b = scratch_new(top);
    struct spinner *in_a = spinner_new(a), *in_b = spinner_new(b);

    watch(a), watch(b);
    unhook("sched_switch");
    for (int round = 0; round < 10; round++) {
        spinner_fault(in_a, 10);
        spinner_fault(in_b, 20);
    }
    cr_assert_eq(delta_of(a).slots[UNTIMED].count, 100);
    cr_assert_eq(delta_of(b).slots[UNTIMED].count, 200);
}

Test(bpf_counter, a_running_task_counts_from_the_watch_to_its_exit)
{
    begin();

    struct spinner *spinner = spinner_new(top);

    for (int round = 0; round < 2; round++) {
        spinner_fault(spinner, 50);
        watch(top);
        spinner_fault(spinner, 7);
        assert_counted(top, 7);
        bpf_counter->ops->unwatch(bpf_counter, &top->cgroup);
        cr_assert_null(bpf_counter->ops->read(bpf_counter, &top->cgroup));
    }
    watch(top), watch(top);
    bpf_counter->ops->unwatch(bpf_counter, &top->cgroup);
    spinner_command(spinner, 9, SYS_exit, 0);
    cr_assert_eq(waitpid(spinner->pid, NULL, 0), spinner->pid);
    spinner->pid = 0;
    assert_counted(top, 9);
}

Test(bpf_counter, a_cgroup_too_deep_to_name_counts_in_its_ancestors)
{
    begin();

    struct scratch *leaf = top;

    while (leaf->cgroup.depth < CGROUP_DEPTH_MAX + 3)
        leaf = scratch_new(leaf);

    struct spinner *spinner = spinner_new(leaf);
    struct scratch *deepest = watch(leaf - 3);

    watch(top);
    spinner_fault(spinner, 11);
    assert_counted(deepest, 11);
    assert_counted(top, 11);
}

Test(bpf_counter, a_task_that_moves_itself_is_exact)
{
    begin();

    struct scratch *from = scratch_new(top), *to = scratch_new(top);
    struct spinner *spinner = spinner_new(from);

    watch(top), watch(from), watch(to);
    spinner_command(spinner, 13, SYS_write, to->procs);
    spinner_fault(spinner, 17);
    assert_counted(from, 13);
    assert_counted(to, 17);
    assert_counted(top, 30);
}

/* On two CPUs, if the kernel has no tracepoint for perf's IPI, this tests the inexact path. */
Test(bpf_counter, a_task_that_another_moves_is_exact_or_says_so)
{
    begin_unless_slow();

    struct scratch *from = scratch_new(top), *to = scratch_new(top);
    struct spinner *spinner = spinner_new(from);
    struct pollfd flush_request = {.fd = bpf_counter->fd, .events = POLLIN};

    watch(top), watch(from), watch(to);
    spinner_fault(spinner, 13);
    spinner_move(spinner, to);
    spinner_fault(spinner, 17);

    const bool asked_for_flush = poll(&flush_request, 1, 0) == 1;

    while (poll(&flush_request, 1, 0) == 1) /* any cgroup move on the machine may ask for a flush */
        bpf_counter->ops->dispatch(bpf_counter);
    assert_counted(top, 30);

    const struct bpf_counter_reading left = delta_of(from), entered = delta_of(to);

    for (int slot = UNTIMED; slot <= TIMED; slot++) {
        const bool exact = left.slots[slot].count == 13 && entered.slots[slot].count == 17 &&
                           !left.slots[slot].missed && !entered.slots[slot].missed;

        cr_assert(exact ||
                  (asked_for_flush && left.slots[slot].missed && entered.slots[slot].missed));
        cr_assert_leq(left.slots[slot].count + entered.slots[slot].count, 30);
    }
    spinner_fault(spinner, 5);
    assert_counted(from, 0);
    assert_counted(to, 5);
}

/* Stops the spinner after its faults, so that nothing is counted between the flush and the read. */
static struct bpf_counter_reading delta_in_a_burst(struct spinner *spinner, unsigned faults)
{
    cr_assert_eq(kill(spinner->pid, SIGCONT), 0);
    spinner_fault(spinner, faults);
    cr_assert_eq(kill(spinner->pid, SIGSTOP), 0);
    cr_assert_eq(waitpid(spinner->pid, NULL, WUNTRACED), spinner->pid);
    for (int own = sched_getcpu(), step = 0; step < 2; step++)
        stay_on(step ? own : cpu); /* once the test has run on its CPU, the spinner has left it */
    return delta_of(top);
}

static void assert_all_missed(struct bpf_counter_reading delta, int slot)
{
    cr_assert_gt(delta.time, 0);
    cr_assert_eq(delta.slots[slot].missed, delta.time);
    cr_assert_eq(delta.slots[slot].count, 0);
}

Test(bpf_counter, a_slot_that_is_not_counting_misses_all_the_time)
{
    begin_unless_slow();

    struct spinner *spinner = spinner_new(top);

    watch(top);
    delta_in_a_burst(spinner, 0);
    bpf_counter->ops->flush(bpf_counter, cpu, 0, 1 << UNTIMED);
    cr_assert_eq(pmu->ops->enable(pmu, handles[TIMED], false), 0);

    const struct bpf_counter_reading off = delta_in_a_burst(spinner, 10);

    assert_all_missed(off, UNTIMED);
    assert_all_missed(off, TIMED);

    cr_assert_eq(pmu->ops->enable(pmu, handles[TIMED], true), 0);
    bpf_counter->ops->flush(bpf_counter, cpu, BOTH, 0);
    cr_assert_eq(kill(spinner->pid, SIGCONT), 0);
    spinner_fault(spinner, 3);
    assert_counted(top, 3);

    delta_in_a_burst(spinner, 0);
    bpf_counter->ops->detach(bpf_counter, UNTIMED, cpu);
    /* The slot is on without an event, so its reads fail. */
    bpf_counter->ops->flush(bpf_counter, cpu, BOTH, 0);
    assert_all_missed(delta_in_a_burst(spinner, 10), UNTIMED);
}

static int open_instructions(unsigned flags)
{
    static const struct encoding instructions = {.type = PERF_TYPE_HARDWARE,
                                                 .config = PERF_COUNT_HW_INSTRUCTIONS,
                                                 .exclude = EXCLUDE_KERNEL};
    const int handle = pmu->ops->open(
        pmu, &(struct pmu_open){
                 .encoding = &instructions, .task = -1, .cpu = cpu, .leader = -1, .flags = flags});

    cr_assert_geq(handle, 0);
    return handle;
}

Test(bpf_counter, a_counter_misses_time_only_when_it_is_off_the_pmu)
{
    if (!getenv("PMUBROKER_TEST_GUEST"))
        skip("needs the guest's 6 counters");
    begin();

    const int flexible = bpf_counter->ops->take_slot(bpf_counter, true);
    const int pinned = bpf_counter->ops->take_slot(bpf_counter, true);
    struct spinner *spinner = spinner_new(top);

    cr_assert_eq(bpf_counter->ops->attach(bpf_counter, flexible, cpu, open_instructions(0)), 0);
    bpf_counter->ops->flush(bpf_counter, cpu, 1 << flexible, 0);
    watch(top);

    struct bpf_counter_reading delta = delta_in_a_burst(spinner, 10);

    cr_assert_gt(delta.slots[flexible].count, 0);
    cr_assert_eq(delta.slots[flexible].missed, 0);

    for (int rival = 0; rival < 6; rival++)
        open_instructions(PMU_PINNED);
    cr_assert_eq(bpf_counter->ops->attach(bpf_counter, pinned, cpu, open_instructions(PMU_PINNED)),
                 0);
    bpf_counter->ops->flush(bpf_counter, cpu, 1 << pinned, 0);
    delta = delta_in_a_burst(spinner, 10);
    assert_all_missed(delta, pinned);
    cr_assert_eq(delta.slots[flexible].count, 0);
    /* The times come from two clocks. */
    cr_assert_gt(delta.slots[flexible].missed, delta.time * 9 / 10);
    cr_assert_leq(delta.slots[flexible].missed, delta.time);
}

Test(bpf_counter, slots_run_out_and_come_back)
{
    begin_unless_slow();
    for (int slot = TIMED + 1; slot < BPF_COUNTER_SLOTS; slot++)
        cr_assert_eq(bpf_counter->ops->take_slot(bpf_counter, false), slot);
    cr_assert_eq(bpf_counter->ops->take_slot(bpf_counter, false), -ENOSPC);
    bpf_counter->ops->release_slot(bpf_counter, TIMED);
    cr_assert_eq(bpf_counter->ops->take_slot(bpf_counter, true), TIMED);

    struct spinner *spinner = spinner_new(top);

    watch(top);

    const struct bpf_counter_reading delta = delta_in_a_burst(spinner, 4);

    cr_assert_eq(delta.slots[UNTIMED].count, 4);
    assert_all_missed(delta, TIMED);
    assert_all_missed(delta, BPF_COUNTER_SLOTS - 1);
}

static bool is_attached(void)
{
    char path[64], target[64];
    bool found = false;

    for (int fd = 0; fd < 256; fd++) {
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        memset(target, 0, sizeof target);
        found |= readlink(path, target, sizeof target - 1) > 0 && strstr(target, "bpf") &&
                 strstr(target, "link");
    }
    return found;
}

Test(bpf_counter, nothing_stays_attached_without_a_use)
{
    struct errmsg errmsg;

    begin_unless_slow();
    watch(top);
    bpf_counter->ops->unwatch(bpf_counter, &top->cgroup);
    bpf_counter->ops->release_slot(bpf_counter, UNTIMED);
    cr_assert(is_attached());
    bpf_counter->ops->release_slot(bpf_counter, TIMED);
    cr_assert_not(is_attached());

    cr_assert_eq(bpf_counter->ops->prepare(bpf_counter, &errmsg), 0, "%s", errmsg.text);
    while (is_attached()) {
        cr_assert_eq(poll(&(struct pollfd){.fd = bpf_counter->fd, .events = POLLIN}, 1, 30000), 1);
        bpf_counter->ops->dispatch(bpf_counter);
    }

    cr_assert_eq(bpf_counter->ops->take_slot(bpf_counter, false), UNTIMED);
    bpf_counter->ops->flush(bpf_counter, cpu, 1 << UNTIMED, 0);

    struct spinner *spinner = spinner_new(top);

    watch(top);
    cr_assert(is_attached());
    spinner_fault(spinner, 6);
    cr_assert_eq(delta_of(top).slots[UNTIMED].count, 6);
}

static bool warmed;

static void note_warmed(struct pmu_warmup *warmup)
{
    warmed = !warmup->bpf_counter->is_cold;
}

Test(bpf_counter, a_warm_up_loads_it_and_a_failure_is_remembered)
{
    struct errmsg errmsg;

    begin_cold();
    if (geteuid() == 0 && seteuid(65534) < 0)
        skip("root cannot become another user here");

    struct pmu_warmup warmup = {.done = note_warmed, .bpf_counter = bpf_counter};

    cr_assert(pmu->ops->warm_up(pmu, &warmup));
    while (!warmed && poll(&(struct pollfd){.fd = pmu->fd, .events = POLLIN}, 1, -1) == 1)
        pmu->ops->dispatch(pmu);
    cr_assert_eq(seteuid(getuid()), 0);
    cr_assert_lt(bpf_counter->ops->prepare(bpf_counter, &errmsg), 0);
    cr_assert(strstr(errmsg.text, "CAP_BPF"), "%s", errmsg.text);
    cr_assert_eq(bpf_counter->ops->watch(bpf_counter, &(struct cgroup){.id = 1}), -EOPNOTSUPP);
}
