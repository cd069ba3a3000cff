/* SPDX-License-Identifier: MIT */
/* Parses the INI syntax of one file with inih, and reports its headers and keys in order. */
#pragma once

#include "daemon/config/files.h"

/* The callbacks may modify `header` and `value`. A callback's negative errno ends the parse. */
struct reader_callbacks {
    int (*on_header)(void *argument, char *header); /* the text between the brackets */
    /* `value` keeps its quotes, which are balanced. */
    int (*on_key)(void *argument, const char *key, char *value);
    void *argument;
};

/* Stops at the first error. `*line` is the number of the line that is being parsed. */
int reader_parse(const struct config_file *file, const struct reader_callbacks *callbacks,
                 unsigned *line, struct errmsg *errmsg);
