/* SPDX-License-Identifier: MIT */
/* The real backend's cgroups, on a scratch cgroup. Paths are relative to that. */
#pragma once

#include <criterion/criterion.h>

#include "daemon/pmu/cgroups.h"

extern struct cgroups *cgroups;
extern struct fault scratch_fault; /* of the last scratch_try() */
extern char scratch_path[64];      /* in the hierarchy */

/* Skips the test unless it is root and can make a cgroup, which becomes its working directory. */
void scratch_begin(void);
void scratch_end(void);

/* Each takes paths divided by blanks. */
void scratch_make(const char *paths);
void scratch_remove(const char *paths);

#define SPEC(text, ...) ((struct grove_spec){.pattern = (text), .max_watches = 100, __VA_ARGS__})

/* These put a descriptor of `base` in the spec, unless it is NULL. scratch_end() closes groves. */
int scratch_try(const char *base, struct grove_spec spec, struct grove **grove);
struct grove *scratch_open(const char *base, struct grove_spec spec);
void scratch_close(struct grove *grove);

struct cgroup *scratch_member(struct grove *grove, size_t index);

/* Names, each followed by a blank. Valid until the next call. */
const char *scratch_list(struct grove *grove);

/* The same for all changes: "+came -went overflow end ". */
const char *scratch_changes(void);

/* The whole process's. */
unsigned scratch_descriptors(void);
unsigned scratch_watches(void);

#define expect_list(grove, wanted) expect_text(scratch_list(grove), wanted)
#define expect_changes(wanted) expect_text(scratch_changes(), wanted)
#define expect_text(text, wanted)                                                                  \
    do {                                                                                           \
        const char *got = (text);                                                                  \
        cr_expect_str_eq(got, wanted, "got '%s'", got);                                            \
    } while (0)

#define expect_refused(base, spec, error, words)                                                   \
    do {                                                                                           \
        struct grove *refused;                                                                     \
        cr_expect_eq(scratch_try(base, spec, &refused), error, "%s", scratch_fault.text);          \
        cr_expect(strstr(scratch_fault.text, words), "%s", scratch_fault.text);                    \
    } while (0)
