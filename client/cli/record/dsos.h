/* SPDX-License-Identifier: MIT */
/*
 * The binaries that the recorded processes have mapped, which perf calls DSOs. Each is opened when
 * its mapping arrives, while it can still be reached. Its first sample puts it in the file's table
 * of build ids and in the cache. Every mapping also carries its build id, so that perf can tell two
 * binaries of one path apart.
 */
#pragma once

#include "client/cli/record/build_id_cache.h"
#include "client/cli/record/map.h"
#include "client/cli/record/mapped_file.h"
#include "client/cli/record/perf_file.h"

struct dsos_options {
    bool no_ids;   /* -B */
    bool no_cache; /* -N */
    bool all;      /* --buildid-all: a binary needs no sample */
};

struct dsos {
    struct dsos_options options;
    struct perf_file *file; /* NULL until dsos_open() */
    struct build_id_cache cache;
    struct foreign_roots roots;
    struct map all;       /* of struct dso */
    struct map processes; /* by pid: the mappings of the binaries that have no sample yet */
    struct build_id kernel_id;
};

/* The file's format must be ready. Call it after the command's fork, since it raises a limit. */
int dsos_open(struct dsos *dsos, struct perf_file *file, struct dsos_options options);

/* Adds a mapping to the file, with its build id. */
void dsos_add_mapping(struct dsos *dsos, struct pmuc_record mapping);

void dsos_note_fork(struct dsos *dsos, const struct pmuc_record *fork);
void dsos_note_sample(struct dsos *dsos, const struct pmuc_record *sample);

/* Completes the cache, and names the sampled binaries for which perf will have no symbols. */
void dsos_finish(struct dsos *dsos);
void dsos_clear(struct dsos *dsos);
