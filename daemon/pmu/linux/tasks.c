/* SPDX-License-Identifier: MIT */
/* Implements tasks_ops: finds a target, checks access to it, and lists its tasks. */
#include <fcntl.h>
#include <sys/epoll.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/clock.h"
#include "daemon/pmu/linux/attach.h"
#include "daemon/pmu/linux/follow.h"
#include "daemon/pmu/linux/linux.h"
#include "daemon/pmu/linux/task_info.h"
#include "pmuclient.h"

enum {
    ANCESTORS_MAX = 256,
};

/* Caching /proc/PID is safe from pid reuse: an owner's leases are freed before the first request
 * after its exit. */
static int target_get_proc_dir(struct linux_tasks *tasks, struct linux_target *self)
{
    struct proc_dir *proc_dir =
        TABLE_FIND(&tasks->proc_dirs, self->spec.pid, struct proc_dir, entry);

    if (!proc_dir) {
        AUTO(close_fd) int dir = proc_open(self->spec.pid);

        proc_dir = dir < 0 ? NULL : malloc(sizeof *proc_dir);
        if (!proc_dir)
            return dir < 0 ? dir : -ENOMEM;
        *proc_dir = (struct proc_dir){.dir = take_fd(&dir)};
        table_add(&tasks->proc_dirs, &proc_dir->entry, (uint64_t)self->spec.pid);
    }
    proc_dir->references++;
    self->proc_dir = proc_dir;
    self->dir = proc_dir->dir;
    self->target.pid = self->spec.pid;
    return 0;
}

static void target_release_proc_dir(struct linux_tasks *tasks, struct linux_target *self)
{
    struct proc_dir *proc_dir = TAKE(self->proc_dir);

    self->dir = -1;
    if (--proc_dir->references)
        return;
    table_remove(&tasks->proc_dirs, &proc_dir->entry);
    close(proc_dir->dir);
    free(proc_dir);
}

static int target_find_process(struct linux_target *self)
{
    const struct target_spec *spec = &self->spec;
    pid_t pid = spec->pid;

    if (spec->pidfd >= 0) {
        pid = pidfd_pid(spec->pidfd);
        if (pid < 0)
            return pid;
        self->pidfd = fcntl(spec->pidfd, F_DUPFD_CLOEXEC, 0);
        if (self->pidfd < 0)
            return -errno;
    }
    self->dir = proc_open(pid);
    if (self->dir < 0)
        return self->dir;

    struct proc_status status;
    const int error = proc_read_status(self->dir, &status);
    if (error)
        return error;
    if (status.process != pid) {
        close_fd(&self->pidfd);
        close_fd(&self->dir);
        self->dir = proc_open(status.process);
    }
    if (self->pidfd < 0)
        self->pidfd = pidfd_of(status.process);
    if (self->dir < 0 || self->pidfd < 0)
        return self->dir < 0 ? self->dir : self->pidfd;
    self->target.pid = status.process;
    /* If the process is still alive, its pid was not reused before the directory was opened. */
    return pidfd_has_exited(self->pidfd) ? -ESRCH : 0;
}

static int target_find_thread(struct linux_target *self)
{
    AUTO(close_fd) int viewer = proc_open(self->spec.viewer);
    AUTO(pid_list_clear) struct pid_list threads = {0};
    struct proc_status status;
    int error = viewer < 0 ? viewer : proc_read_status(viewer, &status);

    if (error)
        return error;
    const size_t level = status.n_levels - 1;
    error =
        level ? proc_list_threads(self->dir, &threads) : pid_list_add(&threads, self->spec.task);
    for (size_t t = 0; !error && t < threads.n; t++) {
        AUTO(close_fd) int dir = proc_open_thread(self->dir, threads.pids[t]);

        if (dir >= 0 && proc_read_status(dir, &status) == 0 && level < status.n_levels &&
            status.pids[level] == self->spec.task) {
            self->target.task = threads.pids[t];
            return 0;
        }
    }
    return error ? error : -ESRCH;
}

