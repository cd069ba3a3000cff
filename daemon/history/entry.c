/* SPDX-License-Identifier: MIT */
#include "daemon/history/entry.h"

#include <string.h>
#include <sys/param.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/text.h"
#include "proto/schema.h"
#include "proto/wire.h"

void history_entry_init(struct history_entry *entry, const char *outcome, const char *reason,
                        uint64_t time)
{
    entry->head = (struct entry_head){.start = time, .end = time, .visible = 1};
    entry->summary = (struct record){
        .kind = RECORD_HISTORY,
        .history = {.outcome = outcome, .reason = reason, .owner_cgroup = "", .count = 1}};
    entry->counts = (struct bytes){0};
}

void history_entry_set_owner(struct history_entry *entry, const struct identity *owner)
{
    entry->head.account = identity_account(owner);
    entry->head.uid = owner->uid;
    entry->head.rights = owner->rights;
    entry->head.user_ns = owner->user_ns;
    if (owner->is_root)
        entry->head.flags |= ENTRY_OF_ROOT;
    if (!owner->shares_pids)
        entry->head.flags |= ENTRY_OTHER_PIDS;
    entry->summary.history.owner_cgroup = identity_cgroup(owner);
}

struct pmuc_lease_info *history_entry_add_lease(struct history_entry *entry)
{
    struct record *record = &entry->leases[entry->summary.history.n_leases++];

    record->kind = RECORD_LEASE;
    record->lease = (struct pmuc_lease_info){0};
    return &record->lease;
}

static bool text_clip(const char **text, char room[ENTRY_TEXT_MAX])
{
    if (!*text || strnlen(*text, ENTRY_TEXT_MAX) < ENTRY_TEXT_MAX)
        return false;
    snprintf(room, ENTRY_TEXT_MAX, "%.*s...", ENTRY_TEXT_MAX - 4, *text);
    *text = room;
    return true;
}

void history_entry_clip(struct history_entry *entry, struct clipped_texts *room)
{
    size_t n = 0;

    if (text_clip(&entry->summary.history.owner_cgroup, room->texts[n++]))
        entry->head.flags |= ENTRY_CLIPPED;
    for (size_t l = 0; l < entry->summary.history.n_leases; l++) {
        struct pmuc_lease_info *lease = &entry->leases[l].lease;

        text_clip(&lease->events, room->texts[n++]);
        text_clip(&lease->cpus, room->texts[n++]);
        text_clip(&lease->cgroup, room->texts[n++]);
        text_clip(&lease->cgroup_pattern, room->texts[n++]);
    }
}

struct bytes history_entry_encode(const struct history_entry *entry, uint8_t buffer[ENTRY_BODY_MAX])
{
    struct wire_writer writer = {buffer, ENTRY_BODY_MAX - entry->counts.size, 0};
    int error = wire_put(&writer, &entry->summary);

    for (size_t l = 0; !error && l < entry->summary.history.n_leases; l++)
        error = wire_put(&writer, &entry->leases[l]);
    if (!error && entry->counts.size)
        memcpy(buffer + writer.length, entry->counts.start, entry->counts.size);
    return (struct bytes){buffer, error ? 0 : writer.length + entry->counts.size};
}

bool history_entry_decode(struct history_entry *entry, const struct entry_head *head,
                          struct bytes body)
{
    struct wire_reader reader = {body.start, body.start + body.size};
    const struct pmuc_history_entry *summary = &entry->summary.history;
    struct record count;

    entry->head = *head;
    if (wire_next(&reader, &entry->summary) != 1 || entry->summary.kind != RECORD_HISTORY ||
        summary->n_leases > COUNT_OF(entry->leases) ||
        !summary->n_leases != !!(head->flags & ENTRY_NOTE))
        return false;
    for (size_t l = 0; l < summary->n_leases; l++)
        if (wire_next(&reader, &entry->leases[l]) != 1 || entry->leases[l].kind != RECORD_LEASE)
            return false;
    entry->counts = (struct bytes){reader.next, (size_t)(reader.end - reader.next)};
    for (size_t c = 0; c < summary->n_counts; c++)
        if (wire_next(&reader, &count) != 1 || count.kind != RECORD_COUNT)
            return false;
    return reader.next == reader.end;
}

bool history_entry_is_visible(const struct history_entry *entry, const struct identity *viewer)
{
    const struct entry_head *head = &entry->head;
    /* No cgroup's path has a newline, so a clipped path matches no container's. */
    struct membership membership = {
        .cgroup =
            (char *)(head->flags & ENTRY_CLIPPED ? "\n" : entry->summary.history.owner_cgroup)};
    const struct identity owner = {.uid = head->uid,
                                   .user_ns = head->user_ns,
                                   .shares_pids = !(head->flags & ENTRY_OTHER_PIDS),
                                   .is_root = head->flags & ENTRY_OF_ROOT,
                                   .membership = &membership};

    return (head->flags & ENTRY_NOTE) || identity_may_see(viewer, &owner);
}

