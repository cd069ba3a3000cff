/* SPDX-License-Identifier: MIT */
/* The tables that map each record's attributes onto its struct. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/records.h"

/* One past the highest enum record_kind. */
enum {
    SCHEMA_KINDS = RECORD_HISTORY + 1
};

/* These numbers are on the wire. */
enum field_type {
    FIELD_32 = 1, /* unsigned, or two's complement */
    FIELD_64,
    FIELD_DOUBLE,
    FIELD_STRING,
    FIELD_BYTES,
};

struct field {
    uint16_t tag;
    enum field_type type;
    bool must_understand;
    size_t offset; /* the member's offset in struct record */
};

struct schema {
    const struct field *fields; /* in order of tag, from 1, with none skipped */
    size_t count;
    bool must_understand;
};

/* Returns NULL for a kind that this version does not know. */
const struct schema *schema_find(unsigned kind);

/* Returns "" if the member is NULL. */
const char *field_get_string(const struct field *field, const struct record *record);
void field_set_string(const struct field *field, struct record *record, const char *value);

/* Returns the member as it goes on the wire: a string has its NUL, and 0 and "" have no bytes. */
struct bytes field_get(const struct field *field, const struct record *record);

/* A string or bytes member will point into `value`. Returns false if `value` is malformed. */
bool field_set(const struct field *field, struct record *record, struct bytes value);
