/* SPDX-License-Identifier: MIT */
/*
 * perf's cache of binaries, in ~/.debug. A binary is kept as NAME/ID/elf, and .build-id/XX/REST
 * links to its directory. perf makes hard links, which `cp` onto the binary would spoil, so this
 * cache makes copies. A thread makes them, so that a large binary holds up no records.
 */
#pragma once

#include <pthread.h>

#include "client/cli/record/build_id.h"

struct build_id_cache {
    char *directory; /* NULL unless the cache is open */
    int jobs[2];     /* a pipe to the thread */
    pthread_t thread;
    bool has_thread;
    int error; /* the errno of the first copy that failed; valid after build_id_cache_wait() */
};

struct cache_entry {
    struct build_id id;
    const char *name; /* a path, "[vdso]" or "[kernel.kallsyms]"; must last until the wait */
    const char *kind; /* perf's name for the copy: "elf", "debug", "vdso" or "kallsyms" */
    int fd;
};

int build_id_cache_open(struct build_id_cache *cache);

/* Returns a descriptor of the cached binary, or -1. The caller checks the binary's id. */
int build_id_cache_find(const struct build_id_cache *cache, struct build_id id);

/* Queues a copy, and takes entry.fd. Does nothing if that is negative. */
void build_id_cache_add(struct build_id_cache *cache, struct cache_entry entry);

/* Waits for the copies. Nothing can be added afterwards. */
void build_id_cache_wait(struct build_id_cache *cache);
void build_id_cache_close(struct build_id_cache *cache);
