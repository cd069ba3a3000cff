/* SPDX-License-Identifier: MIT */
/* What the benchmarks of `make bench` share. Any failure ends the program. */
#pragma once

#include <err.h>
#include <pmuclient.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define EVENTS "task-clock,page-faults"

extern clockid_t race_clock;
uint64_t now_ns(void);
void check(int result);

/* Sorts `times`. */
double quantile(double *times, size_t n, double fraction);

/* Runs two steps by turns, `batch` at a time, and gives each one's median nanoseconds. */
void race(void (*ours)(void), void (*theirs)(void), unsigned rounds, unsigned batch, double ns[2]);

/* A line of the table. A figure above `most` is a miss. */
void report(const char *work, const char *beside, const double ns[2], double most);
void report_amount(const char *what, double amount, const char *unit, double most);

struct broker_process {
    pid_t pid;
    char socket[128];
};

/* A program of the build's. Valid until the next call. */
char *built(const char *name);

/* The first call starts the build's pmubrokerd. */
struct broker_process broker_process_start(void);
struct broker_process broker_process_run(const char *program);
void broker_process_stop(const struct broker_process *broker);
struct pmuc_conn *broker_process_connect(const struct broker_process *broker);

/* Returns the sum of the totals with that name. */
uint64_t broker_process_total(const struct broker_process *broker, const char *name);
pid_t broker_process_server(const struct broker_process *broker);

enum {
    LEASES_EACH = 10
};

/* Starts `n` processes that take LEASES_EACH leases and wait. Returns their parent. */
pid_t clients_start(const struct broker_process *broker, int n);

/* A child that dies with us; 0 in the child. */
pid_t child_fork(void);
void child_stop(pid_t child);

/* Waits for it, with its output discarded. */
void command_run(char *const *words);

void bench_stat(void);
void bench_slowdown(void);
void bench_reads(void);
void bench_reserve(void);
void bench_build(void);
void bench_crowd(void);
void bench_churn(void);
void bench_arbiter(void);
void bench_restart(void);
void bench_baseline(void);
