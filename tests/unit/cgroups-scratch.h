/* SPDX-License-Identifier: MIT */
/* Runs the Linux backend's cgroups below a scratch cgroup. Paths are relative to that cgroup. */
#pragma once

#include <criterion/criterion.h>

#include "daemon/pmu/cgroups.h"

extern struct cgroups *cgroups;
extern struct errmsg scratch_errmsg; /* from the last scratch_try() */
extern char scratch_path[64];        /* the scratch cgroup's path in the hierarchy */

/* Makes the scratch cgroup the working directory. Skips the test if it cannot be made. */
void scratch_begin(void);
void scratch_end(void);

/* Each takes a space-separated list of paths. */
void scratch_make(const char *paths);
void scratch_remove(const char *paths);

#define SPEC(text, ...)                                                                            \
    ((struct cgroup_set_spec){.pattern = (text), .max_watches = 100, __VA_ARGS__})

/* These open a set below `base`, or below `spec.fd` if it is NULL. scratch_end() closes all
 * sets. */
int scratch_try(const char *base, struct cgroup_set_spec spec, struct cgroup_set **cgroup_set);
struct cgroup_set *scratch_open(const char *base, struct cgroup_set_spec spec);
void scratch_close(struct cgroup_set *cgroup_set);

struct cgroup *scratch_member(struct cgroup_set *cgroup_set, size_t index);

/* Returns the set's names, each followed by a space. The text is valid until the next call. */
const char *scratch_list(struct cgroup_set *cgroup_set);

/* Returns the pending changes in the same way, as in "+created -removed overflow end ". */
const char *scratch_changes(void);

/* These count the descriptors and the inotify watches of the whole process. */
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
