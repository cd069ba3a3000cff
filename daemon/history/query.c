/* SPDX-License-Identifier: MIT */
#include "daemon/history/query.h"

#include <inttypes.h>
#include <string.h>

#include "proto/labels.h"
#include "proto/wire.h"

/* A cursor is the serial of the last entry that was read, with this bit among the past ones. */
#define CURSOR_IN_PAST (UINT64_C(1) << 63)

static bool page_is_for_admin(const struct history_page *page)
{
    return page->viewer->rights & RIGHT_ADMIN;
}

/* Removes what the viewer may not learn from an entry that it may see. */
static void history_entry_redact(struct history_entry *entry, const struct history_page *page)
{
    struct pmuc_history_entry *summary = &entry->summary.history;
    uint32_t n = 0;

    if (page_is_for_admin(page))
        return;
    /* As for pmuc_read_detached(), counts need every right that they were taken with. */
    if (entry->head.rights & ~page->viewer->rights) {
        summary->counts_left_out += summary->n_counts;
        summary->n_counts = 0;
    }
    /* The refusal that an admin gets names other users' leases. */
    if (entry->head.rights & RIGHT_ADMIN)
        summary->reason = "";
    for (size_t l = 0; l < summary->n_leases; l++) {
        entry->leases[l].lease.owner_labels = "";
        if (entry->head.visible >> l & 1)
            entry->leases[n++] = entry->leases[l];
    }
    summary->n_leases = n;
}

/* `wanted` is KEY=VALUE. */
static bool labels_have(const char *labels, const char *wanted)
{
    for (struct cgroup_label label; labels_next(&labels, &label);) {
        const size_t length = (size_t)(label.value + label.value_length - label.key);

        if (strlen(wanted) == length && memcmp(label.key, wanted, length) == 0)
            return true;
    }
    return false;
}

static bool query_matches(const struct record_query *query, const struct history_entry *entry)
{
    for (size_t l = 0; l < entry->summary.history.n_leases; l++) {
        const struct pmuc_lease_info *lease = &entry->leases[l].lease;

        if ((!(query->flags & PMUC_HISTORY_OF_USER) || lease->uid == query->uid) &&
            (strstr(lease->label, query->label) ||
             labels_have(lease->cgroup_labels, query->label) ||
             labels_have(lease->owner_labels, query->label)))
            return true;
    }
    return entry->head.flags & ENTRY_NOTE;
}

static void page_add_entry(struct history_page *page, struct history_entry *entry)
{
    struct pmuc_history_entry *summary = &entry->summary.history;
    struct record count;

    summary->start_ns = entry->head.start;
    summary->end_ns = entry->head.end;
    page->add(page, &entry->summary);
    for (size_t l = 0; l < summary->n_leases; l++)
        page->add(page, &entry->leases[l]);

    struct wire_reader reader = {entry->counts.start, entry->counts.start + entry->counts.size};
    for (size_t c = 0; c < summary->n_counts && wire_next(&reader, &count) == 1; c++)
        page->add(page, &count);
}

static void page_add_note(struct history_page *page, const char *text, uint64_t time)
{
    page->add(
        page,
        &(struct record){
            .kind = RECORD_HISTORY,
            .history = {
                .start_ns = time, .end_ns = time, .count = 1, .outcome = "note", .reason = text}});
}

static void page_add_losses(struct history_page *page, const struct history_image *image,
                            uint64_t now)
{
    const struct file_head *file = &image->cells->file;
    struct errmsg text;

    if (file->n_dropped && file->dropped_until >= page->query->since_ns) {
        errmsg_write(&text,
                     "the history is full, and has dropped %" PRIu64
                     " entries from up to this time; the users with the most lose theirs first",
                     file->n_dropped);
        page_add_note(page, text.text, file->dropped_until);
    }
    if (image->failure.text[0])
        page_add_note(page, image->failure.text, now);
}

static bool page_may_want(const struct history_page *page, const struct entry_head *head)
{
    return ((head->flags & ENTRY_ACTIVE) || head->end >= page->query->since_ns) &&
           ((head->flags & ENTRY_NOTE) || head->uid == page->viewer->uid ||
            page_is_for_admin(page));
}

/* Returns the serial at which the page was full, or 0 at the end of the list. */
static uint64_t page_add_slots(struct history_page *page, struct history *history,
                               const struct list *slots, uint64_t after)
{
    size_t bytes = 0;

    list_each(slot, slots, const struct archive_slot, link) {
        const struct entry_head *head = archive_head(&history->archive, slot);
        struct history_entry entry;

        if (head->serial <= after || !page_may_want(page, head))
            continue;
        if (history_read(history, slot, &entry, history->read) &&
            history_entry_is_visible(&entry, page->viewer)) {
            history_entry_redact(&entry, page);
            if (query_matches(page->query, &entry))
                page_add_entry(page, &entry);
        }
        bytes += sizeof *head + head->size;
        if (bytes > PAGE_BYTES_MAX)
            return head->serial;
    }
    return 0;
}

uint64_t history_fill_page(struct history *history, struct history_page *page, uint64_t now)
{
    const struct archive *archive = &history->archive;
    const uint64_t cursor = page->query->cursor;

    if (!cursor)
        page_add_losses(page, archive->image, now);
    if (!(cursor & CURSOR_IN_PAST)) {
        const uint64_t serial = page_add_slots(page, history, &archive->active, cursor);

        return serial ? serial : CURSOR_IN_PAST;
    }

    const uint64_t serial = page_add_slots(page, history, &archive->past, cursor & ~CURSOR_IN_PAST);
    return serial ? serial | CURSOR_IN_PAST : 0;
}
