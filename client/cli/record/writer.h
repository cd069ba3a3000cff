/* SPDX-License-Identifier: MIT */
/* Every record passes through the writer, which selects it and completes it for the file. */
#pragma once

#include "client/cli/record/dsos.h"

struct writer {
    struct perf_file file;
    struct dsos dsos;

    /* The caller sets these. */
    bool selects_processes; /* keep only the processes of writer_select(), and their descendants */
    bool drops_user_frames, drops_kernel_frames;

    uint64_t samples, lost, throttles;
    struct map selected; /* by pid */
    struct map last;     /* by counter: its count in the last sample */
    struct map totals;   /* by id */
    struct blob counts;
};

void writer_select(struct writer *writer, pid_t pid);

/* The record's events are numbered as in the user's list. `lease` counts from 0. */
void writer_add(struct writer *writer, const struct pmuc_record *record, size_t lease);

void writer_clear(struct writer *writer);
