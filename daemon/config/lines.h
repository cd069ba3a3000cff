/* SPDX-License-Identifier: MIT */
/* A file's bytes as headers and assignments. */
#pragma once

#include "daemon/config/files.h"

enum {
    CONFIG_NAME_MAX = 63 /* bytes in a key, or in a section's name */
};

enum line_kind {
    LINE_END,
    LINE_HEADER,
    LINE_ASSIGNMENT,
};

/* Start with only `file` set. The rest describes the latest line. */
struct lines {
    const struct config_file *file;
    size_t offset;
    unsigned number;
    char *buffer;

    char key[CONFIG_NAME_MAX + 1];
    char *value; /* trimmed, with its quotes, which are balanced; of a header, what is in the [] */
};

/* An enum line_kind, or a negative errno with a sentence about line `number`. */
int lines_next(struct lines *lines, struct errmsg *errmsg);
void lines_clear(struct lines *lines);
