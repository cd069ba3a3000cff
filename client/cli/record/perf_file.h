/* SPDX-License-Identifier: MIT */
/* Writes a perf.data file so that perf can read it after every write, even one that failed. */
#pragma once

#include <stdbool.h>

#include "client/cli/record/perf_format.h"

struct perf_file {
    struct perf_format format; /* the caller fills it, before perf_file_open() */
    const char *path;          /* NULL unless the file is open */
    int fd;
    bool is_pipe;
    int error; /* the first error, already printed; nothing is written after it */
    uint64_t head_size, data_size, tail_size;
    size_t build_ids_size; /* of the table in the tail that was last written */
    struct blob pending;   /* records not yet written */
    struct blob scratch;
    bool round_has_records;
};

/* An existing file is kept as PATH.old. Call perf_file_close() whatever the result. */
int perf_file_open(struct perf_file *file, const char *path);

/* Writes perf's format for pipes, which never seeks. Takes `fd`. */
int perf_file_open_pipe(struct perf_file *file, int fd);

/* A failure is left in file->error. */
void perf_file_add(struct perf_file *file, const struct pmuc_record *record);

/* Ends a round, flushes, and returns file->error. The caller must first read every lease past the
 * time of the previous call. */
int perf_file_end_round(struct perf_file *file);

/* Flushes, closes and returns file->error. The sizes stay valid. A second call is harmless. */
int perf_file_close(struct perf_file *file);
