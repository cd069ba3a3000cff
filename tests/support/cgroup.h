/* SPDX-License-Identifier: MIT */
/*
 * Scratch cgroups, all below one top cgroup that belongs to the test. A `name` is a path from the
 * top, and "" is the top itself. The cgroups and their tasks go when the test ends or crashes.
 */
#ifndef TESTS_SUPPORT_CGROUP_H
#define TESTS_SUPPORT_CGROUP_H

#include <sys/types.h>

#include "pmuclient.h"

/* Defines two tests, NAME_bpf and NAME_kernel. The body gets the cgroup method as `method`. */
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

/* Starts a broker that counts cgroups by `method`, with `config` added, or skips the test. */
void cgroup_start_broker(const char *method, const char *config);

/* These return a cgroup's directory, and its path in the hierarchy without a leading slash. */
const char *cgroup_directory(const char *name);
const char *cgroup_path(const char *name);

/* Returns cgroup_path() of the new cgroup. */
const char *cgroup_make(const char *name);
void cgroup_remove(const char *name);
void cgroup_remove_all(void);

/* The first call waits until the task is off its CPU, so that its counts are unambiguous. */
void cgroup_move(const char *name, pid_t pid);
void cgroup_move_running(const char *name, pid_t pid);

/* Makes a cpuset or changes its CPUs, and returns its directory; or skips. It may be of cgroup v1.
 */
const char *cpuset_write(const char *name, const char *cpus);

/* Returns the lease's entry in the status, which must exist. Only some fields are filled. */
struct pmuc_lease_info cgroup_lease_info(uint64_t id);

#define assert_method(lease, method)                                                               \
    cr_assert_str_eq(cgroup_lease_info(pmuc_lease_id(lease)).cgroup_method, method)

#endif
