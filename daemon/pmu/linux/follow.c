/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/follow.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/pmu/linux/perf.h"
#include "daemon/pmu/linux/task_info.h"
#include "pmuclient.h"

static int watch_start(const struct linux_tasks *tasks, struct exit_watch *watch, int fd)
{
    struct epoll_event once = {.events = EPOLLIN | EPOLLONESHOT, .data.ptr = watch};

    return epoll_ctl(tasks->tasks.fd, EPOLL_CTL_ADD, fd, &once) < 0 ? -errno : 0;
}

static int target_add_exit_event(const struct linux_tasks *tasks, struct linux_target *self,
                                 pid_t task)
{
    const struct perf_event_attr attr =
        perf_attr(&encoding_dummy, PMU_DISABLED | (self->target.inherit ? PMU_INHERIT : 0) |
                                       (self->spec.on_exec && self->target.task ? PMU_ON_EXEC : 0));

    if (!ARRAY_GROW(self->exit_events, self->n_exit_events))
        return -ENOMEM;
    const int fd = perf_open(&attr, task, cpuset_next(tasks->cpus, -1), -1);
    if (fd < 0)
        return fd == -ESRCH ? 0 : fd;
    self->exit_events[self->n_exit_events++] = fd;
    self->n_live_exit_events++;
    if (self->exit_ring.page)
        return ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, self->exit_events[0]) < 0 ? -errno : 0;

    return ring_map(&self->exit_ring, fd, 0);
}

bool target_has_execed(const struct linux_target *self)
{
    struct pmu_reading reading;

    return self->spec.on_exec && self->n_exit_events &&
           (perf_read(self->exit_events[0], &reading) < 0 || reading.enabled);
}

int target_poll_pidfd(const struct linux_tasks *tasks, struct linux_target *self)
{
    self->pidfd_watch.target = self;
    return watch_start(tasks, &self->pidfd_watch, self->pidfd);
}

static int follow_explain_error(int error, struct errmsg *errmsg)
{
    if (error == -EPERM)
        return errmsg_set(errmsg, -ENOMEM,
                          "the broker cannot lock the memory to follow the target; give it "
                          "CAP_IPC_LOCK, or raise kernel.perf_event_mlock_kb");
    return error ? errmsg_set(errmsg, error, "the broker cannot follow the target: %s",
                              strerror(-error))
                 : 0;
}

int target_follow_thread(struct linux_tasks *tasks, struct linux_target *self, pid_t task,
                         struct errmsg *errmsg)
{
    int error = 0;

    if (!self->family.tracker)
        return 0;
    tracker_drain(self->family.tracker); /* keeps the thread's earlier children out of the target */
    if (self->spec.watch_end)
        error = target_add_exit_event(tasks, self, task);
    return follow_explain_error(error ? error : family_add(&self->family, self->target.pid, task),
                                errmsg);
}

int target_poll_exit_events(struct linux_tasks *tasks, struct linux_target *self,
                            struct errmsg *errmsg)
{
    int error = 0;

    if (self->spec.watch_end && self->family.tracker && !self->n_exit_events)
        return task_explain_error(-ESRCH, errmsg);
    self->events_watch.target = self;
    for (size_t a = 0; !error && a < self->n_exit_events; a++)
        error = watch_start(tasks, &self->events_watch, self->exit_events[a]);
    return follow_explain_error(error, errmsg);
}

/* A CPU-wide tracker is useful only if the broker may watch every online CPU. */
static int tasks_watch_cpus(struct linux_tasks *tasks, const struct cpuset *online)
{
    if (tasks->tracker_is_forbidden || !cpuset_equal(online, tasks->cpus))
        return 0;
    const int error = tracker_open(&tasks->tracker, online, true, &tasks->tasks);

    tasks->tracker_cpus = *online;
    tasks->tasks.cpus_onlined = false;
    tasks->tasks.sees_execs = tasks->tracker;
    tasks->tracker_is_forbidden = error == -EACCES || error == -EPERM || error == -ENOSYS;
    return tasks->tracker_is_forbidden ? 0 : error;
}

/* Spare rings go long before they could overflow, which their next reader would see as a loss. */
static void tasks_check_spare_rings(struct linux_tasks *all)
{
    const struct task_records *records = &all->spare.records;

    if (records->n_rings && (task_records_are_due(records) || all->tasks.cpus_onlined ||
                             !cpuset_equal(&all->tracker_cpus, all->cpus)))
        spare_rings_clear(&all->spare);
}

static void tasks_reuse_spare_rings(struct linux_tasks *all)
{
    struct task_records records;

    tasks_check_spare_rings(all);
    if (!spare_rings_take(&all->spare, &records))
        return;
    all->tracker = tracker_new(&records);
    all->tasks.sees_execs = all->tracker;
}