static uint64_t hash_number(uint64_t hash, uint64_t number)
{
    hash = (hash ^ number) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

static uint64_t hash_text(uint64_t hash, const char *text)
{
    for (size_t left = text ? strlen(text) : 0, part; left; left -= part, text += part) {
        uint64_t word = 0;

        part = MIN(left, sizeof word);
        memcpy(&word, text, part);
        hash = hash_number(hash, word);
    }
    return hash_number(hash, 0);
}

/* Packs the fields that a sum cannot leave out, because 0 is a value of theirs. */
static uint64_t lease_info_kind(const struct pmuc_lease_info *lease)
{
    return (uint64_t)lease->uid << 32 | lease->mode << 16 | lease->scope << 8 | lease->lifetime;
}

static bool entry_is_contained(const struct history_entry *entry)
{
    return entry->head.user_ns || (entry->head.flags & ENTRY_OTHER_PIDS);
}

uint64_t history_entry_hash(const struct history_entry *entry, bool is_wide)
{
    const struct pmuc_history_entry *summary = &entry->summary.history;
    uint64_t hash = hash_text(hash_number(entry->head.account, 0), summary->outcome);

    if (entry_is_contained(entry))
        hash = hash_text(hash_number(hash, entry->head.user_ns), summary->owner_cgroup);
    for (size_t l = 0; l < MIN(summary->n_leases, 2U); l++)
        hash = hash_number(hash, lease_info_kind(&entry->leases[l].lease));
    for (size_t l = 0; !is_wide && l < summary->n_leases; l++) {
        const struct pmuc_lease_info *lease = &entry->leases[l].lease;

        hash = hash_text(hash_number(hash, (uint64_t)lease->pid), lease->label);
        hash = hash_text(hash_text(hash_text(hash, lease->events), lease->cpus), lease->cgroup);
    }
    return hash;
}

bool history_entries_can_merge(const struct history_entry *a, const struct history_entry *b)
{
    const struct pmuc_history_entry *left = &a->summary.history, *right = &b->summary.history;

    if (a->head.account != b->head.account || a->head.user_ns != b->head.user_ns ||
        ((a->head.flags ^ b->head.flags) & (ENTRY_ACTIVE | ENTRY_OF_ROOT | ENTRY_OTHER_PIDS)) ||
        (entry_is_contained(a) && (((a->head.flags ^ b->head.flags) & ENTRY_CLIPPED) ||
                                   strcmp(left->owner_cgroup, right->owner_cgroup) != 0)) ||
        strcmp(left->outcome, right->outcome) != 0 || left->n_counts || right->n_counts ||
        MIN(left->n_leases, 2U) != MIN(right->n_leases, 2U))
        return false;
    for (size_t l = 0; l < MIN(left->n_leases, 2U); l++)
        if (lease_info_kind(&a->leases[l].lease) != lease_info_kind(&b->leases[l].lease))
            return false;
    return true;
}

static void text_merge(const char **sum, const char *part)
{
    if (*sum && **sum && strcmp(*sum, or_empty(part)) != 0)
        *sum = "";
}

static void lease_record_merge(struct record *sum, const struct record *part)
{
    static const uint8_t zeros[sizeof(uint64_t)];
    const struct schema *schema = schema_find(RECORD_LEASE);

    for (const struct field *field = schema->fields; field < schema->fields + schema->count;
         field++) {
        const struct bytes ours = field_get(field, sum);
        const struct bytes theirs = ours.size ? field_get(field, part) : ours;

        if (ours.size == theirs.size && memcmp(ours.start, theirs.start, ours.size) == 0)
            continue;
        if (field->type == FIELD_STRING)
            field_set_string(field, sum, "");
        else
            field_set(field, sum, (struct bytes){zeros, ours.size});
    }
}

void history_entry_merge(struct history_entry *sum, const struct history_entry *part)
{
    struct pmuc_history_entry *summary = &sum->summary.history;
    const struct pmuc_history_entry *added = &part->summary.history;
    uint32_t n = 0;

    sum->head.start = MIN(sum->head.start, part->head.start);
    sum->head.end = MAX(sum->head.end, part->head.end);
    sum->head.rights |= part->head.rights;
    sum->head.visible &= part->head.visible;
    if (sum->head.cgroup_id != part->head.cgroup_id)
        sum->head.cgroup_id = 0;
    summary->count += added->count;
    text_merge(&summary->reason, added->reason);
    text_merge(&summary->owner_cgroup, added->owner_cgroup);
    for (; n < MIN(summary->n_leases, added->n_leases) &&
           lease_info_kind(&sum->leases[n].lease) == lease_info_kind(&part->leases[n].lease);
         n++)
        lease_record_merge(&sum->leases[n], &part->leases[n]);
    summary->n_leases = n;
}