static void target_add_to_nesting(struct linux_tasks *tasks, struct linux_target *self)
{
    struct list *later = &tasks->nesting;

    while (later->previous != &tasks->nesting &&
           CONTAINER_OF(later->previous, struct linux_target, nesting_link)->target.opened >
               self->target.opened)
        later = later->previous;
    list_append(later, &self->nesting_link);
}

/* Only tasks born after a lease inherit its events, so stop at an ancestor older than all
 * leases. */
static int target_find_ancestors(struct linux_tasks *tasks, struct linux_target *self)
{
    struct target *target = &self->target;

    target_add_to_nesting(tasks, self);

    const uint64_t oldest =
        CONTAINER_OF(tasks->nesting.next, struct linux_target, nesting_link)->target.opened;
    struct proc_stat stat;
    int error = proc_read_stat(self->dir, &stat);

    for (pid_t pid = target->pid; !error && target->n_ancestors < ANCESTORS_MAX;) {
        if (!ARRAY_GROW(target->ancestors, target->n_ancestors))
            return -ENOMEM;
        target->ancestors[target->n_ancestors++] = (struct ancestor){pid, stat.born};
        pid = stat.parent;
        if (pid <= 0 || stat.born < oldest)
            break;
        AUTO(close_fd) int dir = proc_open(pid);
        error = dir < 0 ? dir : proc_read_stat(dir, &stat);
    }
    return error == -ESRCH && target->n_ancestors ? 0 : error;
}

static bool target_has_ancestor(const struct target *target, struct ancestor ancestor)
{
    for (size_t a = 0; a < target->n_ancestors; a++)
        if (target->ancestors[a].pid == ancestor.pid && target->ancestors[a].born == ancestor.born)
            return true;
    return false;
}

/*
 * Adds ancestors that only the tracker knows. An orphan's chain of parents no longer leads to the
 * targets whose events it inherited.
 */
static int target_add_lost_ancestors(struct linux_tasks *tasks, struct linux_target *self)
{
    struct target *target = &self->target;
    const pid_t task = target->task ? target->task : target->pid;
    const struct family *family;

    if (!tasks->tracker)
        return 0;
    tracker_drain(tasks->tracker);
    for (size_t f = 0; (family = tracker_family_of(tasks->tracker, task, f)); f++) {
        const struct target *outer =
            &CONTAINER_OF(family, const struct linux_target, family)->target;

        if (!outer->n_ancestors || target_has_ancestor(target, outer->ancestors[0]))
            continue;
        for (int link = 0; link < 2; link++) {
            if (!ARRAY_GROW(target->ancestors, target->n_ancestors))
                return -ENOMEM;
            target->ancestors[target->n_ancestors++] = (link ? outer : target)->ancestors[0];
        }
    }
    return 0;
}

static int target_start_nesting(struct linux_tasks *tasks, struct linux_target *self)
{
    int error = target_find_ancestors(tasks, self);

    if (!error)
        error = target_add_lost_ancestors(tasks, self);
    if (error) {
        list_remove(&self->nesting_link);
        self->target.n_ancestors = 0;
    }
    return error;
}

static int target_begin_reopen(struct tasks *tasks, struct target *target,
                               const struct target_spec *needs, struct errmsg *errmsg)
{
    struct linux_target *self = linux_target_of(target);
    int error = target_check_reopen(self, errmsg);

    if (error)
        return error;
    self->spec.live_tasks |= needs->live_tasks;
    if (needs->may_nest && !target->n_ancestors)
        error = target_start_nesting(linux_tasks_of(tasks), self);
    return error ? task_explain_error(error, errmsg) : 0;
}

/* Checks access to every listed thread that is alive or, without `all`, to the first of them. */
static int target_check(const struct linux_target *self, bool all, struct errmsg *errmsg)
{
    int result = -ESRCH;

    if (!self->proc_dir && pidfd_has_exited(self->pidfd))
        return task_explain_error(-ESRCH, errmsg);
    for (size_t t = 0; self->spec.checked && (all || result) && t < self->tasks.n; t++) {
        AUTO(close_fd) int dir = proc_open_thread(self->dir, self->tasks.pids[t]);
        const int error = task_check_access(&self->spec, dir, errmsg);

        if (error && error != -ESRCH)
            return error;
        result = error ? result : 0;
    }
    return self->spec.checked && result ? task_explain_error(result, errmsg) : 0;
}

