/* SPDX-License-Identifier: MIT */
/* A set of CPUs, and the kernel's list syntax for it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    CPUSET_MAX = 4096,
    CPUSET_WORDS = CPUSET_MAX / 64,
};

struct cpuset {
    uint64_t words[CPUSET_WORDS];
};

/* Room for the longest list, which is "0-1,3-4,..." and names two CPUs of every three. */
struct cpuset_text {
    char text[CPUSET_MAX * 10 / 3 + 16];
};

/* Reads "0,3-7"; "" is the empty set. -EINVAL: bad syntax. -ERANGE: a CPU past CPUSET_MAX. */
int cpuset_parse(struct cpuset *set, const char *list);
const char *cpuset_format(const struct cpuset *set, struct cpuset_text *out);

void cpuset_add(struct cpuset *set, int cpu);
void cpuset_remove(struct cpuset *set, int cpu);
bool cpuset_has(const struct cpuset *set, int cpu);

/* Returns the first CPU above `cpu`, or -1. */
int cpuset_next(const struct cpuset *set, int cpu);
unsigned cpuset_count(const struct cpuset *set);
bool cpuset_is_empty(const struct cpuset *set);
bool cpuset_equal(const struct cpuset *a, const struct cpuset *b);
bool cpuset_overlaps(const struct cpuset *a, const struct cpuset *b);

void cpuset_intersect(struct cpuset *set, const struct cpuset *other);
void cpuset_unite(struct cpuset *set, const struct cpuset *other);
void cpuset_subtract(struct cpuset *set, const struct cpuset *other);

/* NOLINTBEGIN(bugprone-macro-parentheses): `cpu` is declared here. */
#define cpuset_each(cpu, set)                                                                      \
    for (int cpu = cpuset_next(set, -1); (cpu) >= 0; (cpu) = cpuset_next(set, cpu))
/* NOLINTEND(bugprone-macro-parentheses) */
