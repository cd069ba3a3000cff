/* SPDX-License-Identifier: MIT */
/* All that the broker knows about particular trace PMUs. Sysfs does not tell them from others. */
#pragma once

#include "daemon/events/source.h"

struct trace_device {
    const char *name;           /* as in sysfs, where "_N" may follow */
    const char *conflicts_with; /* the kernel lets only one of the two be open; or NULL */
    uint64_t period;
    bool may_share_sink;
    bool shows_kernel;               /* kernel addresses, even in user mode */
    bool shows_pids;                 /* the broker's, whether asked for or not */
    const char *const *plain_terms;  /* show nothing but the target's own execution */
    const char *const *kernel_terms; /* show physical addresses, pids or the machine's doings */
};

/* NULL unless `name` is a trace PMU's. */
const struct trace_device *trace_device_find(const char *name);

/* Whether nobody else can trace with `other` while `source` is in use. */
bool trace_source_excludes(const struct source *source, const struct source *other);

/* Clears the bits of `terms`, a NULL-terminated list. Returns the first that was set, or NULL. */
const char *trace_source_strip(const struct source *source, const char *const *terms,
                               struct encoding *encoding);

/* Whether the driver wants the right to count in kernel mode of whoever opens or inherits it. */
bool trace_source_checks_opener(const struct source *source, struct encoding encoding);
