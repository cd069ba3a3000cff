/* SPDX-License-Identifier: MIT */
/*
 * The one header that a system test includes.
 *
 * Every test is a process of its own, with a scratch directory as its working directory, the
 * build's programs and the workloads on PATH, and $PMUBROKER_SOCKET inside the scratch directory.
 * It reaps its orphans. A support function fails the test rather than return an error, so none of
 * them is for use in a forked child.
 */
#ifndef TESTS_SUPPORT_HARNESS_H
#define TESTS_SUPPORT_HARNESS_H

#include <criterion/criterion.h>
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "pmuclient.h"
#include "tests/programs/workload.h"
#include "tests/support/broker.h"
#include "tests/support/cgroup.h"
#include "tests/support/cgroup_task.h"
#include "tests/support/client.h"
#include "tests/support/deadline.h"
#include "tests/support/fifo.h"
#include "tests/support/machine.h"
#include "tests/support/process.h"
#include "tests/support/puppet.h"
#include "tests/support/report.h"
#include "tests/support/user.h"

/* After the test's body, a running broker must stop cleanly, so its leaks fail the test. */
#define SYSTEM_TEST(suite, name)                                                                   \
    static void suite##_##name##_body(void);                                                       \
    Test(suite, name, .init = harness_begin, .fini = harness_end)                                  \
    {                                                                                              \
        deadline_start();                                                                          \
        suite##_##name##_body();                                                                   \
        harness_pass();                                                                            \
    }                                                                                              \
    static void suite##_##name##_body(void)

void harness_begin(void);
void harness_pass(void);
void harness_end(void);

/* Use this, not cr_skip_test(), after which Criterion does not clean up. */
void harness_skip(const char *reason);

/* Formats a string that lasts until the test ends. */
__attribute__((format(printf, 1, 2))) char *text(const char *format, ...);

/* The whole of a file, which also lasts until the test ends. */
char *text_of_file(const char *path);

/* Replaces a file's contents, or makes it. */
void text_to_file(const char *path, const char *contents);

/* Polls a condition that no round trip announces. The deadline only turns a hang into a message. */
#define WAIT_UNTIL(condition, ...)                                                                 \
    for (unsigned long deadline_ = clock_ms(CLOCK_MONOTONIC) + 30000; !(condition); usleep(1000))  \
    cr_assert(clock_ms(CLOCK_MONOTONIC) < deadline_, __VA_ARGS__)

#define assert_contains(haystack, needle) harness_contains(haystack, needle, __FILE__, __LINE__)
void harness_contains(const char *haystack, const char *needle, const char *file, int line);

#define assert_lacks(haystack, needle) harness_lacks(haystack, needle, __FILE__, __LINE__)
void harness_lacks(const char *haystack, const char *needle, const char *file, int line);

/* `tolerance` is a fraction of `expected`. */
#define assert_near(value, expected, tolerance)                                                    \
    harness_near((double)(value), (double)(expected), tolerance, __FILE__, __LINE__)
void harness_near(double value, double expected, double tolerance, const char *file, int line);

/* Checks a library call's result. */
#define assert_returns(call, expected) harness_returns(call, expected, #call, __FILE__, __LINE__)
#define assert_ok(call) assert_returns(call, 0)
#define assert_refused(call, expected, words)                                                      \
    (assert_returns(call, expected), assert_contains(pmuc_last_error(), words))
void harness_returns(int rc, int expected, const char *call, const char *file, int line);

#endif
