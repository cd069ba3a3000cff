/* SPDX-License-Identifier: MIT */
/* Opens and reads the history file. The broker does that once, before it drops its privileges. */
#pragma once

#include "daemon/history/image.h"

#define HISTORY_DIRECTORY "/var/lib/pmubroker"

struct history_files {
    int memory; /* a memfd with a struct history_image */
    int file;   /* or -1 */
};

/*
 * Uses `directory`/history, or with no directory `socket_path`.history. It fails only for lack of
 * memory: whatever is wrong with the file is logged, and the history then does without.
 */
int history_files_open(struct history_files *files, const char *directory, const char *socket_path,
                       struct errmsg *errmsg);

/* Makes the memfd from an open file, or from none with -1. Returns it, or -1. */
int history_file_load(int file);
