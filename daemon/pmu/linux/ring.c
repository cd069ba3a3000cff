/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/ring.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

int ring_map(struct ring *ring, int fd, size_t size)
{
    const size_t page_size = (size_t)sysconf(_SC_PAGESIZE);
    uint64_t *words = mmap(NULL, page_size + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (words == MAP_FAILED)
        return -errno;
    *ring = (struct ring){
        .page = (struct perf_event_mmap_page *)words,
        .words = words + page_size / sizeof *words,
        .size = size,
    };
    return 0;
}

void ring_unmap(struct ring *ring)
{
    if (ring->page)
        munmap(ring->page, (size_t)sysconf(_SC_PAGESIZE) + ring->size);
    *ring = (struct ring){0};
}

size_t ring_fill(const struct ring *ring)
{
    return __atomic_load_n(&ring->page->data_head, __ATOMIC_RELAXED) - ring->tail;
}

void ring_begin(struct ring *ring)
{
    ring->head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
}

size_t ring_end(struct ring *ring)
{
    const uint64_t old_tail = ring->page->data_tail;

    __atomic_store_n(&ring->page->data_tail, ring->tail, __ATOMIC_SEQ_CST);
    return __atomic_load_n(&ring->page->data_head, __ATOMIC_SEQ_CST) - old_tail;
}

void ring_copy(const struct ring *ring, size_t offset, void *out, size_t length)
{
    const size_t start = (ring->tail + offset) & (ring->size - 1);
    const size_t first = MIN(length, ring->size - start);

    memcpy(out, (const uint8_t *)ring->words + start, first);
    memcpy((uint8_t *)out + first, ring->words, length - first);
}
