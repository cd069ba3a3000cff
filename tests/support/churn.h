/* SPDX-License-Identifier: MIT */
/* The soak tests' load: random clients that are killed, cgroups that come and go, and reloads. */
#ifndef TESTS_SUPPORT_CHURN_H
#define TESTS_SUPPORT_CHURN_H

#include <sys/types.h>

#include "pmuclient.h"

/* Starts a broker with `config` and the standing lease "watch". Some leases will count `target`. */
void churn_start(const char *config, pid_t target);

/* Replaces one client and one cgroup, lets the clients run for up to `most_us`, and may reload. */
void churn_round(struct pmuc_conn *conn, unsigned most_us);

/* Ends the clients and their cgroups. Returns once only "watch" and `others` leases remain. */
void churn_settle(struct pmuc_conn *conn, size_t others);

/* Counts the broker's descriptors, apart from the records of ended leases that await adoption. */
int churn_descriptors(void);

/* Returns the memory in the broker's memfds whose names start with `name`. */
long churn_memfds_kb(const char *name);

/* Asserts that leases were granted in every scope and mode, and prints how many. */
void churn_report(void);

#endif
