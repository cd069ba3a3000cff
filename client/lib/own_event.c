/* SPDX-License-Identifier: MIT */
#include "client/lib/own_event.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined(__x86_64__)

static const uint64_t register_request = 0;

static uint64_t register_read(uint32_t index)
{
    return __builtin_ia32_rdpmc((int)index);
}

static uint64_t ticks_read(void)
{
    return __builtin_ia32_rdtsc();
}

#elif defined(__aarch64__)

static const uint64_t register_request = 2; /* the format term `rdpmc`, in config1 */

/* The register's number is encoded in the mrs instruction, so each needs its own case. */
#define CASE(number)                                                                               \
    case number:                                                                                   \
        __asm__ volatile("mrs %0, pmevcntr" #number "_el0" : "=r"(value));                         \
        break;
/* clang-format off */
#define TEN(tens)                                                         \
    CASE(tens##0) CASE(tens##1) CASE(tens##2) CASE(tens##3) CASE(tens##4) \
    CASE(tens##5) CASE(tens##6) CASE(tens##7) CASE(tens##8) CASE(tens##9)

static uint64_t register_read(uint32_t index)
{
    uint64_t value;

    switch (index) {
    TEN() TEN(1) TEN(2) CASE(30)
    case 31:
        __asm__ volatile("mrs %0, pmccntr_el0" : "=r"(value));
        break;
    default:
        __asm__ volatile("mrs %0, s3_3_c9_c4_0" : "=r"(value)); /* PMICNTR_EL0 */
    }
    return value;
}
/* clang-format on */

static uint64_t ticks_read(void)
{
    uint64_t ticks;

    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
}

#else
#error "counters are read directly on x86-64 and arm64"
#endif

int own_event_open(struct own_event *event, const struct pmuc_encoding *encoding, bool user_only,
                   const struct own_event *leader)
{
    const bool has_register = encoding->type != PERF_TYPE_SOFTWARE;
    const struct perf_event_attr attr = {
        .size = sizeof attr,
        .type = encoding->type,
        .config = encoding->config,
        .config1 = encoding->config1 | (has_register ? register_request : 0),
        .config2 = encoding->config2,
        .pinned = !leader,
        .disabled = !leader,
        .exclude_user = !!encoding->exclude_user,
        .exclude_kernel = user_only || encoding->exclude_kernel,
        .exclude_hv = user_only || encoding->exclude_hv,
        .exclude_idle = !!encoding->exclude_idle,
        .exclude_host = !!encoding->exclude_host,
        .exclude_guest = !!encoding->exclude_guest,
        .read_format = PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_RUNNING,
    };

    *event = (struct own_event){.fd = (int)syscall(SYS_perf_event_open, &attr, 0, -1,
                                                   leader ? leader->fd : -1, PERF_FLAG_FD_CLOEXEC)};
    if (event->fd < 0)
        return -errno;
    struct perf_event_mmap_page *page =
        has_register ? mmap(NULL, (size_t)getpagesize(), PROT_READ, MAP_SHARED, event->fd, 0)
                     : MAP_FAILED;
    event->page = page == MAP_FAILED ? NULL : page;
    return 0;
}

/* The event is disabled first, since a forked child's descriptor would keep it on its counter. */
void own_event_close(struct own_event *event, bool is_ours)
{
    if (is_ours)
        ioctl(event->fd, PERF_EVENT_IOC_DISABLE, 0);
    if (is_ours && event->page)
        munmap(event->page, (size_t)getpagesize());
    close(event->fd);
}

static uint64_t page_time_since_update(const volatile struct perf_event_mmap_page *page)
{
    if (!page->cap_user_time)
        return 0;
    uint64_t ticks = ticks_read();
    if (page->cap_user_time_short)
        ticks = page->time_cycles + ((ticks - page->time_cycles) & page->time_mask);

    const unsigned shift = page->time_shift;
    const uint64_t fraction = ticks & ((UINT64_C(1) << shift) - 1);
    return page->time_offset + (ticks >> shift) * page->time_mult +
           (fraction * page->time_mult >> shift);
}

/* Compiler fences suffice: the kernel updates the page only while this thread is interrupted. */
bool own_event_read_register(const struct own_event *event, struct own_reading *reading)
{
    const volatile struct perf_event_mmap_page *page = event->page;
    uint32_t lock;

    if (!page)
        return false;
    do {
        lock = page->lock;
        atomic_signal_fence(memory_order_seq_cst);
        const uint32_t index = page->index;
        if (!page->cap_user_rdpmc || !index || own_index_is_metrics(index))
            return false;
        const unsigned unused_bits = 64U - page->pmc_width;
        const int64_t count = (int64_t)(register_read(index - 1) << unused_bits) >> unused_bits;

        reading->value = (uint64_t)page->offset + (uint64_t)count;
        reading->time = page->time_running + page_time_since_update(page);
        atomic_signal_fence(memory_order_seq_cst);
    } while (page->lock != lock);
    return true;
}

void own_group_start(const struct own_event *leader)
{
    ioctl(leader->fd, PERF_EVENT_IOC_ENABLE, 0);
}

bool own_group_read(const struct own_event *leader, struct own_reading *readings, size_t n)
{
    uint64_t words[2 + OWN_GROUP_MAX]; /* nr, time_running, then the values */

    if (read(leader->fd, words, sizeof words) != (ssize_t)((2 + n) * sizeof *words)) {
        own_group_start(leader);
        return false;
    }
    for (size_t e = 0; e < n; e++)
        readings[e] = (struct own_reading){.value = words[2 + e], .time = words[1]};
    return true;
}
