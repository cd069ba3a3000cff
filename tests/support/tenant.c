/* SPDX-License-Identifier: MIT */
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "tests/support/harness.h"

/* Shared with the tenant. */
struct tenant_desk {
    sem_t given;
    sem_t done;
    struct tenant_order order;
    char procs[PATH_MAX]; /* the cgroup.procs to join, or "" */
};

static void page_fault(volatile char *page, unsigned times)
{
    while (times--) {
        *page = 1;
        syscall(SYS_madvise, page, 1, MADV_DONTNEED);
    }
}

/* Every order runs the same code, so the first takes all the faults that were not asked for. */
static void tenant_run(struct tenant_desk *desk, bool spins)
{
    char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    for (;;) {
        while ((spins ? sem_trywait(&desk->given) : sem_wait(&desk->given)) != 0)
            continue;

        long procs = syscall(SYS_openat, AT_FDCWD, desk->procs, O_WRONLY);

        if (desk->order.becomes) {
            syscall(SYS_setuid, desk->order.becomes);
            syscall(SYS_prctl, PR_SET_DUMPABLE, 1);
        }
        page_fault(page, desk->order.faults);
        syscall(SYS_write, procs, "0", 1);
        syscall(SYS_close, procs);
        page_fault(page, desk->order.faults_after);
        syscall(desk->order.exits ? SYS_exit_group : SYS_getppid, 0);
        sem_post(&desk->done);
    }
}

static struct tenant tenant_fork(const char *cgroup, bool spins)
{
    struct tenant_desk *desk =
        mmap(NULL, sizeof *desk, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    cr_assert(desk != MAP_FAILED && sem_init(&desk->given, 1, 0) == 0 &&
              sem_init(&desk->done, 1, 0) == 0);

    const struct tenant tenant = {process_fork(), desk};

    if (tenant.pid == 0)
        tenant_run(desk, spins);
    tenant_do(tenant, .faults = 1, .faults_after = 1);
    /* Waiting for an order has code of its own. */
    if (!spins)
        process_await_sleep(tenant.pid);
    tenant_do(tenant, .faults = 1);
    if (spins)
        cgroup_move_running(cgroup, tenant.pid);
    else
        cgroup_move(cgroup, tenant.pid);
    return tenant;
}

struct tenant tenant_start(const char *cgroup)
{
    return tenant_fork(cgroup, false);
}

struct tenant tenant_start_spinner(const char *cgroup)
{
    return tenant_fork(cgroup, true);
}

void tenant_order(struct tenant tenant, const struct tenant_order *order)
{
    struct tenant_desk *desk = tenant.desk;
    struct timespec deadline;

    desk->order = *order;
    snprintf(desk->procs, sizeof desk->procs, "%s",
             order->move_to ? text("%s/cgroup.procs", cgroup_directory(order->move_to)) : "");
    sem_post(&desk->given);
    if (order->exits) {
        cr_assert_eq(process_reap(tenant.pid), 0);
        munmap(desk, sizeof *desk);
        return;
    }
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 30;
    cr_assert_eq(TEMP_FAILURE_RETRY(sem_timedwait(&desk->done, &deadline)), 0,
                 "the tenant does not answer");
}

void tenant_visit(const char *cgroup, unsigned faults)
{
    tenant_do(tenant_start(cgroup), .faults = faults, .exits = true);
}

void tenant_bind(struct tenant tenant, int cpu)
{
    cpu_set_t set;

    CPU_ZERO(&set);
    CPU_SET((size_t)cpu, &set);
    cr_assert_eq(sched_setaffinity(tenant.pid, sizeof set, &set), 0, "%s", strerror(errno));
}
