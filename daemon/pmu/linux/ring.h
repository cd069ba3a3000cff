/* SPDX-License-Identifier: MIT */
/*
 * The reading end of a perf ring buffer. Records consist of aligned 64-bit words, and a word never
 * wraps round the end, so words are read in place.
 *
 * Polling a ring clears its readiness, and so does polling an epoll set that holds it. Code that is
 * woken through such a set must therefore look at the rings, and not ask the set which was ready.
 */
#pragma once

#include <linux/perf_event.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct ring {
    struct perf_event_mmap_page *page; /* NULL until the ring is mapped */
    const uint64_t *words;
    size_t size;
    uint64_t tail, head; /* the next record, and the end of those that ring_begin() found */
};

/* `size` is 0, or a power of two of pages. Returns -EPERM at the limit on locked memory. */
int ring_map(struct ring *ring, int fd, size_t size);

/* Accepts a zeroed ring. */
void ring_unmap(struct ring *ring);

/* Returns the number of unread bytes. */
size_t ring_fill(const struct ring *ring);

void ring_begin(struct ring *ring);

/* Frees the space before `tail`. Returns the ring's highest possible fill since the last call. */
size_t ring_end(struct ring *ring);

/* Offsets are from the start of the record at `tail`. */
void ring_copy(const struct ring *ring, size_t offset, void *out, size_t length);

static inline uint64_t ring_word(const struct ring *ring, size_t offset)
{
    return ring->words[((ring->tail + offset) & (ring->size - 1)) / sizeof *ring->words];
}

static inline struct perf_event_header ring_header(const struct ring *ring)
{
    const uint64_t word = ring_word(ring, 0);
    struct perf_event_header header;

    memcpy(&header, &word, sizeof header);
    return header;
}
