/* SPDX-License-Identifier: MIT */
/* The PMUs that a machine has, with their terms and named events, as sysfs describes them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "daemon/base/cpuset.h"
#include "daemon/base/errmsg.h"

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

struct source_names;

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

    /* Of a core PMU. */
    bool excludes_guests; /* KVM hands it to guests whole, but not while an event counts them */
    bool has_smt_erratum; /* the kernel can leave each sibling thread half of its counters */
};

struct catalog;

/* A name of the site's own for one event. */
struct event_alias {
    char *name;
    char *text;
    char *origin; /* "FILE:LINE", for messages */
};

/* An empty catalog for a made-up machine: no tracefs, and libpfm4's generic names only. */
int catalog_new(struct catalog **catalog);

/* Reads the PMUs under `sysfs` (as "/sys"). Tracepoints are looked up there when asked for. */
int catalog_load(struct catalog **catalog, const char *sysfs, struct errmsg *errmsg);
void catalog_free(struct catalog *catalog);

/* Reads every PMU's CPU list and rotation again. Does nothing for a made-up machine. */
void catalog_refresh(struct catalog *catalog);

/* The same, after reading which PMUs there are now, and their terms and events. */
int catalog_rescan(struct catalog *catalog);

/* Takes a PMU off the list. Its struct stays, marked `is_gone`. */
void catalog_remove_source(struct catalog *catalog, const char *name);

/* The CPU in an uncore PMU's `cpus` whose counters also count for `cpu`; -1 if there is none. */
int catalog_find_reader(struct catalog *catalog, const struct source *source, int cpu);

/* `cpus` may be NULL. */
int catalog_add_source(struct catalog *catalog, const char *name, uint32_t type,
                       enum source_kind kind, const struct cpuset *cpus, struct source **source);

/* As the files in format/ and events/: "config:0-7,32-35" and "event=0x3c". -EINVAL if bad. */
int source_add_term(struct source *source, const char *name, const char *bits);
int source_add_event(struct source *source, const char *name, const char *terms, double scale,
                     const char *unit);

/* Replaces the site's aliases, which are borrowed until the next call. */
void catalog_set_aliases(struct catalog *catalog, const struct event_alias *aliases, size_t n);

/* NULL past the last, or if there is none of that name in any letter case. */
const struct event_alias *catalog_alias_at(const struct catalog *catalog, size_t index);
const struct event_alias *catalog_find_alias(const struct catalog *catalog, const char *name);

size_t catalog_size(const struct catalog *catalog);
const struct source *catalog_at(const struct catalog *catalog, size_t index);
const struct source *catalog_find(const struct catalog *catalog, const char *name);

/* How many PMUs are of this kind, and the first of them or NULL. */
size_t catalog_count_kind(const struct catalog *catalog, enum source_kind kind);
const struct source *catalog_find_kind(const struct catalog *catalog, enum source_kind kind);

/* Where it was loaded from; NULL for a made-up machine. */
const char *catalog_sysfs(const struct catalog *catalog);
