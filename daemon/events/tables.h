/* SPDX-License-Identifier: MIT */
/*
 * perf's pmu-events tables for one machine: the vendor's events and metrics. They are read from
 * JSON files when a name first needs them. catalog_tables() gives them, and says how to wait.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "daemon/base/errmsg.h"

/* In these structs no string is NULL. A key that the JSON lacks gives "". */
struct table_event {
    const char *name;  /* in lower case */
    const char *pmu;   /* "" for any core PMU, or a name such as "cpu_atom" or "uncore_imc" */
    const char *terms; /* such as "event=0x51,umask=0x1" */
    const char *description, *long_description;
    const char *unit;
    double scale;
    bool is_deprecated;
};

struct table_metric {
    const char *name;       /* MetricName */
    const char *pmu;        /* Unit, in the form of an event's `pmu` */
    const char *expression; /* MetricExpr */
    const char *groups;     /* MetricGroup: names between semicolons */
    const char *description, *long_description;
    const char *scale_unit; /* ScaleUnit, such as "100%" */
    const char *constraint; /* MetricConstraint, such as "NO_GROUP_EVENTS" */
    const char *file;       /* the path of the JSON file, for messages */
};

/* An entry of metricgroups.json. A metric may also name a group that has no entry. */
struct table_group {
    const char *name, *description;
};

struct tables {
    const char *cpuid; /* such as "GenuineIntel-6-8F-8" or "0x00000000410fd0c0" */

    /* Both arrays are sorted by name in any letter case. A name has one entry for each PMU. */
    struct table_event *events;
    size_t n_events;
    struct table_metric *metrics;
    size_t n_metrics;
    struct table_group *groups;
    size_t n_groups;

    /*
     * This is "" if the CPU's tables were read whole. Otherwise it says which file is damaged, or
     * how to get the tables, and belongs in the message about a name that was not found.
     */
    struct errmsg problem;
    bool is_missing; /* no tables are installed, for any CPU */
    bool is_damaged;
    bool is_whole;            /* no file was skipped */
    bool is_foreign;          /* PMUBROKER_CPUID names another model than this machine's */
    struct table_text *texts; /* owns the strings */
};

/* These are empty, and need no memory. The second has a problem. */
extern const struct tables tables_none, tables_unreadable;

void tables_free(const struct tables *tables);

/* Returns a copy that lasts as long as the tables, or NULL when out of memory. */
const char *tables_keep(struct tables *tables, const char *text);
void tables_sort(struct tables *tables);

/* Returns how many events have this name. They are adjacent, from `*first` on. */
size_t tables_find_event(const struct tables *tables, const char *name,
                         const struct table_event **first);

/* Returns whether `name` is an entry's `pmu`, or a numbered box of it. */
bool table_pmu_matches(const char *pmu, const char *name);
