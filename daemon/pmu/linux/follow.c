/* SPDX-License-Identifier: MIT */
/*
 * Watching a target until its last task has gone.
 *
 * An anchor is a dummy event on one of the target's threads, inherited like the real ones. It polls
 * as hung up when that thread and all its descendants have exited, double-forked ones too, and
 * does so before waitpid can return. An event with no ring always polls as hung up, and only one
 * that is bound to a CPU can be both inherited and mapped; so anchors are bound to some CPU, and
 * share one empty ring.
 */
#include <errno.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/pmu/linux/perf.h"
#include "daemon/pmu/linux/target.h"

static int watch_start(const struct linux_tasks *tasks, struct watch *watch)
{
    struct epoll_event once = {.events = EPOLLIN | EPOLLONESHOT, .data.ptr = watch};

    return epoll_ctl(tasks->tasks.fd, EPOLL_CTL_ADD, watch->fd, &once) < 0 ? -errno : 0;
}

static int target_add_anchor(const struct linux_tasks *tasks, struct linux_target *self, pid_t task)
{
    const struct perf_event_attr attr =
        perf_dummy_attr(PMU_DISABLED | (self->target.inherit ? PMU_INHERIT : 0));
    const int fd = perf_open(&attr, task, cpuset_next(tasks->cpus, -1), -1);

    if (fd < 0)
        return fd == -ESRCH ? 0 : fd;
    struct watch *anchor = &self->anchors[self->n_anchors++];
    *anchor = (struct watch){.kind = WATCH_ANCHOR, .target = self, .fd = fd};
    self->n_live_anchors++;
    if (self->anchor_page) {
        if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, self->anchors[0].fd) < 0)
            return -errno;
    } else {
        void *page = mmap(NULL, (size_t)sysconf(_SC_PAGESIZE), PROT_READ, MAP_SHARED, fd, 0);

        if (page == MAP_FAILED)
            return -errno;
        self->anchor_page = page;
    }
    return watch_start(tasks, anchor);
}

int target_await_process(const struct linux_tasks *tasks, struct linux_target *self)
{
    self->process = (struct watch){.kind = WATCH_PROCESS, .target = self, .fd = self->pidfd};
    return watch_start(tasks, &self->process);
}

static int target_watch_end(const struct linux_tasks *tasks, struct linux_target *self)
{
    int error = ARRAY_NEW(self->anchors, self->tasks.n) ? 0 : -ENOMEM;

    for (size_t t = 0; !error && t < self->tasks.n; t++)
        error = target_add_anchor(tasks, self, self->tasks.pids[t]);
    /* A simulated broker may have no right to perf_event at all; a real one fails elsewhere. */
    if (!self->n_anchors && (error == -EACCES || error == -EPERM || error == -ENOSYS))
        return 0;
    return !error && !self->n_anchors ? -ESRCH : error;
}

/* Best effort: without it, only the first process's setuid exec can be noticed. */
static int target_watch_execs(struct linux_tasks *tasks, struct linux_target *self)
{
    if (!tasks->lineage && !tasks->lineage_is_forbidden) {
        const int error = lineage_new(&tasks->lineage, tasks->cpus, NULL, tasks->tasks.fd);

        tasks->lineage_cpus = *tasks->cpus;
        tasks->tasks.sees_execs = tasks->lineage;
        tasks->lineage_is_forbidden = error == -EACCES;
        if (error == -EMFILE || error == -ENOMEM)
            return error;
    }
    return tasks->lineage ? family_join(&self->family, tasks->lineage, self->target.pid,
                                        &self->tasks, self->target.inherit)
                          : 0;
}

static int target_start_roster(struct linux_tasks *tasks, struct linux_target *self)
{
    struct cpuset cpus;
    int error = cpus_read("online", &cpus);

    if (!error)
        error = lineage_new(&self->own_lineage, &cpus, &self->tasks, tasks->tasks.fd);
    if (!error)
        list_append(&tasks->rostered, &self->rostered_link);
    return error ? error
                 : family_join(&self->roster, self->own_lineage, self->target.pid, &self->tasks,
                               self->target.inherit);
}

