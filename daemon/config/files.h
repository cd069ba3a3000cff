/* SPDX-License-Identifier: MIT */
/* Finds the configuration's files and reads their bytes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "daemon/base/errmsg.h"

enum {
    CONFIG_FILE_MAX = 1 << 20 /* bytes */
};

struct config_file {
    const char *path;
    const char *text; /* has no NUL at its end */
    size_t length;
};

struct file_list {
    struct config_file *files;
    size_t n;
};

/* Appends `path`, then the visible files named *.conf in conf.d beside it, in byte order. */
int file_list_read(struct file_list *list, const char *path, bool optional, struct errmsg *errmsg);
void file_list_clear(struct file_list *list);
