/* SPDX-License-Identifier: MIT */
#include "proto/cpuset.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *skip_blanks(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

static int parse_cpu(const char **text)
{
    char *end;

    *text = skip_blanks(*text);
    if (!isdigit((unsigned char)**text))
        return -EINVAL;
    const unsigned long cpu = strtoul(*text, &end, 10);
    *text = skip_blanks(end);
    return cpu < CPUSET_MAX ? (int)cpu : -ERANGE;
}

int cpuset_parse(struct cpuset *set, const char *list)
{
    *set = (struct cpuset){0};
    if (!*skip_blanks(list))
        return 0;
    for (;; list++) {
        const int first = parse_cpu(&list);
        int last = first;

        if (first >= 0 && *list == '-') {
            list++;
            last = parse_cpu(&list);
        }
        if (last < 0)
            return last;
        if (last < first)
            return -EINVAL;
        for (int cpu = first; cpu <= last; cpu++)
            cpuset_add(set, cpu);
        if (*list != ',')
            return *list ? -EINVAL : 0;
    }
}

const char *cpuset_format(const struct cpuset *set, struct cpuset_text *out)
{
    size_t used = 0;

    out->text[0] = '\0';
    for (int first = cpuset_next(set, -1); first >= 0 && used < sizeof out->text;) {
        int last = first;

        while (cpuset_has(set, last + 1))
            last++;
        used += (size_t)snprintf(out->text + used, sizeof out->text - used, "%s%d", used ? "," : "",
                                 first);
        if (last > first && used < sizeof out->text)
            used += (size_t)snprintf(out->text + used, sizeof out->text - used, "-%d", last);
        first = cpuset_next(set, last);
    }
    return out->text;
}

void cpuset_add(struct cpuset *set, int cpu)
{
    set->words[cpu / 64] |= UINT64_C(1) << (cpu % 64);
}

void cpuset_remove(struct cpuset *set, int cpu)
{
    set->words[cpu / 64] &= ~(UINT64_C(1) << (cpu % 64));
}

bool cpuset_has(const struct cpuset *set, int cpu)
{
    return cpu >= 0 && cpu < CPUSET_MAX && (set->words[cpu / 64] >> (cpu % 64) & 1);
}

int cpuset_next(const struct cpuset *set, int cpu)
{
    for (cpu++; cpu < CPUSET_MAX; cpu = (cpu / 64 + 1) * 64) {
        const uint64_t rest = set->words[cpu / 64] >> (cpu % 64);

        if (rest)
            return cpu + __builtin_ctzll(rest);
    }
    return -1;
}

unsigned cpuset_count(const struct cpuset *set)
{
    unsigned count = 0;

    for (int i = 0; i < CPUSET_WORDS; i++)
        if (set->words[i])
            count += (unsigned)__builtin_popcountll(set->words[i]);
    return count;
}

bool cpuset_is_empty(const struct cpuset *set)
{
    return cpuset_next(set, -1) < 0;
}

bool cpuset_equal(const struct cpuset *a, const struct cpuset *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

bool cpuset_overlaps(const struct cpuset *a, const struct cpuset *b)
{
    for (int i = 0; i < CPUSET_WORDS; i++)
        if (a->words[i] & b->words[i])
            return true;
    return false;
}

void cpuset_intersect(struct cpuset *set, const struct cpuset *other)
{
    for (int i = 0; i < CPUSET_WORDS; i++)
        set->words[i] &= other->words[i];
}

void cpuset_unite(struct cpuset *set, const struct cpuset *other)
{
    for (int i = 0; i < CPUSET_WORDS; i++)
        set->words[i] |= other->words[i];
}

void cpuset_subtract(struct cpuset *set, const struct cpuset *other)
{
    for (int i = 0; i < CPUSET_WORDS; i++)
        set->words[i] &= ~other->words[i];
}
