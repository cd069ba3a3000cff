/* SPDX-License-Identifier: MIT */
#include "client/lib/direct.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/lib/own_event.h"
#include "client/lib/own_page.h"
#include "client/lib/sized.h"
#include "client/lib/snapshot.h"

/* A figure that is the sum of the kernel's figures for all the groups, less an origin. */
struct total {
    uint64_t value; /* as last read */
    uint64_t origin;
    uint64_t bias; /* what to add to the current group's figure: the others', less the origin */
};

struct direct_row {
    const char *name; /* freed with the row */
    const char *unit;
    double scale;
    uint32_t event, group;
    const struct perf_event_mmap_page *page; /* in the current group */
    struct total total;
};

/* The current group is the one on the core type where direct_read_groups() last found the thread.
 */
struct direct {
    uintptr_t thread;
    uintptr_t quick_thread; /* `thread` while direct_read() may go straight to the registers */
    const bool *unforked;
    uint64_t gaps;
    bool counting;
    bool has_pages;
    struct register_limits limits;
    uint64_t time_away; /* of the current group, when it became that */
    struct total time;
    struct pmuc_snapshot *encodings;
    struct own_group *groups;
    size_t n_groups;
    size_t n_rows;
    struct direct_row rows[];
};

/* A total never steps back, though a page's time can be ahead of read()'s, and a read can fail. */
static void total_advance(struct total *total, uint64_t value)
{
    if ((int64_t)(value - total->value) > 0)
        total->value = value;
}

static void total_take_sum(struct total *total, uint64_t sum, uint64_t current)
{
    total->bias = sum - current - total->origin;
    total_advance(total, sum - total->origin);
}

static void total_rewind(struct total *total, uint64_t value)
{
    total->origin += total->value - value;
    total->bias -= total->value - value;
    total->value = value;
}

/* Tells whether to retry in user mode only. Kernel-only events are left for the broker to count. */
static bool encoding_can_be_narrowed(const struct pmuc_encoding *encoding)
{
    return !encoding->exclude_user && !encoding->exclude_kernel && !encoding->exclude_hv &&
           !(encoding->type == PERF_TYPE_SOFTWARE &&
             (encoding->config == PERF_COUNT_SW_CONTEXT_SWITCHES ||
              encoding->config == PERF_COUNT_SW_CPU_MIGRATIONS));
}

static int direct_add_row(struct direct *direct, const struct direct_plan *plan)
{
    const size_t r = direct->n_rows;
    const struct pmuc_encoding *encoding = direct_plan_encoding(plan, r, 0);
    int result = own_group_add(direct->groups, encoding, false);
    const bool narrows = result == -EACCES && encoding_can_be_narrowed(encoding);
    char *name;

    if (narrows)
        result = own_group_add(direct->groups, encoding, true);
    for (size_t g = 1; result == 0 && g < direct->n_groups; g++)
        result = own_group_add(&direct->groups[g], direct_plan_encoding(plan, r, g), narrows);
    if (result < 0)
        return result;
    if (asprintf(&name, "%s%s", encoding->name, narrows ? ":u" : "") < 0)
        return -ENOMEM;
    for (size_t g = 0; g < direct->n_groups; g++)
        direct->has_pages &= direct->groups[g].events[r].page != NULL;
    direct->rows[direct->n_rows++] = (struct direct_row){.name = name,
                                                         .unit = encoding->unit,
                                                         .scale = encoding->scale,
                                                         .event = encoding->event,
                                                         .group = encoding->group};
    return 0;
}

void direct_free(struct direct *direct, bool is_ours)
{
    if (!direct)
        return;
    for (size_t g = 0; g < direct->n_groups; g++)
        own_group_close(&direct->groups[g], is_ours);
    for (size_t r = 0; r < direct->n_rows; r++)
        free((char *)direct->rows[r].name);
    pmuc_snapshot_free(direct->encodings);
    free(direct->groups);
    free(direct);
}

/* Returns the group that has counters just now, or else the first. */
static const struct own_group *direct_find_running(const struct direct *direct)
{
    for (size_t g = 1; direct->has_pages && g < direct->n_groups; g++)
        if (direct->groups[g].events->page->index)
            return &direct->groups[g];
    return direct->groups;
}

