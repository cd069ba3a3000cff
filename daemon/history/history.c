/* SPDX-License-Identifier: MIT */
#include "daemon/history/history.h"

#include <string.h>
#include <sys/param.h>

#include "daemon/base/cleanup.h"

#define RUN_ENDS_AFTER (60 * SECOND) /* with no like entry */
#define WIDE_SUM_PERIOD (600 * SECOND)
#define LONG_LEASE (60 * SECOND)

/* A hash has this bit, and so never equals a lease's id. */
#define KEY_IS_HASH (UINT64_C(1) << 63)

#define ACCOUNT_OF_NOTES UINT64_MAX

enum {
    ACTIVE_CELLS_MAX = HISTORY_CELLS / 4,
    RELABELLED_MAX = 256, /* how far back history_label_cgroup() looks */
};

bool history_read(const struct history *history, const struct archive_slot *slot,
                  struct history_entry *entry, uint8_t buffer[ENTRY_BODY_MAX])
{
    return history_entry_decode(entry, archive_head(&history->archive, slot),
                                archive_read(&history->archive, slot, buffer));
}

static void history_put(struct history *history, struct archive_slot *slot,
                        const struct history_entry *entry)
{
    const struct bytes body = history_entry_encode(entry, history->written);

    if (body.size)
        archive_put(&history->archive, slot, &entry->head, body);
    else
        archive_count_drop(&history->archive, entry->head.end);
}

static void history_add_note(struct history *history, const char *text, uint64_t start,
                             uint64_t end)
{
    struct history_entry entry;

    history_entry_init(&entry, "note", text, end);
    entry.head.start = MIN(start, end);
    entry.head.account = ACCOUNT_OF_NOTES;
    entry.head.flags = ENTRY_NOTE;
    history_put(history, NULL, &entry);
}

struct history *history_new(const struct history_files *files, uint64_t committed, uint64_t now)
{
    AUTO(history_image_unmap) struct history_image *image = history_image_map(files->memory);
    struct history *history = image ? calloc(1, sizeof *history) : NULL;

    if (!history)
        return NULL;
    if (archive_load(&history->archive, TAKE(image), committed) < 0) {
        history_free(history);
        return NULL;
    }
    history->log_shares.due_at = NEVER;
    history_writer_init(&history->writer, &history->archive, files->file);

    const struct history_image *loaded = history->archive.image;
    if (committed > loaded->loaded_version)
        return history;
    if (loaded->killed_at)
        history_add_note(history,
                         "the broker was killed, or the machine went down; its last entries may "
                         "be missing",
                         loaded->killed_at, now);
    if (loaded->damage.text[0])
        history_add_note(history, loaded->damage.text, now, now);
    return history;
}

void history_free(struct history *history)
{
    if (!history)
        return;
    archive_clear(&history->archive);
    history_image_unmap(&history->archive.image);
    free(history);
}

void history_close(struct history *history)
{
    if (!history)
        return;
    log_shares_report(&history->log_shares, NEVER - 1);
    archive_commit(&history->archive);
    history_writer_finish(&history->writer);
    history_free(history);
}

/* Returns whether the sum in `slot`, which may be NULL, has taken the entry. */
static bool history_merge(struct history *history, struct archive_slot *slot,
                          const struct history_entry *entry)
{
    struct history_entry sum;

    if (!slot || !history_read(history, slot, &sum, history->read) ||
        !history_entries_can_merge(&sum, entry))
        return false;
    history_entry_merge(&sum, entry);
    history_put(history, slot, &sum);
    return true;
}

static void history_add_to_sum(struct history *history, struct history_entry *entry, uint64_t key)
{
    entry->head.key = key | KEY_IS_HASH;
    if (!history_merge(history, archive_find(&history->archive, entry->head.key), entry))
        history_put(history, NULL, entry);
}

/* Returns whether the account's budget has paid for an entry of its own. */
static bool history_charge(struct history *history, const struct entry_head *head,
                           enum entry_class class)
{
    struct archive_account *account = archive_find_account(&history->archive, head->account);
    const uint64_t now = head->end, limit = time_after(now, ACCOUNT_BURST * ENTRY_COST);

    if (!account)
        return true;
    /* The upper bound matters only if the clock has been set back. */
    account->paid_until[class] = MIN(MAX(account->paid_until[class], now), limit);
    if (limit - account->paid_until[class] < ENTRY_COST)
        return false;
    account->paid_until[class] += ENTRY_COST;
    return true;
}

void history_add(struct history *history, struct history_entry *entry, enum entry_class class)
{
    struct entry_head *head = &entry->head;

    history_entry_clip(entry, &history->clipped);
    head->key = 0;
    if (entry->summary.history.n_counts) {
        history_put(history, NULL, entry);
        return;
    }
    head->key = history_entry_hash(entry, false) | KEY_IS_HASH;

    struct archive_slot *like = archive_find(&history->archive, head->key);
    const struct entry_head *last = like ? archive_head(&history->archive, like) : NULL;
    const uint32_t run =
        last && time_since(last->end, head->end) < RUN_ENDS_AFTER ? last->run + 1 : 0;

    if (run >= LIKE_ENTRIES_MAX && history_merge(history, like, entry))
        return;
    head->run = MIN(run, LIKE_ENTRIES_MAX - 1U);
    if (time_since(head->start, head->end) >= LONG_LEASE || history_charge(history, head, class))
        history_put(history, NULL, entry);
    else
        history_add_to_sum(history, entry,
                           history_entry_hash(entry, true) + head->end / WIDE_SUM_PERIOD);
}

