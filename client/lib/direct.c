/* SPDX-License-Identifier: MIT */
#include "client/lib/direct.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/lib/own_event.h"
#include "client/lib/sized.h"
#include "client/lib/snapshot.h"

struct direct_row {
    struct own_event event;
    struct own_reading last;
    struct pmuc_count count; /* count.name is allocated, and freed with the row */
};

struct direct {
    pthread_t thread;
    bool counting;
    struct pmuc_snapshot *encodings;
    size_t n_rows;
    struct direct_row rows[];
};

static const struct pmuc_encoding *encoding_at(const struct pmuc_snapshot *encodings, size_t index)
{
    const struct record *record = store_get(&encodings->store, RECORD_ENCODING, index);

    return record ? &record->encoding : NULL;
}

const char *direct_find_obstacle(const struct pmuc_snapshot *encodings, bool *needs_counters)
{
    const struct pmuc_encoding *encoding;

    for (size_t i = 0; (encoding = encoding_at(encodings, i)); i++) {
        if (encoding->event != i)
            return "an event needs more than one PMU, as on a hybrid CPU";
        if (i == OWN_GROUP_MAX)
            return "there are more than 32 events";
        if (!*encoding->pmu)
            return "this machine has no PMU for one of the events";
        if (strcmp(encoding->kind, "core") == 0)
            *needs_counters = true;
        else if (encoding->type != PERF_TYPE_SOFTWARE)
            return "only core and software events can be read directly";
    }
    return NULL;
}

/* Tells whether to retry in user mode only. Kernel-only events are left for the broker to count. */
static bool encoding_can_be_narrowed(const struct pmuc_encoding *encoding)
{
    return !encoding->exclude_user && !encoding->exclude_kernel && !encoding->exclude_hv &&
           !(encoding->type == PERF_TYPE_SOFTWARE &&
             (encoding->config == PERF_COUNT_SW_CONTEXT_SWITCHES ||
              encoding->config == PERF_COUNT_SW_CPU_MIGRATIONS));
}

static int direct_add_row(struct direct *direct, const struct pmuc_encoding *encoding)
{
    struct direct_row *row = &direct->rows[direct->n_rows];
    const struct own_event *leader = direct->n_rows ? &direct->rows->event : NULL;
    int result = own_event_open(&row->event, encoding, false, leader);
    const bool narrows = result == -EACCES && encoding_can_be_narrowed(encoding);
    char *name;

    if (narrows)
        result = own_event_open(&row->event, encoding, true, leader);
    if (result < 0)
        return result;
    if (asprintf(&name, "%s%s", encoding->name, narrows ? ":u" : "") < 0) {
        own_event_close(&row->event, true);
        return -ENOMEM;
    }
    row->count = (struct pmuc_count){
        .name = name,
        .unit = encoding->unit,
        .note = "",
        .scale = encoding->scale,
        .cpu = -1,
        .event = encoding->event,
        .group = encoding->group,
        .cgroup = "",
        .cgroup_labels = "",
    };
    direct->n_rows++;
    return 0;
}

void direct_free(struct direct *direct, bool is_ours)
{
    if (!direct)
        return;
    /* Close the leader last, or its siblings would go on counting as single events. */
    for (size_t r = direct->n_rows; r-- > 0;) {
        own_event_close(&direct->rows[r].event, is_ours);
        free((char *)direct->rows[r].count.name);
    }
    pmuc_snapshot_free(direct->encodings);
    free(direct);
}