int target_follow(struct tasks *tasks, struct target *target, struct errmsg *errmsg)
{
    struct linux_tasks *all = linux_tasks_of(tasks);
    struct linux_target *self = linux_target_of(target);
    struct cpuset online;

    tasks_reuse_spare_rings(all);

    int error = all->tracker ? 0 : cpus_read("online", &online);
    if (!error && !all->tracker)
        error = tasks_watch_cpus(all, &online);
    if (!error && !all->tracker)
        error = tracker_open(&self->own_tracker, &online, false, tasks);
    /*
     * A simulated broker may have no right to perf_event at all, so these errors are ignored. A
     * real broker will get them again when it opens the lease's events.
     */
    if (error == -EACCES || error == -ENOSYS)
        return 0;
    if (self->own_tracker)
        list_append(&all->self_tracked, &self->own_link);
    if (error)
        return follow_explain_error(error, errmsg);

    struct task_tracker *tracker = all->tracker ? all->tracker : self->own_tracker;
    tracker_drain(tracker); /* keeps earlier children out of the family */
    return follow_explain_error(family_join(&self->family, tracker, target->inherit), errmsg);
}

void target_unfollow(struct tasks *tasks, struct target *target)
{
    struct linux_tasks *all = linux_tasks_of(tasks);
    struct linux_target *self = linux_target_of(target);

    ring_unmap(&self->exit_ring);
    while (self->n_exit_events)
        close(self->exit_events[--self->n_exit_events]);
    free(TAKE(self->exit_events));
    self->n_live_exit_events = 0;
    list_remove(&self->gone_link);

    family_leave(&self->family);
    list_remove(&self->own_link);
    tracker_free(TAKE(self->own_tracker));
    self->lasting_gaps = 0;
    if (all->tracker && tracker_is_unused(all->tracker)) {
        /* After a loss, the kernel may still have a PERF_RECORD_LOST to write. */
        if (!all->tracker->losses)
            spare_rings_keep(&all->spare, &all->tracker->records);
        tracker_free(TAKE(all->tracker));
    }
    tasks->sees_execs = all->tracker;
}

/* A CPU that has just come online ran tasks before it had a ring, so records are missing. */
static void tasks_follow_cpus(struct linux_tasks *all)
{
    tasks_check_spare_rings(all);
    if (all->tasks.cpus_onlined)
        list_each(target, &all->self_tracked, struct linux_target, own_link)
            target->lasting_gaps |= PMUC_GAP_UNTRACKED;
    if (all->tracker && (all->tasks.cpus_onlined || !cpuset_equal(&all->tracker_cpus, all->cpus))) {
        all->tracker_cpus = *all->cpus;
        tracker_set_cpus(all->tracker, all->cpus);
        if (all->tasks.cpus_onlined)
            tracker_note_loss(all->tracker);
    }
    all->tasks.cpus_onlined = false;
}

uint32_t target_take_gaps(struct tasks *tasks, struct target *target)
{
    struct linux_target *self = linux_target_of(target);

    tasks_follow_cpus(linux_tasks_of(tasks));

    const uint32_t gaps = self->family.tracker ? family_take_gaps(&self->family) : 0;
    if (self->reopen.deadline && self->family.forks != self->reopen.forks)
        self->lasting_gaps |= PMUC_GAP_ATTACH;
    return self->lasting_gaps | gaps;
}

/* Exit events also hang up when a setuid exec drops them, so ask /proc if the thread has exited. */
static void target_check_thread_exit(struct linux_target *self)
{
    AUTO(close_fd) int dir = proc_open_thread(self->dir, self->target.task);
    struct proc_stat stat;

    self->thread_exited = dir < 0 || proc_read_stat(dir, &stat) || stat.exiting;
}

static void watch_fire(struct linux_tasks *tasks, const struct exit_watch *watch)
{
    struct linux_target *self = watch->target;

    if (watch == &self->pidfd_watch)
        self->process_exited = true;
    else if (--self->n_live_exit_events == 0 && self->target.task)
        target_check_thread_exit(self);
    if ((!self->n_live_exit_events || self->attach) &&
        (self->process_exited || self->thread_exited) && list_is_empty(&self->gone_link))
        list_append(&tasks->gone, &self->gone_link);
}

struct target *tasks_next_gone(struct tasks *tasks)
{
    struct linux_tasks *all = linux_tasks_of(tasks);
    struct epoll_event events[64];

    tasks_follow_cpus(all);
    tracker_drain_if_due(all->tracker);
    list_each(target, &all->self_tracked, struct linux_target, own_link)
        tracker_drain_if_due(target->own_tracker);

    for (int n = COUNT_OF(events); n == COUNT_OF(events) && list_is_empty(&all->gone);) {
        n = epoll_wait(tasks->fd, events, COUNT_OF(events), 0);
        for (int i = 0; i < n; i++)
            if (events[i].data.ptr == &all->spare)
                spare_rings_clear(&all->spare);
            else if (events[i].data.ptr)
                watch_fire(all, events[i].data.ptr);
    }
    struct linux_target *gone = list_first(&all->gone, struct linux_target, gone_link);
    if (!gone)
        return NULL;
    list_remove(&gone->gone_link);
    return &gone->target;
}