/* Reads by system call. No loss is missed, because a failed pinned group stays off until then. */
static void direct_read_groups(struct direct *direct)
{
    const struct own_group *current = direct_find_running(direct);
    uint64_t time = 0;
    bool is_lost = false;

    /* This comes before the reads, so that a move to another core type during them changes it. */
    if (direct->has_pages)
        direct->time_away = own_page_time_away(current->events->page);
    for (size_t g = 0; g < direct->n_groups; g++) {
        is_lost |= !own_group_read(&direct->groups[g]);
        time += direct->groups[g].time;
    }
    total_take_sum(&direct->time, time, current->time);
    for (size_t r = 0; r < direct->n_rows; r++) {
        struct direct_row *row = &direct->rows[r];
        uint64_t sum = 0;

        for (size_t g = 0; g < direct->n_groups; g++)
            sum += direct->groups[g].events[r].value;
        total_take_sum(&row->total, sum, current->events[r].value);
        row->page = current->events[r].page;
    }
    if (is_lost && direct->counting) {
        direct->gaps++;
        direct->quick_thread = 0;
    }
}

/* Every field is named, so that the compiler stores each once and does not clear the row first. */
static inline void row_export(const struct direct_row *row, uint64_t value, uint64_t time,
                              struct pmuc_count *count)
{
    *count = (struct pmuc_count){
        .name = row->name,
        .unit = row->unit,
        .note = "",
        .scale = row->scale,
        .value = value,
        .raw = value,
        .enabled_ns = time,
        .running_ns = time,
        .lost_ns = 0,
        .gaps = 0,
        .variance = 0,
        .error = 0,
        .status = PMUC_EXACT,
        .cpu = -1,
        .event = row->event,
        .group = row->group,
        .flags = 0,
        .cgroup = "",
        .cgroup_id = 0,
        .reasons = 0,
        .cgroup_labels = "",
    };
}

/*
 * Reads the current group alone, and with `exports` fills all of `counts`. The other groups
 * cannot have counted or failed while the time away stays the same.
 */
__attribute__((always_inline)) static inline bool
direct_read_registers(struct direct *direct, bool exports, struct pmuc_count *counts)
{
    struct direct_row *row = direct->rows;
    const struct direct_row *end = row + direct->n_rows;
    uint64_t time, value;

    if (!own_page_read_time(row->page, direct->time_away, &time))
        return false;
    time += direct->time.bias;
    time = (int64_t)(time - direct->time.value) > 0 ? time : direct->time.value;
    do {
        if (!own_page_read_count(row->page, &direct->limits, &value))
            return false;
        row->total.value = value += row->total.bias;
        if (exports)
            row_export(row, value, time, counts++);
    } while (++row != end);
    direct->time.value = time;
    return true;
}

/* An interrupt can spoil a try at the registers. */
static void direct_update(struct direct *direct)
{
    const bool has_registers = direct->has_pages && direct->thread == thread_pointer();

    for (int tries = 0; has_registers && tries < 2; tries++)
        if (direct_read_registers(direct, false, NULL))
            return;
    direct_read_groups(direct);
}

static void direct_set_counting(struct direct *direct, const struct pmuc_conn *conn, bool counting)
{
    const bool is_quick = counting && direct->has_pages && !direct->gaps && conn->is_wiped_on_fork;

    direct->counting = counting;
    direct->quick_thread = is_quick ? direct->thread : 0;
}

/* Leaves the events running, and moves the origins so that the totals skip what is not wanted. */
static void direct_skip(struct direct *direct, bool to_zero)
{
    const uint64_t time = to_zero ? 0 : direct->time.value;
    const size_t n = direct->n_rows;
    uint64_t values[OWN_GROUP_MAX];

    for (size_t r = 0; r < n; r++)
        values[r] = to_zero ? 0 : direct->rows[r].total.value;
    direct_update(direct);
    total_rewind(&direct->time, time);
    for (size_t r = 0; r < n; r++)
        total_rewind(&direct->rows[r].total, values[r]);
}

