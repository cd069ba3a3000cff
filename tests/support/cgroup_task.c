/* SPDX-License-Identifier: MIT */
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "tests/support/harness.h"

/* This struct is in memory shared with the task. */
struct cgroup_task_shared {
    sem_t given;
    sem_t done;
    struct cgroup_task_order order;
    char procs[PATH_MAX]; /* the cgroup.procs to join, or "" */
};

static void page_fault(volatile char *page, unsigned times)
{
    while (times--) {
        *page = 1;
        syscall(SYS_madvise, page, 1, MADV_DONTNEED);
    }
}

/* Every order runs the same code, so only the first takes page faults that were not asked for. */
static void cgroup_task_run(struct cgroup_task_shared *shared, bool spins)
{
    char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    for (;;) {
        while ((spins ? sem_trywait(&shared->given) : sem_wait(&shared->given)) != 0)
            continue;

        long procs = syscall(SYS_openat, AT_FDCWD, shared->procs, O_WRONLY);

        if (shared->order.becomes) {
            syscall(SYS_setuid, shared->order.becomes);
            syscall(SYS_prctl, PR_SET_DUMPABLE, 1);
        }
        if (shared->order.hides)
            syscall(SYS_prctl, PR_SET_DUMPABLE, 0);
        page_fault(page, shared->order.faults);
        syscall(SYS_write, procs, "0", 1);
        syscall(SYS_close, procs);
        page_fault(page, shared->order.faults_after);
        syscall(shared->order.exits ? SYS_exit_group : SYS_getppid, 0);
        sem_post(&shared->done);
    }
}

static struct cgroup_task cgroup_task_fork(const char *cgroup, bool spins)
{
    struct cgroup_task_shared *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    cr_assert(shared != MAP_FAILED && sem_init(&shared->given, 1, 0) == 0 &&
              sem_init(&shared->done, 1, 0) == 0);

    const struct cgroup_task task = {process_fork(), shared};

    if (task.pid == 0)
        cgroup_task_run(shared, spins);
    cgroup_task_do(task, .faults = 1, .faults_after = 1);
    /* The code that waits for an order takes its own first page faults. */
    if (!spins)
        process_await_sleep(task.pid);
    cgroup_task_do(task, .faults = 1);
    if (spins)
        cgroup_move_running(cgroup, task.pid);
    else
        cgroup_move(cgroup, task.pid);
    return task;
}

struct cgroup_task cgroup_task_start(const char *cgroup)
{
    return cgroup_task_fork(cgroup, false);
}

struct cgroup_task cgroup_task_start_spinner(const char *cgroup)
{
    return cgroup_task_fork(cgroup, true);
}

void cgroup_task_order(struct cgroup_task task, const struct cgroup_task_order *order)
{
    struct cgroup_task_shared *shared = task.shared;
    struct timespec deadline;

    shared->order = *order;
    snprintf(shared->procs, sizeof shared->procs, "%s",
             order->move_to ? text("%s/cgroup.procs", cgroup_directory(order->move_to)) : "");
    sem_post(&shared->given);
    if (order->exits) {
        cr_assert_eq(process_reap(task.pid), 0);
        munmap(shared, sizeof *shared);
        return;
    }
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 30;
    cr_assert_eq(TEMP_FAILURE_RETRY(sem_timedwait(&shared->done, &deadline)), 0,
                 "the task does not answer");
}

void cgroup_task_run_once(const char *cgroup, unsigned faults)
{
    cgroup_task_do(cgroup_task_start(cgroup), .faults = faults, .exits = true);
}

void cgroup_task_bind(struct cgroup_task task, int cpu)
{
    cpu_set_t set;

    CPU_ZERO(&set);
    CPU_SET((size_t)cpu, &set);
    cr_assert_eq(sched_setaffinity(task.pid, sizeof set, &set), 0, "%s", strerror(errno));
}
