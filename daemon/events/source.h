/* SPDX-License-Identifier: MIT */
/* A source is one PMU in /sys/bus/event_source, with its format fields and named events. */
#pragma once

#include "daemon/base/encoding.h"
#include "proto/cpuset.h"

struct format_field {
    char name[64];
    unsigned word; /* 0, 1 or 2, for config, config1 or config2 */
    uint64_t mask; /* the field's bits in that word; a value fills them from the lowest up */
};

/* An event that sysfs names in the PMU's events/ directory. perf also calls this an alias. */
struct alias {
    char *name;
    char *terms;
    char *unit;
    double scale;
    bool is_snapshot; /* a read gives a current value, such as a temperature, not a running count */
};

struct source_names {
    struct format_field *fields;
    size_t n_fields;
    struct alias *aliases;
    size_t n_aliases;
};

enum source_kind {
    SOURCE_CORE,       /* "cpu", or any PMU with a `cpus` file; a hybrid has several */
    SOURCE_UNCORE,     /* has a `cpumask`: counts for a package or core, never for a task */
    SOURCE_BREAKPOINT, /* the debug registers */
    SOURCE_SOFTWARE,
    SOURCE_TRACEPOINT,
    SOURCE_PROBE, /* kprobe and uprobe, refused because their config is a pointer */
    SOURCE_TRACE, /* writes to an AUX buffer; see trace_device.h */
    SOURCE_IBS,   /* AMD's instruction-based sampling: one event per CPU, for sampling only */
    SOURCE_OTHER, /* msr and the like */
};

/* Returns the name that clients see in struct pmuc_encoding. */
const char *source_kind_name(enum source_kind kind);

/* A source's address is stable for the life of its catalog. */
struct source {
    char name[64];
    uint32_t type;
    enum source_kind kind;
    bool has_cpus;      /* if false, the PMU serves every CPU */
    struct cpuset cpus; /* from the sysfs file `cpus` or `cpumask` */
    uint64_t rotation;  /* perf_event_mux_interval_ms, in nanoseconds */
    struct source_names names;
    bool is_gone; /* the driver was unloaded, and the catalog no longer lists the PMU */
    struct source *next_gone;

    /* Only a core PMU sets these two. */
    bool excludes_guests; /* KVM's mediated PMU is on, and needs events to exclude guests */
    bool has_smt_erratum; /* the kernel can leave each sibling thread half of its counters */
};

void source_free(struct source *source);

/* These take the text of a file in format/ ("config:0-7,32-35") or events/ ("event=0x3c"). */
int source_add_term(struct source *source, const char *name, const char *bits);
int source_add_event(struct source *source, const char *name, const char *terms, double scale,
                     const char *unit);

/* `source` may be NULL. Every PMU has the fields config, config1 and config2. */
const struct format_field *source_find_field(const struct source *source, const char *name);
const struct alias *source_find_alias(const struct source *source, const char *name);

/* A term whose value is "?" in sysfs, for the user to give, is left at 0. */
struct encoding source_encode_alias(const struct source *source, const struct alias *alias);

bool source_event_is_snapshot(const struct source *source, const struct encoding *encoding);

/* A family is the numbered boxes of one PMU: uncore_imc_3 is of the family "uncore_imc". */
size_t source_family_length(const struct source *source);
bool source_same_family(const struct source *a, const struct source *b);

/* `family` may omit "uncore_", and may end in "*" or "_*". */
bool source_in_family(const struct source *source, const char *family);

/* `pattern` is a shell pattern. As in perf, it may leave out "uncore_". */
bool source_matches(const struct source *source, const char *pattern);

/* Returns whether the PMU of "PMU/TERMS/" covers this source. "cpu" covers every core PMU. */
bool source_is_named(const struct source *source, const char *pmu);

uint64_t field_max(const struct format_field *field);
void field_store(const struct format_field *field, uint64_t value, struct encoding *encoding);
