/* SPDX-License-Identifier: MIT */
/*
 * The shared page holds a lease's rows. The broker writes it, and the client reads it with no
 * system call.
 *
 * There are two copies of the rows, and `generation` says which one is complete. So a reader never
 * waits for a writer that was preempted or killed. The broker never reads the page, so a client
 * cannot mislead it.
 */
#pragma once

#include <stdatomic.h>

#include "pmuclient.h"

enum {
    PAGE_REASONS_SHIFT = 8,
    PAGE_REASONS_MAX = 32 - PAGE_REASONS_SHIFT,
};

struct page_row {
    uint64_t value, raw, enabled_ns, running_ns, lost_ns, gaps;
    double variance, error;
    uint32_t status;
    uint32_t flags; /* the row's flags, and its reasons from bit PAGE_REASONS_SHIFT up */
};

struct page_copy {
    uint64_t time; /* CLOCK_MONOTONIC when the rows were read; 0 once they are final */
    struct page_row rows[];
};

struct page {
    /* Copy number generation % 2 is complete; the other may be half written. */
    _Atomic uint64_t generation;
    uint64_t copies[];
};

size_t page_size(size_t n_rows);

/* `generation` starts at 1, and goes up by one with each call. */
void page_write(struct page *page, uint64_t generation, const struct pmuc_count *rows,
                size_t n_rows, uint64_t time);

/* A reader takes the generation, reads that copy, and retries if the generation has changed. */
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

/* Sets the figures of `count`, and leaves its name, unit and other fixed fields alone. */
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