int target_follow(struct tasks *tasks, struct target *target, struct fault *fault)
{
    struct linux_tasks *all = linux_tasks_of(tasks);
    struct linux_target *self = linux_target_of(target);
    int error = self->spec.watch_end ? target_watch_end(all, self) : 0;

    if (!error && (self->spec.watch_end || target->inherit))
        error = target_watch_execs(all, self);
    if (!error && self->spec.roster)
        error = target_start_roster(all, self);
    if (error == -EPERM)
        return fault_set(fault, -ENOMEM,
                         "the broker cannot lock the memory to follow the target; give it "
                         "CAP_IPC_LOCK, or raise kernel.perf_event_mlock_kb");
    return error ? fault_set(fault, error, "the broker cannot follow the target: %s",
                             strerror(-error))
                 : 0;
}

void target_unfollow(struct tasks *tasks, struct target *target)
{
    struct linux_tasks *all = linux_tasks_of(tasks);
    struct linux_target *self = linux_target_of(target);

    if (self->anchor_page)
        munmap(TAKE(self->anchor_page), (size_t)sysconf(_SC_PAGESIZE));
    while (self->n_anchors)
        close(self->anchors[--self->n_anchors].fd);
    free(TAKE(self->anchors));
    self->n_live_anchors = 0;
    list_remove(&self->gone_link);

    family_leave(&self->roster);
    list_remove(&self->rostered_link);
    lineage_free(TAKE(self->own_lineage));
    family_leave(&self->family);
    if (all->lineage && lineage_is_unused(all->lineage))
        lineage_free(TAKE(all->lineage));
    tasks->sees_execs = all->lineage;
}

uint64_t target_escapes(struct tasks *tasks, struct target *target)
{
    struct linux_target *self = linux_target_of(target);

    (void)tasks;
    self->escapes += self->escaped;
    return self->escapes + family_escapes(&self->family) + family_escapes(&self->roster);
}

/* The anchors also hang up when a setuid exec drops them, and then the task lives on. */
static void target_lose_anchors(struct linux_target *self)
{
    const pid_t task = self->target.task ? self->target.task : self->target.pid;
    AUTO(close_fd) int dir = proc_open_thread(self->dir, task);
    struct proc_status status;
    struct proc_stat stat;
    const bool exists = dir >= 0 && !proc_read_stat(dir, &stat) && !proc_read_status(dir, &status);

    self->thread_exited = self->target.task && (!exists || stat.exiting);
    /* A zombie still shows its ids. */
    if (exists && (!self->family.lineage || !stat.exiting))
        self->escaped |=
            !stat.exiting || status.uids[0] != status.uids[2] || status.gids[0] != status.gids[2];
}

static void watch_fire(struct linux_tasks *tasks, const struct watch *watch)
{
    struct linux_target *self = watch->target;

    if (watch->kind == WATCH_PROCESS)
        self->process_exited = true;
    else if (--self->n_live_anchors == 0)
        target_lose_anchors(self);
    if (!self->n_live_anchors && (self->process_exited || self->thread_exited) &&
        list_is_empty(&self->gone_link))
        list_append(&tasks->gone, &self->gone_link);
}

struct target *tasks_next_gone(struct tasks *tasks)
{
    struct linux_tasks *all = linux_tasks_of(tasks);
    struct epoll_event events[64];

    if (all->lineage && !cpuset_equal(&all->lineage_cpus, all->cpus)) {
        all->lineage_cpus = *all->cpus;
        lineage_move(all->lineage, all->cpus);
    }

    lineage_tend(all->lineage);
    list_each(target, &all->rostered, struct linux_target, rostered_link)
        lineage_tend(target->own_lineage);

    for (int n = COUNT_OF(events); n == COUNT_OF(events) && list_is_empty(&all->gone);) {
        n = epoll_wait(tasks->fd, events, COUNT_OF(events), 0);
        for (int i = 0; i < n; i++)
            if (events[i].data.ptr)
                watch_fire(all, events[i].data.ptr);
    }
    struct linux_target *gone = list_first(&all->gone, struct linux_target, gone_link);
    if (!gone)
        return NULL;
    list_remove(&gone->gone_link);
    return &gone->target;
}
