/* SPDX-License-Identifier: MIT */
/* The facts about each AUX trace PMU that sysfs lacks, including that it is a trace PMU. */
#pragma once

#include "daemon/events/source.h"

struct trace_device {
    const char *name;                /* as in sysfs, where "_N" may follow */
    const char *conflicts_with;      /* a PMU that cannot be open at the same time, or NULL */
    uint64_t period;                 /* the sample_period to open the PMU with */
    bool may_share_sink;             /* several CPUs may write to one CoreSight sink */
    bool shows_kernel;               /* traces have kernel addresses even with exclude_kernel */
    bool shows_pids;                 /* traces always have pids, from the broker's namespace */
    const char *const *plain_terms;  /* terms that show only the target's execution */
    const char *const *kernel_terms; /* terms for physical addresses, pids or system state */
};

/* Returns NULL unless `name` is the name of a trace PMU. */
const struct trace_device *trace_device_find(const char *name);

/* Returns whether using `source` keeps everyone else from tracing with `other`. */
bool trace_source_excludes(const struct source *source, const struct source *other);

/* Clears the fields in the NULL-terminated `terms`. Returns the first that was set, or NULL. */
const char *trace_source_strip(const struct source *source, const char *const *terms,
                               struct encoding *encoding);

/* Returns whether only a task that may count kernel mode can open or inherit this event. */
bool trace_source_checks_opener(const struct source *source, struct encoding encoding);
