/* SPDX-License-Identifier: MIT */
/* What the demo runs on: a broker of its own, and a job whose true counts are known. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "pmuclient.h"

enum {
    JOB_WORDS = 10
};

/* Prints the reason and exits with 1. */
__attribute__((noreturn, format(printf, 1, 2))) void demo_fail(const char *format, ...);

/* If the kernel lets this user count nothing, exits and suggests a command that would work. */
void setup_check_permission(const char *demo, const char *pmubrokerd);

/* Starts a broker on a temporary socket. It is stopped when the demo exits. */
void setup_start_broker(const char *pmubrokerd);
struct pmuc_conn *setup_connect(void);

/* Like fork(), but the child is killed when its parent exits. */
pid_t setup_fork(void);

/* Starts the job, which is idle until job_run(). */
pid_t job_start(void);

/*
 * Has the job work steadily for two seconds of CPU time. It executes a loop and returns the number
 * of instructions, or else writes its words in turn and returns the number of writes to each.
 */
uint64_t job_run(bool instructions);

/* Returns the address of a word that the job writes. It is the same in every fork of the demo. */
uintptr_t job_word(unsigned index);
