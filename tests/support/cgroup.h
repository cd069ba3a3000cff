/* SPDX-License-Identifier: MIT */
/*
 * Scratch cgroups. All are below one that belongs to the test, and a `name` is a path from there;
 * "" is that one. They and their tasks go when the test ends, even if it crashes.
 */
#ifndef TESTS_SUPPORT_CGROUP_H
#define TESTS_SUPPORT_CGROUP_H

#include <sys/types.h>

#include "pmuclient.h"

/* Two tests, NAME_bpf and NAME_kernel, whose body is given that `method`. */
#define CGROUP_TEST(suite, name)                                                                   \
    static void suite##_##name##_by(const char *method);                                           \
    SYSTEM_TEST(suite, name##_bpf)                                                                 \
    {                                                                                              \
        suite##_##name##_by("bpf");                                                                \
    }                                                                                              \
    SYSTEM_TEST(suite, name##_kernel)                                                              \
    {                                                                                              \
        suite##_##name##_by("kernel");                                                             \
    }                                                                                              \
    static void suite##_##name##_by(const char *method)

/* Makes the test's own cgroup, or skips as the calls of machine.h do. May be called again. */
void need_cgroups(void);

/* Starts a broker that counts cgroups by `method`, with more `config`; or skips likewise. */
void cgroup_start_broker(const char *method, const char *config);

/* Its directory, and its path in the hierarchy, which has no leading slash. */
const char *cgroup_directory(const char *name);
const char *cgroup_path(const char *name);

/* Gives cgroup_path(). */
const char *cgroup_make(const char *name);
void cgroup_remove(const char *name);
void cgroup_remove_all(void);

/* The first waits until the task is off its CPU, so that no count can be in doubt. */
void cgroup_move(const char *name, pid_t pid);
void cgroup_move_running(const char *name, pid_t pid);

/* The lease's entry in the broker's status, with only its cgroup strings. It must be there. */
struct pmuc_lease_info cgroup_lease_info(uint64_t id);

#define assert_method(lease, method)                                                               \
    cr_assert_str_eq(cgroup_lease_info(pmuc_lease_id(lease)).cgroup_method, method)

#endif
