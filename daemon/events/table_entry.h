/* SPDX-License-Identifier: MIT */
/* Turns one object of a pmu-events JSON file into an event or a metric of the tables. */
#pragma once

#include <jansson.h>

#include "daemon/events/tables.h"

/* Returns the string under `key`, or "". */
const char *table_entry_text(const json_t *entry, const char *key);

/* Returns the kernel's name for the entry's Unit, without a box number, or "" if it has none. */
const char *table_entry_pmu(const json_t *entry, char *buffer, size_t size);

/* `core` is the PMU of an entry that has no Unit. It and `file` must be kept by the tables. */
int tables_add_entry(struct tables *tables, const json_t *entry, const char *core, const char *file,
                     struct errmsg *errmsg);
