/* SPDX-License-Identifier: MIT */
/* A trace event's two mappings: the AUX buffer, and the ring of records that describe its data. */
#pragma once

#include "daemon/pmu/linux/ring.h"
#include "daemon/pmu/tracer.h"

#define AUX_SAMPLE_TYPE (PERF_SAMPLE_TID | PERF_SAMPLE_TIME)

struct aux {
    struct ring ring;
    const uint8_t *bytes; /* NULL unless mapped */
    size_t size;
    uint64_t chunk_end; /* the offset after the chunk that aux_peek() last returned */
};

/* The thread that opened the event must be alive. Returns -ENOBUFS if the kernel refuses. */
int aux_map(struct aux *aux, int fd, size_t size);

/* Accepts a zeroed struct. */
void aux_unmap(struct aux *aux);

/* These work as peek() and release() of struct tracers_ops do. */
bool aux_peek(struct aux *aux, struct trace_chunk *chunk);
bool aux_release(struct aux *aux);
