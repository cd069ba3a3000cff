/* SPDX-License-Identifier: MIT */
/* A perf.data file that is whole after every write, also after one that fails. */
#pragma once

#include <stdbool.h>

#include "client/cli/record/perf_format.h"

/* All zero is closed. */
struct perf_file {
    struct perf_format format; /* the caller fills it, before perf_file_open() */
    const char *path;          /* NULL unless it is open */
    int fd;
    int error; /* the first, which has been reported; nothing is written after it */
    uint64_t head_size, data_size, tail_size;
    struct blob pending; /* records */
    struct blob scratch;
    bool round_has_records;
};

/* An existing file is kept as PATH.old. Call perf_file_close() whatever the result. */
int perf_file_open(struct perf_file *file, const char *path);

/* A failure shows in `error`. */
void perf_file_add(struct perf_file *file, const struct pmuc_record *record);

/* Every source has been read up to a time later than the previous call. Writes, giving `error`. */
int perf_file_end_round(struct perf_file *file);

/* Writes what is left, and gives `error`. The sizes stay. May be called again. */
int perf_file_close(struct perf_file *file);
