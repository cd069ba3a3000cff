/* SPDX-License-Identifier: MIT */
/* A trace event's two mappings: the AUX buffer, and the ring of records that say what is in it. */
#pragma once

#include "daemon/pmu/linux/ring.h"
#include "daemon/pmu/tracer.h"

#define AUX_SAMPLE_TYPE (PERF_SAMPLE_TID | PERF_SAMPLE_TIME)

struct aux {
    struct ring ring;
    const uint8_t *bytes; /* NULL unless mapped */
    size_t size;
    uint64_t chunk_end; /* of the one last peeked at */
};

/* The thread that opened the event must be alive. -ENOBUFS if the kernel refuses. */
int aux_map(struct aux *aux, int fd, size_t size);

/* Harmless on a zeroed one. */
void aux_unmap(struct aux *aux);

/* As in struct tracers_ops. */
bool aux_peek(struct aux *aux, struct trace_chunk *chunk);
bool aux_release(struct aux *aux);
