/* SPDX-License-Identifier: MIT */
/* Finds a CPU's directory of pmu-events files through mapfile.csv, and reads it. */
#pragma once

#include "daemon/events/tables.h"

/* This says where to look. It never changes, so any thread may use it. */
struct table_search {
    /* Each is laid out like perf's pmu-events/arch. The first that knows the CPU is used. */
    const char *directories[4]; /* up to three, followed by NULL */
    const char *cpuid;          /* the model to use instead of the machine's own, or NULL */
    const char *sysfs;          /* NULL for a simulated machine */
};

/* A simulated machine is of no model, unless it is given one. */
static inline bool table_search_is_empty(const struct table_search *search)
{
    return !search || (!search->cpuid && !search->sysfs);
}

/*
 * This never fails: what went wrong is in the tables' `problem`. Unless `whole`, it skips the files
 * of Intel's uncore events, which are most of a server's text.
 */
const struct tables *tables_read(const struct table_search *search, bool whole);
