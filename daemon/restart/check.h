/* SPDX-License-Identifier: MIT */
/*
 * Asks a new binary whether it can take over, while the old one goes on serving. The keeper's exec
 * cannot be undone, so a binary that does not answer yes is never given to it.
 */
#pragma once

#include <sys/types.h>

#include "daemon/restart/journal.h"

/* What `pmubrokerd --check-state` prints if it can take over. */
#define CHECK_PASSED "this binary can take over\n"

struct check {
    int binary; /* the file that was checked */
    pid_t pid;
    int output; /* a memfd with what the binary has printed */
};

/* Runs the binary at `path` with `argv` and --check-state, and with the journal as its input. */
int check_start(struct check *check, const char *path, char **argv, const struct journal *journal,
                struct errmsg *errmsg);

/* Waits for the verdict, for at most 10 s. Only on success does `binary` stay open. */
int check_finish(struct check *check, struct errmsg *errmsg);
