/* SPDX-License-Identifier: MIT */
/* The test's own pmubrokerd, on $PMUBROKER_SOCKET. One runs at a time. */
#ifndef TESTS_SUPPORT_BROKER_H
#define TESTS_SUPPORT_BROKER_H

#include <sys/types.h>

/* Each returns once the broker answers. `config` is the text of the file "broker.conf". */
void broker_start(void);
void broker_start_with(const char *config, const char *arguments);
void broker_start_under(const char *wrapper, const char *config, const char *arguments);

/* With the right `sampling` for the test's user, which only root has by default. */
void broker_start_for_sampling(const char *arguments);

/* SIGTERM, after which it must exit with 0. */
void broker_stop(void);

/* SIGKILL; returns once it has been reaped. */
void broker_kill(void);

/* For another user's private broker: the build may be in a directory that only we can enter. */
void broker_put_on_public_path(void);

/* 0 if none runs. */
pid_t broker_pid(void);

const char *broker_socket(void);
const char *broker_log(void);

/* How many of its descriptors have `kind` in their link, such as "perf_event"; "" counts all. */
int broker_descriptors(const char *kind);

/* Its resident memory that no file backs. */
long broker_memory_kb(void);

/* A line of its /proc/PID/status, after the key. */
const char *broker_status(const char *key);

unsigned long broker_cpu_ms(void);

#endif
