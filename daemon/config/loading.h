/* SPDX-License-Identifier: MIT */
/* Applies files to the settings, by the tables that describe each kind of section. */
#pragma once

#include "daemon/config/files.h"
#include "daemon/config/value.h"
#include "daemon/lease/settings.h"

enum {
    SECTION_KEYS_MAX = 16,
    CONFIG_ITEMS_MAX = 4096, /* sections in all files together; also aliases */
};

struct loading;

enum key_flag {
    KEY_REPEATS = 1 << 0,      /* its lines add up */
    KEY_ITEMS = 1 << 1,        /* a list, which keeps its quotes */
    KEY_MAY_BE_EMPTY = 1 << 2, /* "key =" says something */
    KEY_LIST = KEY_REPEATS | KEY_ITEMS,
};

struct key {
    const char *name;
    int (*set)(struct loading *loading, char *value); /* may cut `value` up */
    unsigned flags;                                   /* enum key_flag */
    enum limit limit;                                 /* for the keys that set one */
};

struct section {
    const char *name;
    bool is_named;  /* [pool NAME] */
    bool is_unique; /* a second of the same name is an error, not more of the first */
    const struct key *keys;
    size_t n_keys;

    /* Each may be NULL. `set_any` serves a section whose keys are the admin's own. */
    int (*open)(struct loading *loading);
    int (*set_any)(struct loading *loading, const char *key, char *value);
    int (*close)(struct loading *loading);
};

/* The rights that one file allows, or denies, in one section. */
struct verdict {
    unsigned named;
    bool all;
};

/* What one file has said in one section, however often its header comes. */
struct visit {
    const struct section *section;
    char name[CONFIG_NAME_MAX + 1];
    const struct config_file *file;
    unsigned line;
    size_t index;                         /* of its pool, rule or lease in the settings */
    unsigned key_lines[SECTION_KEYS_MAX]; /* where each key first came, or 0 */
    struct verdict allowed, denied;
};

/* Start with the first three set. */
struct loading {
    struct settings *settings;
    bool looks_up_names;
    struct errmsg *errmsg;

    const struct config_file *file;
    unsigned line; /* the one that a failure is blamed on */
    struct visit *visits;
    size_t n_visits;
    struct visit *visit;
    const struct key *key;
    size_t n_earlier_aliases; /* the first so many are from earlier files */
};

/* `file` must outlive `loading`. A failure's sentence starts with FILE:LINE. */
int loading_read(struct loading *loading, const struct config_file *file);
void loading_clear(struct loading *loading);

/* Where the current section first gave this key, or 0. */
unsigned loading_key_line(const struct loading *loading, const char *name);

/* "FILE:LINE", to be freed; NULL when out of memory. */
char *loading_origin(const struct loading *loading, unsigned line);
