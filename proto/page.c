/* SPDX-License-Identifier: MIT */
#include "proto/page.h"

size_t page_size(size_t n_rows)
{
    return 2 * page_copy_offset(1, n_rows) - offsetof(struct page, copies);
}

void page_write(struct page *page, uint64_t generation, const struct pmuc_count *rows,
                size_t n_rows, uint64_t time)
{
    struct page_copy *copy =
        (struct page_copy *)((char *)page + page_copy_offset(generation, n_rows));

    /* A reader that sees any write below must also see the previous change of generation. */
    atomic_thread_fence(memory_order_release);
    copy->time = time;
    for (size_t r = 0; r < n_rows; r++)
        copy->rows[r] = (struct page_row){
            .value = rows[r].value,
            .raw = rows[r].raw,
            .enabled_ns = rows[r].enabled_ns,
            .running_ns = rows[r].running_ns,
            .lost_ns = rows[r].lost_ns,
            .gaps = rows[r].gaps,
            .variance = rows[r].variance,
            .error = rows[r].error,
            .status = rows[r].status,
            .flags = rows[r].flags | (uint32_t)rows[r].reasons << PAGE_REASONS_SHIFT,
        };
    atomic_store_explicit(&page->generation, generation, memory_order_release);
}
