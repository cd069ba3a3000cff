/* SPDX-License-Identifier: MIT */
/* The real backend's cgroups, on a scratch cgroup. Paths are relative to that. */
#pragma once

#include <criterion/criterion.h>

#include "daemon/pmu/cgroups.h"

extern struct cgroups *cgroups;
extern struct errmsg scratch_errmsg; /* of the last scratch_try() */
extern char scratch_path[64];        /* in the hierarchy */

/* Skips the test unless it is root and can make a cgroup, which becomes its working directory. */
void scratch_begin(void);
void scratch_end(void);

/* Each takes paths divided by blanks. */
void scratch_make(const char *paths);
void scratch_remove(const char *paths);

#define SPEC(text, ...)                                                                            \
    ((struct cgroup_set_spec){.pattern = (text), .max_watches = 100, __VA_ARGS__})

/* These put a descriptor of `base` in the spec, unless it is NULL. scratch_end() closes groves. */
int scratch_try(const char *base, struct cgroup_set_spec spec, struct cgroup_set **cgroup_set);
struct cgroup_set *scratch_open(const char *base, struct cgroup_set_spec spec);
void scratch_close(struct cgroup_set *cgroup_set);

struct cgroup *scratch_member(struct cgroup_set *cgroup_set, size_t index);

/* Names, each followed by a blank. Valid until the next call. */
const char *scratch_list(struct cgroup_set *cgroup_set);

/* The same for all changes: "+came -went overflow end ". */
const char *scratch_changes(void);

/* The whole process's. */
unsigned scratch_descriptors(void);
unsigned scratch_watches(void);

#define expect_list(cgroup_set, wanted) expect_text(scratch_list(cgroup_set), wanted)
#define expect_changes(wanted) expect_text(scratch_changes(), wanted)
#define expect_text(text, wanted)                                                                  \
    do {                                                                                           \
        const char *got = (text);                                                                  \
        cr_expect_str_eq(got, wanted, "got '%s'", got);                                            \
    } while (0)

#define expect_refused(base, spec, error, words)                                                   \
    do {                                                                                           \
        struct cgroup_set *refused;                                                                \
        cr_expect_eq(scratch_try(base, spec, &refused), error, "%s", scratch_errmsg.text);         \
        cr_expect(strstr(scratch_errmsg.text, words), "%s", scratch_errmsg.text);                  \
    } while (0)
