/* SPDX-License-Identifier: MIT */
/* What one PMU calls its bit fields (sysfs format/) and its events (sysfs events/). */
#pragma once

#include "daemon/base/encoding.h"
#include "daemon/events/catalog.h"

struct field {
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
    struct field *fields;
    size_t n_fields;
    struct alias *aliases;
    size_t n_aliases;
};

struct source *source_new(const char *name);
void source_free(struct source *source);

/* `source` may be NULL. Every PMU has the fields config, config1 and config2. */
const struct field *source_find_field(const struct source *source, const char *name);
const struct alias *source_find_alias(const struct source *source, const char *name);

/* Leaves 0 in a term whose value the user has to give. */
struct encoding source_encode_alias(const struct source *source, const struct alias *alias);

bool source_event_is_snapshot(const struct source *source, const struct encoding *encoding);

/* The length of its name without a box number: of "uncore_imc" for "uncore_imc_3". */
size_t source_family_length(const struct source *source);
bool source_same_family(const struct source *a, const struct source *b);

/* Whether it is a box of `family`, which may omit "uncore_" and end in "*" or "_*". */
bool source_in_family(const struct source *source, const char *family);

uint64_t field_max(const struct field *field);
void field_store(const struct field *field, uint64_t value, struct encoding *encoding);
