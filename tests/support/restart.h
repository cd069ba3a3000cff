/* SPDX-License-Identifier: MIT */
/* Replacing the serving process of the test's broker, while the keeper lives on. */
#ifndef TESTS_SUPPORT_RESTART_H
#define TESTS_SUPPORT_RESTART_H

#include "tests/preload/trap.h"
#include "tests/support/harness.h"

enum restart_way {
    ON_REQUEST, /* pmuc_restart() */
    BY_KILL,    /* SIGKILL */
    RESTART_WAYS,
};

/* Defines two tests, NAME_on_request and NAME_by_kill. The body gets the way as `way`. */
#define RESTART_TEST(suite, name)                                                                  \
    static void suite##_##name##_in(enum restart_way way);                                         \
    SYSTEM_TEST(suite, name##_on_request)                                                          \
    {                                                                                              \
        suite##_##name##_in(ON_REQUEST);                                                           \
    }                                                                                              \
    SYSTEM_TEST(suite, name##_by_kill)                                                             \
    {                                                                                              \
        suite##_##name##_in(BY_KILL);                                                              \
    }                                                                                              \
    static void suite##_##name##_in(enum restart_way way)

/* Starts a broker and connects to it, or skips the test for a user who is not root. */
struct pmuc_conn *restart_broker_start(const char *config);

/* Returns once the next serving process answers. */
void restart_by(enum restart_way way);

/* Signals the serving process, and returns once it has died. */
void restart_signal(int number);

/* Stops the keeper and kills the serving process, so that nothing serves until restart_resume(). */
void restart_pause(void);
void restart_resume(void);

/* Returns the process that keeps the serving process's rings mapped. */
pid_t restart_sleeper(void);

/* Preloads trap.so into the brokers that the test starts from now on, and returns its controls. */
struct trap *restart_trap(void);

#endif
