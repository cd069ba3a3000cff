/* SPDX-License-Identifier: MIT */
/* One row of a section's table of keys. */
#pragma once

#include "daemon/config/value.h"

struct parser;

enum key_type {
    /* These types pass text to the key's `set` function. */
    KEY_CUSTOM, /* the whole value */
    KEY_LIST,   /* each item of a list; the key may repeat */
    KEY_WORDS,  /* the same, but a blank divides items even within quotes */

    /* These types store into the key's FIELD(): a bool, a 32- or 64-bit integer, or a cpuset. */
    KEY_INTEGER,  /* from `min` to `max` */
    KEY_PERCENT,  /* the same, with an optional % sign */
    KEY_BOOL,     /* yes or no */
    KEY_NOT_BOOL, /* yes or no, stored inverted */
    KEY_FLAG,     /* yes sets the bit `flag` in a uint32_t */
    KEY_CHOICE,   /* one of its WORDS(), stored as its index */
    KEY_CPUS,     /* a CPU list, which may be empty */
};

struct key {
    const char *name;
    enum key_type type;
    bool repeats; /* a KEY_CUSTOM may come more than once in a section */

    size_t offset, size; /* within the struct that the section fills in */
    int64_t min, max;
    uint32_t flag;
    const char *const *words;
    size_t n_words;
    const char *noun; /* completes the message "'x' is not ..." */

    int (*set)(struct parser *parser, char *value); /* may modify `value` */
    int (*check)(struct parser *parser);            /* optional; runs after each of its lines */
    unsigned limit;                                 /* the enum limit that a rule's key sets */
};

#define FIELD(type, member) .offset = offsetof(type, member), .size = sizeof(((type *)0)->member)
#define WORDS(array) .words = (array), .n_words = COUNT_OF(array)

/* Parses `value` for a key that has a FIELD(), and stores the result in `object`. */
int key_store(const struct key *key, void *object, char *value, struct errmsg *errmsg);