static int target_scan(const struct linux_target *self, struct pid_list *tasks,
                       struct pid_list *children)
{
    int error = target_list_threads(self, tasks);

    for (size_t t = 0; !error && self->target.inherit && t < tasks->n; t++)
        error = proc_list_children(self->dir, tasks->pids[t], children);
    pid_list_sort(tasks);
    pid_list_sort(children);
    return error;
}

static bool target_has_live_tasks(const struct linux_target *self)
{
    return self->spec.live_tasks && self->family.tracker;
}

static int target_list(UNUSED struct tasks *tasks, struct target *target, const pid_t **list,
                       size_t *n)
{
    struct linux_target *self = linux_target_of(target);
    int error;

    pid_list_clear(&self->tasks);
    pid_list_clear(&self->children);
    if (target_has_live_tasks(self)) {
        tracker_drain(self->family.tracker);
        self->forks = self->family.forks;
        error = family_list(&self->family, &self->tasks);
    } else {
        error = target_scan(self, &self->tasks, &self->children);
    }
    *list = self->tasks.pids;
    *n = self->tasks.n;
    return error;
}

static int target_list_family(UNUSED struct tasks *tasks, struct target *target, pid_t **list,
                              size_t *n)
{
    const struct linux_target *self = linux_target_of(target);
    struct pid_list found = {0};

    if (self->family.tracker)
        tracker_drain(self->family.tracker);
    const int error = self->family.tracker ? family_list(&self->family, &found)
                                           : target_list_threads(self, &found);
    *list = found.pids;
    *n = found.n;
    return error;
}

/*
 * Checks access again, because since it was listed a task may have run a setuid program, or died
 * and had its pid reused.
 */
static int target_live_tasks_settled(struct linux_target *self, struct errmsg *errmsg)
{
    bool settled = true;

    for (size_t t = 0; self->spec.checked && t < self->tasks.n; t++) {
        AUTO(close_fd) int dir = proc_open(self->tasks.pids[t]);
        const int error = task_check_access(&self->spec, dir, errmsg);

        if (error == -EACCES) {
            family_drop(&self->family, self->tasks.pids[t]);
            self->lasting_gaps |= PMUC_GAP_SETUID;
            settled = false;
        } else if (error && error != -ESRCH) {
            return error;
        }
    }
    if (!settled)
        return -EAGAIN;
    tracker_drain(self->family.tracker);
    return self->family.forks == self->forks ? NEW_NOTHING : NEW_CHILD;
}

static int target_check_new_tasks(UNUSED struct tasks *tasks, struct target *target,
                                  struct errmsg *errmsg)
{
    struct linux_target *self = linux_target_of(target);
    AUTO(pid_list_clear) struct pid_list threads = {0}, children = {0};

    if (target_has_live_tasks(self))
        return target_live_tasks_settled(self, errmsg);
    /*
     * Access is checked after the opens. A setuid exec before them fails here, and one after them
     * makes the kernel drop the events.
     */
    int error = target_check(self, true, errmsg);
    if (error)
        return error;
    error = target_scan(self, &threads, &children);
    if (error)
        return task_explain_error(error, errmsg);
    if (!pid_list_covers(&self->tasks, &threads))
        return NEW_THREAD;
    return pid_list_covers(&self->children, &children) ? NEW_NOTHING : NEW_CHILD;
}

static void target_stop(struct tasks *tasks, struct target *target)
{
    target_end_attach(linux_target_of(target));
    target_unfollow(tasks, target);
}