/* Updates the rows. No loss is missed, because a failed pinned group stays off until re-enabled. */
static void direct_update(struct direct *direct)
{
    struct own_reading readings[OWN_GROUP_MAX];
    bool is_read = pthread_equal(direct->thread, pthread_self());

    for (size_t r = 0; is_read && r < direct->n_rows; r++)
        is_read = own_event_read_register(&direct->rows[r].event, &readings[r]);
    is_read = is_read || own_group_read(&direct->rows->event, readings, direct->n_rows);
    for (struct direct_row *row = direct->rows; row < direct->rows + direct->n_rows; row++) {
        if (!is_read) {
            row->count.gaps += direct->counting;
            row->count.reasons = row->count.gaps ? PMUC_GAP_OUTSIDER : 0;
            row->count.status = row->count.gaps ? PMUC_PARTIAL : PMUC_EXACT;
            continue;
        }
        struct own_reading now = readings[row - direct->rows];
        /* Never step back: the times from the mmap page and from read() can differ a little. */
        if (now.time < row->last.time)
            now.time = row->last.time;
        if (direct->counting) {
            row->count.raw = row->count.value += now.value - row->last.value;
            row->count.running_ns = row->count.enabled_ns += now.time - row->last.time;
        }
        row->last = now;
    }
}

int direct_open(struct pmuc_lease *lease, struct pmuc_snapshot *encodings, bool counting)
{
    const size_t n = store_count(&encodings->store, RECORD_ENCODING);
    struct direct *direct = calloc(1, sizeof *direct + n * sizeof *direct->rows);
    int result = 0;

    if (!direct) {
        pmuc_snapshot_free(encodings);
        return -ENOMEM;
    }
    direct->thread = pthread_self();
    direct->encodings = encodings;
    while (result == 0 && direct->n_rows < n)
        result = direct_add_row(direct, encoding_at(encodings, direct->n_rows));
    if (result < 0) {
        direct_free(direct, true);
        return result;
    }
    own_group_start(&direct->rows->event);
    direct_update(direct);
    direct->counting = counting;
    lease->direct = direct;
    return 0;
}

size_t direct_rows(const struct direct *direct)
{
    return direct->n_rows;
}

int direct_read(struct pmuc_lease *lease, struct pmuc_count *counts, size_t n, size_t size)
{
    struct direct *direct = lease->direct;

    if (!conn_is_unforked(lease->conn))
        return conn_check(lease->conn);
    direct_update(direct);
    for (size_t r = 0; r < n && r < direct->n_rows; r++)
        sized_copy((char *)counts + r * size, size, &direct->rows[r].count, sizeof *counts);
    return 0;
}

int direct_control(struct pmuc_lease *lease, enum wire_type order)
{
    struct direct *direct = lease->direct;

    if (!conn_is_unforked(lease->conn))
        return conn_check(lease->conn);
    direct_update(direct);
    if (order != WIRE_RESET)
        direct->counting = order == WIRE_START;
    for (size_t r = 0; order == WIRE_RESET && r < direct->n_rows; r++) {
        struct pmuc_count *count = &direct->rows[r].count;

        count->value = count->raw = count->enabled_ns = count->running_ns = count->gaps =
            count->reasons = 0;
        count->status = PMUC_EXACT;
    }
    return 0;
}

enum pmuc_read_path pmuc_get_read_path(const struct pmuc_lease *lease, const char **why)
{
    const struct direct *direct = lease ? lease->direct : NULL;
    const char *reason = lease && lease->why_indirect ? lease->why_indirect : "";

    for (size_t r = 0; direct && r < direct->n_rows; r++) {
        const struct perf_event_mmap_page *page = direct->rows[r].event.page;

        if (!page)
            reason = "a software event has no register, nor has one whose page cannot be mapped";
        else if (own_index_is_metrics(page->index))
            reason = "the register of a top-down metric holds a fraction, and no count";
        else if (!page->cap_user_rdpmc)
            reason = "the kernel does not allow reading the registers (`rdpmc` in the PMU's sysfs "
                     "directory on x86; kernel.perf_user_access on arm64)";
        else if (!page->index && !*reason)
            reason =
                "the events have no counters just now, or kernel.perf_user_access is 0 on arm64";
    }
    if (why)
        *why = reason;
    if (!direct)
        return PMUC_BY_BROKER;
    return *reason ? PMUC_BY_SYSTEM_CALL : PMUC_BY_REGISTER;
}
