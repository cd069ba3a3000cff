/* SPDX-License-Identifier: MIT */
/* Parses terms like "event=0x3c,edge,name='a,b'", from a PMU's slashes or a sysfs event file. */
#pragma once

#include <stddef.h>

#include "daemon/base/errmsg.h"
#include "daemon/events/syntax.h"

enum {
    TERM_LIST_MAX = 32
};

struct term {
    const char *key;
    const char *value; /* without its quotes; NULL if there was no "=" */
};

struct term_list {
    struct term terms[TERM_LIST_MAX];
    size_t n_terms;
    char storage[EVENT_NAME_MAX + 1];
};

extern const struct term_list no_terms;

int term_list_parse(struct term_list *list, const char *text, size_t length, struct errmsg *errmsg);
const struct term *term_list_find(const struct term_list *list, const char *key);

/* Returns the slash that ends the terms which start at `text`, or NULL. */
const char *term_list_end(const char *text);
