/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/aux.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    AUX_FORMAT_MASK = 0xff00, /* older kernel headers lack these two constants */
    AUX_FORMAT_CORESIGHT_RAW = 0x0100,
    AUX_HOLES = PERF_AUX_FLAG_OVERWRITE | PERF_AUX_FLAG_PARTIAL | PERF_AUX_FLAG_COLLISION,
    RING_SLACK = 128, /* with less room, the kernel may have dropped a record */
};

/* The layout of PERF_RECORD_AUX with AUX_SAMPLE_TYPE. */
struct aux_record {
    struct perf_event_header header;
    uint64_t offset, size, flags;
    int32_t pid, tid;
    uint64_t time;
};

/* The buffer is mapped writable, because otherwise the kernel overwrites unread data. */
int aux_map(struct aux *aux, int fd, size_t size)
{
    const off_t offset = sysconf(_SC_PAGESIZE) + TRACER_RING_SIZE;

    if (ring_map(&aux->ring, fd, TRACER_RING_SIZE) < 0)
        return -ENOBUFS;
    aux->ring.page->aux_offset = (uint64_t)offset;
    aux->ring.page->aux_size = size;
    const uint8_t *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);
    if (bytes == MAP_FAILED) {
        ring_unmap(&aux->ring);
        return -ENOBUFS;
    }
    aux->bytes = bytes;
    aux->size = size;
    return 0;
}

void aux_unmap(struct aux *aux)
{
    if (aux->bytes)
        munmap((uint8_t *)aux->bytes, aux->size);
    ring_unmap(&aux->ring);
    *aux = (struct aux){0};
}

/* Finds the next AUX or LOST record, and skips others such as PERF_RECORD_ITRACE_START. */
static bool aux_find_record(struct aux *aux, struct aux_record *record)
{
    struct ring *ring = &aux->ring;

    for (ring_begin(ring); ring->tail < ring->head; ring->tail += ring_header(ring).size) {
        if (ring_header(ring).type == PERF_RECORD_AUX) {
            ring_copy(ring, 0, record, sizeof *record);
            return true;
        }
        /* One of the lost records may have reported a truncation. */
        if (ring_header(ring).type == PERF_RECORD_LOST) {
            *record = (struct aux_record){
                .offset = ring->page->aux_tail,
                .flags = PERF_AUX_FLAG_PARTIAL | PERF_AUX_FLAG_TRUNCATED,
            };
            return true;
        }
    }
    return false;
}

bool aux_peek(struct aux *aux, struct trace_chunk *chunk)
{
    struct aux_record record;

    if (!aux->bytes)
        return false;
    if (!aux_find_record(aux, &record)) {
        ring_end(&aux->ring);
        return false;
    }
    const size_t size = MIN(record.size, aux->size);
    const size_t start = record.offset % aux->size;
    const size_t first = MIN(size, aux->size - start);

    /* A jump in the offset is no loss: SPE, TRBE and BTS skip padding without a record. */
    aux->chunk_end = record.offset + record.size;
    *chunk = (struct trace_chunk){
        .time = record.time,
        .pid = record.pid,
        .tid = record.tid,
        .spans = {{aux->bytes + start, first}, {aux->bytes, size - first}},
        .has_holes = record.flags & AUX_HOLES,
        .is_truncated = record.flags & PERF_AUX_FLAG_TRUNCATED,
        .is_raw = (record.flags & AUX_FORMAT_MASK) == AUX_FORMAT_CORESIGHT_RAW,
    };
    return true;
}

/* The heads are read after the space is freed, so that a briefly full buffer is still noticed. */
bool aux_release(struct aux *aux)
{
    struct perf_event_mmap_page *page = aux->ring.page;
    const uint64_t old_tail = page->aux_tail;

    __atomic_store_n(&page->aux_tail, aux->chunk_end, __ATOMIC_SEQ_CST);
    aux->ring.tail += ring_header(&aux->ring).size;
    return ring_end(&aux->ring) + RING_SLACK > aux->ring.size ||
           __atomic_load_n(&page->aux_head, __ATOMIC_SEQ_CST) >= old_tail + aux->size - 1;
}
