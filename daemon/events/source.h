/* SPDX-License-Identifier: MIT */
/* What one PMU calls its bit fields (sysfs format/) and its events (sysfs events/). */
#pragma once

#include "daemon/base/encoding.h"
#include "proto/cpuset.h"

struct format_field {
    char name[64];
    unsigned word; /* config, config1 or config2 */
    uint64_t mask; /* a value's bits fill it from the lowest up */
};

struct alias {
    char *name;
    char *terms;
    char *unit;
    double scale;
    bool is_snapshot; /* a read gives a level, such as a temperature, and not a running count */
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
    SOURCE_PROBE, /* kprobe and uprobe, whose config is a pointer: never resolved */
    SOURCE_TRACE, /* writes to an AUX buffer; see trace_device.h */
    SOURCE_IBS,   /* AMD's instruction-based sampling: one event on a CPU, and only sampled */
    SOURCE_OTHER, /* msr and the like */
};

/* As struct pmuc_encoding has it. */
const char *source_kind_name(enum source_kind kind);

/* One PMU. Its address is stable for the catalog's life. */
struct source {
    char name[64];
    uint32_t type;
    enum source_kind kind;
    bool has_cpus;      /* false: it serves every CPU */
    struct cpuset cpus; /* `cpus` or `cpumask` */
    uint64_t rotation;  /* nanoseconds between the kernel's turns, when groups do not all fit */
    struct source_names *names;
    bool is_gone; /* its driver has left, and the catalog lists it no longer */
    struct source *next_gone;

    /* Of a core PMU. */
    bool excludes_guests; /* KVM hands it to guests whole, but not while an event counts them */
    bool has_smt_erratum; /* the kernel can leave each sibling thread half of its counters */
};

struct source *source_new(const char *name);
void source_free(struct source *source);

/* As the files in format/ and events/: "config:0-7,32-35" and "event=0x3c". -EINVAL if bad. */
int source_add_term(struct source *source, const char *name, const char *bits);
int source_add_event(struct source *source, const char *name, const char *terms, double scale,
                     const char *unit);

/* `source` may be NULL. Every PMU has the fields config, config1 and config2. */
const struct format_field *source_find_field(const struct source *source, const char *name);
const struct alias *source_find_alias(const struct source *source, const char *name);

/* Leaves 0 in a term whose value the user has to give. */
struct encoding source_encode_alias(const struct source *source, const struct alias *alias);

bool source_event_is_snapshot(const struct source *source, const struct encoding *encoding);

/* The length of its name without a box number: of "uncore_imc" for "uncore_imc_3". */
size_t source_family_length(const struct source *source);
bool source_same_family(const struct source *a, const struct source *b);

/* Whether it is a box of `family`, which may omit "uncore_" and end in "*" or "_*". */
bool source_in_family(const struct source *source, const char *family);

uint64_t field_max(const struct format_field *field);
void field_store(const struct format_field *field, uint64_t value, struct encoding *encoding);
