/* SPDX-License-Identifier: MIT */
/* The test's own pmubrokerd, on $PMUBROKER_SOCKET. One runs at a time. */
#ifndef TESTS_SUPPORT_BROKER_H
#define TESTS_SUPPORT_BROKER_H

#include <sys/types.h>

/* Each returns once the broker answers. `config` is the text of the file "broker.conf". */
void broker_start(void);
void broker_start_with(const char *config, const char *arguments);
void broker_start_under(const char *wrapper, const char *config, const char *arguments);

/* Adds variables, as "A=1 B=2", to the environment of the brokers that start from now on. */
void broker_set_environment(const char *variables);

/* Also gives the test's user the right `sampling`, which by default only root has. */
void broker_start_for_sampling(const char *arguments);

/* Sends SIGTERM, and asserts that the broker exits with 0. */
void broker_stop(void);

/* Sends SIGKILL to the keeper, and returns once all the broker's processes have been reaped. */
void broker_kill(void);

/* Lets another user run a private broker, though the build directory may be closed to them. */
void broker_put_on_public_path(void);

/* Returns the process that was started, or 0 if no broker is running. */
pid_t broker_keeper(void);

/* Returns the serving process. If that has died, this waits until the next one answers. */
pid_t broker_pid(void);

const char *broker_socket(void);
const char *broker_log(void);

/* Counts the broker's descriptors whose link contains `kind`, such as "[perf_event]" or "". */
int broker_descriptors(const char *kind);

/* Returns what follows `key` in the serving process's /proc/PID/status. */
const char *broker_status(const char *key);

unsigned long broker_cpu_ms(void);

#endif