int direct_open(struct pmuc_lease *lease, const struct direct_plan *plan, bool counting)
{
    struct direct *direct = calloc(1, sizeof *direct + plan->n_events * sizeof *direct->rows);
    struct own_group *groups = calloc(plan->n_groups, sizeof *groups);
    int result = 0;

    if (!direct || !groups) {
        pmuc_snapshot_free(plan->encodings);
        free(groups);
        free(direct);
        return -ENOMEM;
    }
    *direct = (struct direct){
        .thread = thread_pointer(),
        .unforked = lease->conn->unforked,
        .has_pages = true,
        .limits = register_limits_get(plan->is_hybrid),
        .encodings = plan->encodings,
        .groups = groups,
        .n_groups = plan->n_groups,
    };
    while (result == 0 && direct->n_rows < plan->n_events)
        result = direct_add_row(direct, plan);
    if (result < 0) {
        direct_free(direct, true);
        return result;
    }
    for (size_t g = 0; g < direct->n_groups; g++)
        own_group_start(&groups[g]);
    direct_read_groups(direct);
    direct_skip(direct, true);
    direct_set_counting(direct, lease->conn, counting);
    lease->direct = direct;
    return 0;
}

size_t direct_rows(const struct direct *direct)
{
    return direct->n_rows;
}

/* Not inlined, so that a read of registers does not pay for this stack frame. */
__attribute__((noinline)) static int
direct_read_any(struct pmuc_lease *lease, struct pmuc_count *counts, size_t n, size_t size)
{
    struct direct *direct = lease->direct;

    if (!conn_is_unforked(lease->conn))
        return conn_check(lease->conn);
    if (direct->counting)
        direct_update(direct);
    for (size_t r = 0; r < n && r < direct->n_rows; r++) {
        const struct direct_row *row = &direct->rows[r];
        struct pmuc_count count;

        row_export(row, row->total.value, direct->time.value, &count);
        if (direct->gaps) {
            count.gaps = direct->gaps;
            count.reasons = PMUC_GAP_OUTSIDER;
            count.status = PMUC_PARTIAL;
        }
        sized_copy((char *)counts + r * size, size, &count, sizeof count);
    }
    return 0;
}

int direct_read(struct pmuc_lease *lease, struct pmuc_count *counts, size_t n, size_t size)
{
    struct direct *direct = lease->direct;

    if (size != sizeof *counts || n < direct->n_rows || direct->quick_thread != thread_pointer() ||
        !*direct->unforked)
        return direct_read_any(lease, counts, n, size);
    if (direct_read_registers(direct, true, counts))
        return 0;
    return direct_read_any(lease, counts, direct->n_rows, sizeof *counts);
}

int direct_control(struct pmuc_lease *lease, enum wire_type order)
{
    struct direct *direct = lease->direct;

    if (!conn_is_unforked(lease->conn))
        return conn_check(lease->conn);
    if (order == WIRE_RESET || !direct->counting)
        direct_skip(direct, order == WIRE_RESET);
    else
        direct_update(direct);
    if (order == WIRE_RESET)
        direct->gaps = 0;
    direct_set_counting(direct, lease->conn,
                        order == WIRE_RESET ? direct->counting : order == WIRE_START);
    return 0;
}

static const char *direct_explain_system_call(const struct direct *direct)
{
    const struct own_group *group = direct_find_running(direct);

    if (!direct->has_pages)
        return "a software event has no register, nor has one whose page cannot be mapped";
    for (size_t e = 0; e < group->n; e++) {
        const struct perf_event_mmap_page *page = group->events[e].page;
        const uint32_t index = page->index;

        if (!page->cap_user_rdpmc)
            return "the kernel does not allow reading the registers (`rdpmc` in the PMU's sysfs "
                   "directory on x86; kernel.perf_user_access on arm64)";
        if (!index)
            return "the events have no counters just now, or kernel.perf_user_access is 0 on arm64";
        if (!register_is_readable(index - 1, &direct->limits))
            return "a register holds a top-down metric's fraction, or another core type may lack "
                   "it";
    }
    return "";
}

enum pmuc_read_path pmuc_get_read_path(const struct pmuc_lease *lease, const char **why)
{
    const struct direct *direct = lease ? lease->direct : NULL;
    const char *reason = direct                         ? direct_explain_system_call(direct)
                         : lease && lease->why_indirect ? lease->why_indirect
                                                        : "";

    if (why)
        *why = reason;
    if (!direct)
        return PMUC_BY_BROKER;
    return *reason ? PMUC_BY_SYSTEM_CALL : PMUC_BY_REGISTER;
}
