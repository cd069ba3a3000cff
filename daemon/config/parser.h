/* SPDX-License-Identifier: MIT */
/* Applies the headers and keys of each file to the settings, as the sections' tables direct. */
#pragma once

#include "daemon/config/files.h"
#include "daemon/config/key.h"
#include "daemon/policy/settings.h"

enum {
    SECTION_KINDS_MAX = 8,
    SECTION_KEYS_MAX = 16,
    CONFIG_ITEMS_MAX = 4096, /* the limit on sections, and on aliases, in all files together */
    CONFIG_COUNTERS_MAX = 64,
};

/* One kind of section. Each of its functions is optional. */
struct section {
    const char *name;
    bool is_named;  /* its header is like [pool NAME] */
    bool is_unique; /* a second header with the same NAME is an error */
    const struct key *keys;
    size_t n_keys;

    int (*open)(struct parser *parser); /* runs at each header, and sets parser->object */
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
    void *object;             /* the struct that the current section fills in */
    const struct key *key;    /* the key that is being set */
    size_t n_earlier_aliases; /* this many of the first aliases come from earlier files */
};

/* `file` must outlive `parser`. An error message starts with FILE:LINE. */
int parser_read(struct parser *parser, const struct config_file *file);
void parser_clear(struct parser *parser);

/* Returns the line on which the current section first set this key, or 0. */
unsigned parser_key_line(const struct parser *parser, const char *name);

/* Returns "FILE:LINE" for the caller to free, or NULL when out of memory. */
char *parser_origin(const struct parser *parser, unsigned line);
