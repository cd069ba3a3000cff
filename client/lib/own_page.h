/* SPDX-License-Identifier: MIT */
/*
 * Reads an event of the calling thread from its mmap page and its counter's register. Compiler
 * fences suffice, because the kernel updates the page only while this thread is interrupted.
 */
#pragma once

#include <linux/perf_event.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* How many counters of each kind the thread may read. */
struct register_limits {
    uint32_t general, fixed;
};

enum {
    REGISTER_FIXED = 1 << 30, /* in the number of a fixed counter, on x86 */
};

#if defined(__x86_64__)

static const uint64_t register_request = 0;

/*
 * A thread can move to another core type just before its rdpmc, which faults if that type lacks the
 * counter. Alder Lake's E-cores have the fewest. PERF_METRICS is past every limit.
 */
static inline struct register_limits register_limits_get(bool is_hybrid)
{
    return is_hybrid ? (struct register_limits){6, 3} : (struct register_limits){64, 32};
}

static inline uint64_t register_read(uint32_t index)
{
    return __builtin_ia32_rdpmc((int)index);
}

static inline uint64_t ticks_read(const struct perf_event_mmap_page *page)
{
    (void)page; /* x86 never sets cap_user_time_short */
    return __builtin_ia32_rdtsc();
}

/* Identifies the thread as pthread_self() does, without a call. */
static inline uintptr_t thread_pointer(void)
{
    uintptr_t pointer;

    __asm__ volatile("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
}

#elif defined(__aarch64__)

static const uint64_t register_request = 2; /* the format term `rdpmc`, in config1 */

/* A thread can move to another core type just before its mrs, which may be undefined there. */
static inline struct register_limits register_limits_get(bool is_hybrid)
{
    return (struct register_limits){.general = is_hybrid ? 0 : 33};
}

/* The register's number is encoded in the mrs instruction, so each needs its own case. */
#define REGISTER_CASE(number)                                                                      \
    case number:                                                                                   \
        __asm__ volatile("mrs %0, pmevcntr" #number "_el0" : "=r"(value));                         \
        break;
/* clang-format off */
#define REGISTER_TEN(tens)                                                         \
    REGISTER_CASE(tens##0) REGISTER_CASE(tens##1) REGISTER_CASE(tens##2) REGISTER_CASE(tens##3) REGISTER_CASE(tens##4) \
    REGISTER_CASE(tens##5) REGISTER_CASE(tens##6) REGISTER_CASE(tens##7) REGISTER_CASE(tens##8) REGISTER_CASE(tens##9)

static inline uint64_t register_read(uint32_t index)
{
    uint64_t value;

    switch (index) {
    REGISTER_TEN() REGISTER_TEN(1) REGISTER_TEN(2) REGISTER_CASE(30)
    case 31:
        __asm__ volatile("mrs %0, pmccntr_el0" : "=r"(value));
        break;
    default:
        __asm__ volatile("mrs %0, s3_3_c9_c4_0" : "=r"(value)); /* PMICNTR_EL0 */
    }
    return value;
}
/* clang-format on */

static inline uint64_t ticks_read(const struct perf_event_mmap_page *page)
{
    uint64_t ticks;

    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    if (page->cap_user_time_short)
        ticks = page->time_cycles + ((ticks - page->time_cycles) & page->time_mask);
    return ticks;
}

static inline uintptr_t thread_pointer(void)
{
    return (uintptr_t)__builtin_thread_pointer();
}

#else
#error "counters are read directly on x86-64 and arm64"
#endif

/* `index` is a page's index less 1, which is past every limit while the event has no counter. */
static inline bool register_is_readable(uint32_t index, const struct register_limits *limits)
{
    return __builtin_expect(index < limits->general, 1) || index - REGISTER_FIXED < limits->fixed;
}

static inline uint32_t own_page_lock(const struct perf_event_mmap_page *page)
{
    atomic_signal_fence(memory_order_seq_cst);

    const uint32_t lock = page->lock;
    atomic_signal_fence(memory_order_seq_cst);
    return lock;
}

/* For a pinned group, this is the time that the thread has run on other core types. */
static inline uint64_t own_page_time_away(const struct perf_event_mmap_page *page)
{
    return page->time_enabled - page->time_running;
}

/* Gives time_running. Fails if registers are forbidden, or the time away or the page has changed.
 */
static inline bool own_page_read_time(const struct perf_event_mmap_page *page, uint64_t time_away,
                                      uint64_t *time)
{
    const uint32_t lock = own_page_lock(page);

    if (!page->cap_user_rdpmc || own_page_time_away(page) != time_away)
        return false;
    *time = page->time_running;
    if (page->cap_user_time) {
        const unsigned __int128 scaled = (unsigned __int128)ticks_read(page) * page->time_mult;

        *time += page->time_offset + (uint64_t)(scaled >> (page->time_shift & 63));
    }
    return own_page_lock(page) == lock;
}

/* Fails if the register cannot be read just now, or the page has changed meanwhile. */
static inline bool own_page_read_count(const struct perf_event_mmap_page *page,
                                       const struct register_limits *limits, uint64_t *count)
{
    const uint32_t lock = own_page_lock(page);
    const uint32_t index = page->index - 1;

    if (!register_is_readable(index, limits))
        return false;

    const uint64_t bits = register_read(index);
    const unsigned unused = -(unsigned)page->pmc_width & 63;
    *count = (uint64_t)page->offset + (uint64_t)((int64_t)(bits << unused) >> unused);
    return own_page_lock(page) == lock;
}
