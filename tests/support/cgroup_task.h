/* SPDX-License-Identifier: MIT */
/* A task in a scratch cgroup, which takes exactly the page faults that it is told to. */
#ifndef TESTS_SUPPORT_CGROUP_TASK_H
#define TESTS_SUPPORT_CGROUP_TASK_H

#include <stdbool.h>
#include <sys/types.h>

#define FAULTS "page-faults:u"

/* The task does these steps in the order of the fields. */
struct cgroup_task_order {
    unsigned faults;
    const char *move_to; /* the cgroup that it moves itself to, or NULL */
    unsigned faults_after;
    bool exits;
    uid_t becomes; /* the uid to change to, or 0 */
    bool hides;    /* clears the dumpable flag first */
};

struct cgroup_task {
    pid_t pid;
    struct cgroup_task_shared *shared;
};

/* The first task sleeps between orders. A spinner never gives up its CPU. */
struct cgroup_task cgroup_task_start(const char *cgroup);
struct cgroup_task cgroup_task_start_spinner(const char *cgroup);

/* Takes the fields of a struct cgroup_task_order, and returns once the task has obeyed. */
#define cgroup_task_do(task, ...) cgroup_task_order(task, &(struct cgroup_task_order){__VA_ARGS__})
void cgroup_task_order(struct cgroup_task task, const struct cgroup_task_order *order);

/* Runs a task that takes `faults` page faults in the cgroup, and exits. */
void cgroup_task_run_once(const char *cgroup, unsigned faults);

void cgroup_task_bind(struct cgroup_task task, int cpu);

#endif
