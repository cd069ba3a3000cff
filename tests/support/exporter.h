/* SPDX-License-Identifier: MIT */
/* Running `pmuctl export`, and reading what it gives. */
#ifndef TESTS_SUPPORT_EXPORTER_H
#define TESTS_SUPPORT_EXPORTER_H

#include "tests/support/process.h"

/* A standing lease, and everyone's right to read it. */
#define NODE_CONFIG                                                                                \
    "[defaults]\nread_standing = node\n"                                                           \
    "[lease node]\nevents = cycles,instructions\nmode = pinned\nper_cpu = yes\n"

/* Returns once "node" counts, on 4 simulated CPUs at 3 GHz and 1.5 instructions a cycle. */
void node_start(const char *config);

struct exporter {
    struct process process;
    int port;
};

/* Returns once the exporter is serving. */
struct exporter exporter_start(const char *command);

/* Sends SIGTERM, asserts that the exporter exits with 0, and returns what it printed. */
const char *exporter_stop(struct exporter exporter);

/* Connects to the exporter's port on 127.0.0.1. */
int exporter_dial(struct exporter exporter);

/* The whole response, headers included. */
const char *exporter_ask(struct exporter exporter, const char *request);
#define exporter_scrape(exporter) exporter_ask(exporter, "GET /metrics HTTP/1.0\r\n\r\n")

/* Waits for the process to write `marker` to stderr, and returns the number that follows. */
int process_await_port(struct process process, const char *marker);

/* The value of a series, such as `a{b="c"}`, which must be there once. */
double metrics_value(const char *metrics, const char *series);

#endif
