/* SPDX-License-Identifier: MIT */
/* Applies the headers and keys of each file to the settings, as the sections' tables direct. */
#pragma once

#include "daemon/config/files.h"
#include "daemon/config/value.h"
#include "daemon/policy/settings.h"

enum {
    SECTION_KINDS_MAX = 8,
    SECTION_KEYS_MAX = 16,
    CONFIG_ITEMS_MAX = 4096, /* the limit on sections, and on aliases, in all files together */
    CONFIG_COUNTERS_MAX = 64,
};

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

/* One row of a section's table of keys. */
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
    int (*check)(struct parser *parser); /* optional; runs after each line with this key */
    unsigned limit;                      /* the enum limit that a rule's key sets */
};

#define FIELD(type, member) .offset = offsetof(type, member), .size = sizeof(((type *)0)->member)
#define WORDS(array) .words = (array), .n_words = COUNT_OF(array)

/* One kind of section. Each of its functions is optional. */
struct section {
    const char *name;
    bool is_named;  /* its header is like [pool NAME] */
    bool is_unique; /* a second header with the same NAME is an error */
    const struct key *keys;
    size_t n_keys;

    int (*open)(struct parser *parser); /* runs at each header, and may set parser->object */
    int (*set_any)(struct parser *parser, const char *key, char *value); /* in place of `keys` */
    int (*close)(struct parser *parser); /* runs at the next header or the end of the file */
};

/* The rights in one section's `allow` lines, or in its `deny` lines. */
struct right_mask {
    unsigned named;
    bool all;
};

/* What one file has set in one section. A repeated header in that file continues this state. */
struct section_state {
    const struct section *section;
    char name[CONFIG_NAME_MAX + 1];
    const struct config_file *file;
    unsigned line;
    unsigned key_lines[SECTION_KEYS_MAX]; /* the first line of each key, or 0 */
    struct right_mask allowed, denied;
};

/* The caller sets the first four members and zeroes the rest. */
struct parser {
    const struct section *const *sections; /* ends with NULL */
    struct settings *settings;
    bool looks_up_names; /* if false, users and groups match by number only */
    struct errmsg *errmsg;

    const struct config_file *file;
    unsigned line; /* the line that an error message will name */
    struct section_state *states, *current;
    size_t n_states;
    void *object;             /* what the current section fills in; by default, `settings` */
    const struct key *key;    /* the key that is being set */
    size_t n_earlier_aliases; /* how many aliases, at the front, came from earlier files */
    size_t n_earlier_metrics;
};

/* Applies the files in order. An error message starts with FILE:LINE. */
int parser_read(struct parser *parser, const struct file_list *list);

/* Returns the line on which the current section first set this key, or 0. */
unsigned parser_key_line(const struct parser *parser, const char *name);

/* Returns "FILE:LINE" for the caller to free, or NULL when out of memory. */
char *parser_origin(const struct parser *parser, unsigned line);
