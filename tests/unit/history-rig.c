/* SPDX-License-Identifier: MIT */
#include "tests/unit/history-rig.h"

#include <inttypes.h>
#include <stdarg.h>

#include "daemon/base/cleanup.h"

struct history_rig past;

void past_begin(void)
{
    past = (struct history_rig){.directory = "/tmp/pmubroker-history.XXXXXX",
                                .files = {-1, -1},
                                .now = UINT64_C(1800000000) * SECOND};
    cr_assert(mkdtemp(past.directory));
    snprintf(past.path, sizeof past.path, "%s/history", past.directory);
}

void past_end(void)
{
    static const char *const suffixes[] = {"", ".newer", ".damaged"};

    past_close(false);
    for (size_t s = 0; s < COUNT_OF(suffixes); s++) {
        char path[sizeof past.path + 16];

        snprintf(path, sizeof path, "%s%s", past.path, suffixes[s]);
        unlink(path);
    }
    rmdir(past.directory);
}

void past_open(void)
{
    struct errmsg errmsg;

    cr_assert_eq(history_files_open(&past.files, past.directory, NULL, &errmsg), 0);
    past_crash(0);
    history_end_lost_leases(past.history, &(struct table){0}, past.now);
    archive_commit(&past.history->archive);
}

void past_close(bool is_stop)
{
    (is_stop ? history_close : history_free)(TAKE(past.history));
    close_fd(&past.files.memory);
    close_fd(&past.files.file);
}

void past_crash(uint64_t committed)
{
    history_free(past.history);
    past.history = history_new(&past.files, committed, past.now);
    cr_assert(past.history);
}

void past_flush(void)
{
    struct history_writer *writer = &past.history->writer;

    do {
        past.now += 10 * SECOND;
        history_writer_run(writer, past.now);
        history_writer_run(writer, past.now += 10 * SECOND);
        cr_assert(history_writer_await(writer));
        history_writer_run(writer, past.now += SECOND);
    } while (writer->write);
}

struct history_entry past_entry(const struct identity *owner, const char *outcome,
                                const char *label)
{
    struct history_entry entry;

    history_entry_init(&entry, outcome, "why", past.now);
    history_entry_set_owner(&entry, owner);
    *history_entry_add_lease(&entry) = (struct pmuc_lease_info){.id = ++past.last_id,
                                                                .uid = owner->uid,
                                                                .pid = owner->pid,
                                                                .label = label,
                                                                .events = "cycles",
                                                                .cpus = "0-3"};
    return entry;
}

void past_add(const struct identity *owner, const char *label)
{
    struct history_entry entry = past_entry(owner, "released", label);

    history_add(past.history, &entry, ENTRY_OF_LEASE);
}

PRINTF_LIKE(2, 3) static void found_print(struct found *found, const char *format, ...)
{
    const size_t used = strlen(found->text);
    va_list args;

    va_start(args, format);
    vsnprintf(found->text + used, sizeof found->text - used, format, args);
    va_end(args);
}

static void found_add(struct history_page *page, const struct record *record)
{
    struct found *found = CONTAINER_OF(page, struct found, page);
    const struct pmuc_history_entry *entry = &record->history;
    const struct pmuc_lease_info *lease = &record->lease;

    if (record->kind == RECORD_HISTORY) {
        found->n_notes += !entry->n_leases;
        found->n_entries += entry->n_leases > 0;
        found->n_events += entry->n_leases ? entry->count : 0;
        found_print(found, "\n%s x%" PRIu64 " (%s)", entry->outcome, entry->count, entry->reason);
    } else if (record->kind == RECORD_LEASE) {
        found->n_leases++;
        found_print(found, " [%" PRIu64 " uid %u '%s' %s%s]", lease->id, lease->uid, lease->label,
                    lease->cgroup, lease->cgroup_labels);
    } else {
        found->n_counts++;
        found_print(found, " %s=%" PRIu64 " %s", record->count.name, record->count.value,
                    pmuc_status_name(record->count.status));
    }
}

const struct found *past_query(const struct identity *viewer, struct record_query query)
{
    static struct found found;

    query.label = query.label ? query.label : "";
    found = (struct found){.page = {&query, viewer, found_add}};
    do
        found.n_pages++;
    while ((query.cursor = history_fill_page(past.history, &found.page, past.now)));
    found.page = (struct history_page){0};
    return &found;
}
