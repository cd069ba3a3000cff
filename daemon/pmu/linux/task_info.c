/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/task_info.h"

#include <string.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/clock.h"
#include "daemon/pmu/linux/proc.h"

enum {
    GENERATIONS_MAX = 64,
};

int task_explain_error(int error, struct errmsg *errmsg)
{
    if (error == -ESRCH)
        return errmsg_set(errmsg, error, "the target does not exist, or has already exited");
    if (error == -EBADF)
        return errmsg_set(errmsg, -EINVAL, "the descriptor sent with the request is not a pidfd");
    return errmsg_set(errmsg, error, "the broker cannot inspect the target: %s", strerror(-error));
}

/*
 * In the client's own user namespace, the task may have no capability that the client lacks. A task
 * in another namespace is allowed only if the client is in the broker's.
 */
static int task_check_privilege(const struct target_spec *spec, int dir,
                                const struct proc_status *status, struct errmsg *errmsg)
{
    uint64_t user_ns;
    const int error = proc_user_namespace(dir, &user_ns);

    if (error)
        return task_explain_error(error, errmsg);
    if (user_ns == spec->user_ns ? !(status->capabilities & ~spec->capabilities) : !spec->user_ns)
        return 0;
    return errmsg_set(errmsg, -EACCES,
                      "permission denied: the target has capabilities that the client lacks, or is "
                      "outside the client's user namespace");
}

/* Applies the kernel's ptrace rule, which the kernel skips because the broker is privileged. */
int task_check_access(const struct target_spec *spec, int dir, struct errmsg *errmsg)
{
    struct proc_status status;
    struct proc_stat stat;
    const int error = dir < 0 ? dir : proc_read_status(dir, &status);

    if (error)
        return task_explain_error(error, errmsg);
    for (int i = 0; i < 3; i++)
        if (status.uids[i] != spec->uid || status.gids[i] != spec->gid)
            return errmsg_set(errmsg, -EACCES,
                              "permission denied: the target runs under another user or group, and "
                              "uid %u may count only its own processes",
                              spec->uid);
    if (status.dumpable)
        return task_check_privilege(spec, dir, &status, errmsg);
    /* An exiting task that has released its mm also looks undumpable, so it is reported as gone. */
    if (proc_read_stat(dir, &stat) < 0 || stat.exiting)
        return task_explain_error(-ESRCH, errmsg);
    return errmsg_set(
        errmsg, -EACCES,
        "permission denied: the target is not dumpable (it changed its ids, or called "
        "prctl), so only root may count it");
}

/*
 * Identifies a task's pid namespace by the task's root mount, and by its oldest ancestor that has a
 * pid in a namespace nested `level` deep.
 */
static int pidns_read(struct pidns *pidns, pid_t pid, size_t level)
{
    *pidns = (struct pidns){.level = level};
    for (int generation = 0; pid > 0 && generation < GENERATIONS_MAX; generation++) {
        AUTO(close_fd) int dir = proc_open(pid);
        struct proc_status status;
        struct proc_stat stat;
        char mounts[32];

        if (dir < 0 || proc_read_status(dir, &status) < 0 || proc_read_stat(dir, &stat) < 0)
            return -ESRCH;
        if (status.n_levels <= level)
            break;
        if (!generation && proc_read_text(dir, "mountinfo", mounts, sizeof mounts) == 0)
            pidns->mount = strtoull(mounts, NULL, 10) + 1;
        pidns->oldest_pid = status.process;
        pidns->oldest_is_init = status.process_ids[level] == 1;
        pid = stat.parent;
    }
    return 0;
}

void tasks_find_pidns(UNUSED struct tasks *tasks, pid_t viewer, struct pidns *pidns)
{
    AUTO(close_fd) int dir = proc_open(viewer);
    struct proc_status status;

    if (dir < 0 || proc_read_status(dir, &status) < 0 ||
        pidns_read(pidns, viewer, status.n_levels - 1) < 0)
        *pidns = (struct pidns){0};
}

static void task_info_translate_ids(struct task_info *info, const struct task_query *query,
                                    const struct proc_status *status)
{
    const struct pidns *viewer = query->pidns;
    struct pidns own;

    info->seen_task = info->seen_process = -1;
    if (!viewer || !viewer->oldest_pid)
        return;
    bool is_outside = status->n_levels <= viewer->level;
    if (!is_outside && !query->descends_from_target && viewer->level) {
        if (pidns_read(&own, query->task, viewer->level) < 0)
            return;
        is_outside =
            own.oldest_pid != viewer->oldest_pid && own.oldest_is_init && viewer->oldest_is_init;
        /*
         * The namespaces may still be the same if the task or the viewer entered from outside, as
         * with `docker exec`, so the task's ids stay unknown.
         */
        if (!is_outside && own.oldest_pid != viewer->oldest_pid &&
            (!own.mount || own.mount != viewer->mount))
            return;
    }
    info->seen_task = is_outside ? 0 : status->pids[viewer->level];
    info->seen_process = is_outside ? 0 : status->process_ids[viewer->level];
}

/* Detects pid reuse since `time`. Start times are in whole ticks, and on CLOCK_BOOTTIME. */
static bool task_is_younger(const struct proc_stat *stat, uint64_t time)
{
    const uint64_t tick = SECOND / (uint64_t)sysconf(_SC_CLK_TCK);
    const uint64_t awake = clock_read(CLOCK_MONOTONIC);

    return stat->born - tick > time_after(time, time_since(awake, clock_read(CLOCK_BOOTTIME)));
}

int tasks_query(UNUSED struct tasks *tasks, const struct task_query *query, struct task_info *info)
{
    AUTO(close_fd) int dir = proc_open(query->task);
    struct proc_status status;
    struct proc_stat stat;
    struct errmsg errmsg;
    int error = dir < 0 ? dir : proc_read_stat(dir, &stat);

    if (!error)
        error = task_is_younger(&stat, query->time) ? -ESRCH : proc_read_status(dir, &status);
    /* A task that is being reaped shows its ids as 0. */
    if (error || !status.process || !status.pids[0])
        return error ? error : -ESRCH;
    *info = (struct task_info){.process = status.process};
    task_info_translate_ids(info, query, &status);
    if (query->tracer) {
        error = task_check_access(query->tracer, dir, &errmsg);
        info->access = !error ? ACCESS_GRANTED : error == -EACCES ? ACCESS_DENIED : ACCESS_UNKNOWN;
    }
    return 0;
}