void history_add_grant(struct history *history, struct history_entry *entry)
{
    struct archive *archive = &history->archive;
    const struct archive_account *account = archive_find_account(archive, entry->head.account);

    history_entry_clip(entry, &history->clipped);
    entry->summary.history.outcome = "active";
    entry->head.flags |= ENTRY_ACTIVE;
    entry->head.key = entry->leases->lease.id;
    entry->head.end = 0;
    if (archive->n_active_cells < ACTIVE_CELLS_MAX &&
        (!account || account->n_active_cells < ACCOUNT_ACTIVE_CELLS))
        history_put(history, NULL, entry);
    else
        history_add_to_sum(history, entry, history_entry_hash(entry, true));
}

/* Takes a lease off the sum of active leases that history_add_grant() has added it to. */
static void history_leave_sum(struct history *history, struct history_entry *entry)
{
    const char *outcome = entry->summary.history.outcome;
    struct history_entry sum;

    history_entry_clip(entry, &history->clipped);
    entry->summary.history.outcome = "active";

    struct archive_slot *slot =
        archive_find(&history->archive, history_entry_hash(entry, true) | KEY_IS_HASH);
    entry->summary.history.outcome = outcome;
    if (!slot || !history_read(history, slot, &sum, history->read) ||
        !(sum.head.flags & ENTRY_ACTIVE))
        return;
    if (--sum.summary.history.count)
        history_put(history, slot, &sum);
    else
        archive_remove(&history->archive, slot);
}

static bool text_is_empty(const char *text)
{
    return !text || !*text;
}

static void history_inherit(struct history *history, const struct archive_slot *slot,
                            struct history_entry *entry)
{
    const struct entry_head *head = archive_head(&history->archive, slot);
    struct pmuc_lease_info *lease = &entry->leases->lease;
    const bool lacks_target =
        lease->scope != PMUC_SYSTEM && !lease->target && text_is_empty(lease->cgroup);
    const bool lacks_labels = (head->flags & ENTRY_LABELLED) && text_is_empty(lease->owner_labels);
    struct history_entry grant;

    entry->head.start = head->start;
    if ((!lacks_target && !lacks_labels) || !history_read(history, slot, &grant, history->active) ||
        !grant.summary.history.n_leases)
        return;
    if (lacks_labels)
        lease->owner_labels = grant.leases->lease.owner_labels;
    if (lacks_target) {
        lease->target = grant.leases->lease.target;
        lease->cgroup = grant.leases->lease.cgroup;
        lease->cpus = grant.leases->lease.cpus;
    }
}

void history_remove_grant(struct history *history, struct history_entry *entry)
{
    struct archive_slot *slot = archive_find(&history->archive, entry->leases->lease.id);

    if (slot) {
        history_inherit(history, slot, entry);
        archive_remove(&history->archive, slot);
    } else {
        history_leave_sum(history, entry);
    }
}

void history_end_lost_leases(struct history *history, struct table *leases, uint64_t now)
{
    list_each_safe(slot, &history->archive.active, struct archive_slot, link) {
        const uint64_t key = archive_head(&history->archive, slot)->key;
        struct history_entry entry;

        if (key & KEY_IS_HASH ? leases->n_entries > 0 : table_find(leases, key) != NULL)
            continue;

        const bool is_whole = history_read(history, slot, &entry, history->active);
        archive_remove(&history->archive, slot);
        if (!is_whole)
            continue;
        entry.head.flags &= (uint8_t)~ENTRY_ACTIVE;
        entry.head.cgroup_id = 0;
        entry.head.end = MAX(now, entry.head.start);
        entry.summary.history.outcome = "interrupted";
        entry.summary.history.reason = "the broker died with this lease, some time before this end";
        history_add(history, &entry, ENTRY_OF_LEASE);
    }
}

static void history_label_latest(struct history *history, const struct list *slots, uint64_t id,
                                 const char *labels)
{
    struct archive *archive = &history->archive;
    size_t left = RELABELLED_MAX;

    for (struct list *link = slots->previous; link != slots && left--; link = link->previous) {
        struct archive_slot *slot = CONTAINER_OF(link, struct archive_slot, link);
        const struct entry_head *head = archive_head(archive, slot);
        struct history_entry entry;

        /* An entry from before the broker's start may be from another boot, with other ids. */
        if (head->serial <= archive->image->loaded_version)
            return;
        if (head->cgroup_id != id || !history_read(history, slot, &entry, history->read) ||
            !entry.summary.history.n_leases ||
            strcmp(entry.leases->lease.cgroup_labels, labels) == 0)
            continue;
        entry.leases->lease.cgroup_labels = labels;
        history_put(history, slot, &entry);
    }
}

void history_label_cgroup(struct history *history, uint64_t id, const char *labels)
{
    history_label_latest(history, &history->archive.active, id, labels);
    history_label_latest(history, &history->archive.past, id, labels);
}
