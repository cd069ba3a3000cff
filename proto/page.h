/* SPDX-License-Identifier: MIT */
/*
 * The shared page: a lease's rows, which the broker writes and the client reads with no system
 * call.
 *
 * There are two copies, and the head says which is whole, so a reader never waits for a writer that
 * has been preempted or killed. The broker only ever writes, so nothing in the page can mislead it.
 */
#pragma once

#include <stdatomic.h>

#include "pmuclient.h"

enum {
    PAGE_REASONS_SHIFT = 8,
};

struct page_row {
    uint64_t value, raw, enabled_ns, running_ns, lost_ns, gaps;
    double variance, error;
    uint32_t status;
    uint32_t flags; /* the row's, and its reasons from PAGE_REASONS_SHIFT up */
};

struct page_copy {
    uint64_t time; /* CLOCK_MONOTONIC when the rows were read; 0 once they are final */
    struct page_row rows[];
};

struct page {
    /* The copy of this number's parity is whole; the other may be half written. */
    _Atomic uint64_t generation;
    uint64_t copies[];
};

size_t page_size(size_t n_rows);

/* `generation` is one more than the last, and starts at 1. */
void page_write(struct page *page, uint64_t generation, const struct pmuc_count *rows,
                size_t n_rows, uint64_t time);

/* To read: take the generation, copy from its copy, and start again unless it is still the same. */
static inline uint64_t page_begin_read(const struct page *page)
{
    return atomic_load_explicit(&page->generation, memory_order_acquire);
}

static inline size_t page_copy_offset(uint64_t generation, size_t n_rows)
{
    return offsetof(struct page, copies) +
           generation % 2 * (sizeof(struct page_copy) + n_rows * sizeof(struct page_row));
}

static inline const struct page_copy *page_copy(const struct page *page, uint64_t generation,
                                                size_t n_rows)
{
    return (const struct page_copy *)((const char *)page + page_copy_offset(generation, n_rows));
}

static inline int page_has_changed(const struct page *page, uint64_t generation)
{
    atomic_thread_fence(memory_order_acquire);
    return atomic_load_explicit(&page->generation, memory_order_relaxed) != generation;
}

/* Fills in a row's figures, and leaves what describes it. */
static inline void page_row_read(const struct page_row *row, struct pmuc_count *count)
{
    count->value = row->value;
    count->raw = row->raw;
    count->enabled_ns = row->enabled_ns;
    count->running_ns = row->running_ns;
    count->lost_ns = row->lost_ns;
    count->gaps = row->gaps;
    count->variance = row->variance;
    count->error = row->error;
    count->status = row->status;
    count->flags = row->flags & ((1U << PAGE_REASONS_SHIFT) - 1);
    count->reasons = row->flags >> PAGE_REASONS_SHIFT;
}