static void target_close(struct tasks *tasks, struct target *target)
{
    struct linux_target *self = linux_target_of(target);

    target_stop(tasks, target);
    /*
     * The pidfd is removed from the epoll set first: if it is a duplicate, close() would leave it
     * in.
     */
    if (self->pidfd_watch.target)
        epoll_ctl(tasks->fd, EPOLL_CTL_DEL, self->pidfd, NULL);
    pid_list_clear(&self->tasks);
    pid_list_clear(&self->children);
    if (self->proc_dir)
        target_release_proc_dir(linux_tasks_of(tasks), self);
    list_remove(&self->nesting_link);
    close_fd(&self->pidfd);
    close_fd(&self->dir);
    free(target->ancestors);
    free(self);
}

struct linux_target *linux_target_new(const struct target_spec *spec)
{
    struct linux_target *self = malloc(sizeof *self);

    if (!self)
        return NULL;
    *self = (struct linux_target){
        .target = {.inherit = spec->inherit, .opened = clock_read(CLOCK_BOOTTIME)},
        .spec = *spec,
        .pidfd = -1,
        .dir = -1,
    };
    list_init(&self->gone_link);
    list_init(&self->own_link);
    list_init(&self->nesting_link);
    return self;
}

int linux_target_resume(struct linux_tasks *tasks, struct linux_target *self)
{
    /* If the owner has exited, its leases end before anything needs the directory. */
    const int error = self->spec.is_owner ? target_get_proc_dir(tasks, self) : 0;

    if (error && error != -ESRCH)
        return error;
    if (self->target.n_ancestors)
        target_add_to_nesting(tasks, self);
    return self->spec.watch_end ? target_poll_pidfd(tasks, self) : 0;
}

static int target_open(struct tasks *tasks, const struct target_spec *spec, struct target **target,
                       struct errmsg *errmsg)
{
    struct linux_tasks *all = linux_tasks_of(tasks);
    struct linux_target *self = linux_target_new(spec);

    if (!self)
        return errmsg_no_memory(errmsg);

    int error = spec->is_owner ? target_get_proc_dir(all, self) : target_find_process(self);
    if (!error && spec->task)
        error = target_find_thread(self);
    if (!error && spec->may_nest)
        error = target_start_nesting(all, self);
    if (!error && spec->watch_end)
        error = target_poll_pidfd(all, self);
    if (!error && spec->checked)
        error = target_list_threads(self, &self->tasks);
    /*
     * If an attach will follow, checking one thread is enough, because the attach checks them all.
     */
    error = error ? task_explain_error(error, errmsg)
                  : target_check(self, !spec->watch_end && !spec->is_owner, errmsg);
    if (error)
        target_close(tasks, &self->target);
    else
        *target = &self->target;
    return error;
}

static void tasks_free(struct tasks *tasks)
{
    spare_rings_clear(&linux_tasks_of(tasks)->spare);
    close_fd(&tasks->fd);
    free(linux_tasks_of(tasks));
}

static const struct tasks_ops linux_tasks_ops = {
    .open = target_open,
    .close = target_close,
    .list = target_list,
    .list_family = target_list_family,
    .follow = target_follow,
    .unfollow = target_stop,
    .check_new_tasks = target_check_new_tasks,
    .attach = target_attach,
    .begin_reopen = target_begin_reopen,
    .end_reopen = target_end_reopen,
    .take_gaps = target_take_gaps,
    .next_gone = tasks_next_gone,
    .query = tasks_query,
    .find_pidns = tasks_find_pidns,
    .free = tasks_free,
};

int linux_tasks_new(struct tasks **tasks, const struct cpuset *cpus, struct errmsg *errmsg)
{
    AUTO(close_fd) int fd = epoll_create1(EPOLL_CLOEXEC);

    if (fd < 0)
        return errmsg_set(errmsg, -EMFILE, "cannot make the broker's descriptors: %m");
    struct linux_tasks *self = malloc(sizeof *self);
    if (!self)
        return errmsg_no_memory(errmsg);
    *self = (struct linux_tasks){
        .tasks = {.ops = &linux_tasks_ops, .fd = take_fd(&fd)},
        .cpus = cpus,
    };
    list_init(&self->gone);
    list_init(&self->self_tracked);
    list_init(&self->nesting);
    *tasks = &self->tasks;
    return 0;
}
