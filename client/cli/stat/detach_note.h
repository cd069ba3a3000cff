/* SPDX-License-Identifier: MIT */
/*
 * The note in which `stat --detach` tells `stat --collect` how to present the lease's rows. It is
 * lines of "KEY VALUE". Another program's lease has no such note, and gets the defaults.
 */
#pragma once

#include <time.h>

#include "client/cli/measure/split.h"
#include "client/cli/stat/options.h"

struct detach_note {
    char *title; /* or NULL */
    time_t started;
    bool per_cpu;
    enum aggr_mode aggr;
    bool metrics_only;
    struct split split; /* has one part, with only the fields that split_translate_row() needs */
};

/* The caller frees the result. */
char *detach_note_write(const struct stat_options *options, const struct split_part *part);

/* The text may be another user's, so this skips any line that it cannot use. */
void detach_note_read(struct detach_note *note, const char *text);
void detach_note_clear(struct detach_note *note);
