/* SPDX-License-Identifier: MIT */
/* The x86 guest's CPU models, and their true counts from docs/internals/guests.md. */
#ifndef TESTS_SUPPORT_X86_H
#define TESTS_SUPPORT_X86_H

#include <jansson.h>
#include <stdbool.h>

#include "tests/support/harness.h"

#define TOPDOWN "slots,topdown-retiring,topdown-bad-spec,topdown-fe-bound,topdown-be-bound"

enum x86_trait {
    X86_INTEL = 1 << 0,
    X86_AMD = 1 << 1,
    X86_HYBRID = 1 << 2, /* CPU 0 is a P-core and CPU 1 an E-core */
    X86_TOPDOWN = 1 << 3,
    X86_LOW_COUNTERS = 1 << 4, /* the events 0xd1 fit only 4 of 8 counters */
    X86_PEBS = 1 << 5,
    X86_ONE_REF_CYCLES = 1 << 6, /* ref-cycles fits only its fixed counter */
    X86_ANY_THREAD = 1 << 7,
    X86_SMT_ERRATUM = 1 << 8,
    X86_TWO_CPUS = 1 << 9,
};

/* Skips unless the guest's CPU has all of these traits. Keeps the test's processes on CPU 0. */
void need_x86(unsigned traits);
bool x86_has(unsigned traits);
bool x86_is(const char *model);

/* An event in user mode, and how many of it an instruction causes; 0 if that is not known. */
struct known_event {
    const char *name;
    double rate;
};

struct known_event x86_raw(unsigned event, unsigned umask);
struct known_event x86_offcore(unsigned response);
double x86_slots_rate(void);

/* Lists of `count` distinct events that need an offcore register, or one of counters 0-3. */
const char *x86_offcores(unsigned first, unsigned count);
const char *x86_lows(unsigned first, unsigned count);

/* Runs `pmuctl stat -j ARGUMENTS`, which must give `count` rows. */
const json_t *x86_stat(const char *arguments, size_t count);

/* The row must be exact. */
double x86_exact(const json_t *rows, size_t row);

#endif
