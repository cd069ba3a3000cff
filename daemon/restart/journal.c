/* SPDX-License-Identifier: MIT */
#include "daemon/restart/journal.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

#define MAGIC "pmubroker state"
#define ERASED UINT32_MAX /* in place of a size */

struct preamble {
    char magic[sizeof MAGIC];
    uint32_t version;
};

struct entry_head {
    uint64_t key;
    uint32_t size;
} __attribute__((packed));

void journal_begin(struct journal *journal)
{
    const struct preamble preamble = {MAGIC, STATE_VERSION};

    memcpy(journal->bytes, &preamble, sizeof preamble);
    journal->length = sizeof preamble;
    journal->is_full = false;
}

uint8_t *journal_room(const struct journal *journal, size_t *room)
{
    const size_t start = journal->length + sizeof(struct entry_head);

    *room = start < journal->capacity ? journal->capacity - start : 0;
    return journal->bytes + (*room ? start : 0);
}

static void journal_add(struct journal *journal, struct entry_head head, size_t size)
{
    size_t room;

    journal_room(journal, &room);
    journal->is_full |= size >= room || size >= ERASED;
    if (journal->is_full)
        return;
    memcpy(journal->bytes + journal->length, &head, sizeof head);
    journal->length += sizeof head + size;
}

void journal_append(struct journal *journal, uint64_t key, size_t size)
{
    journal_add(journal, (struct entry_head){key, (uint32_t)size}, size);
}

void journal_erase(struct journal *journal, uint64_t key)
{
    journal_add(journal, (struct entry_head){key, ERASED}, 0);
}

uint32_t journal_version(const uint8_t *bytes, size_t length)
{
    struct preamble preamble;

    if (length < sizeof preamble)
        return 0;
    memcpy(&preamble, bytes, sizeof preamble);
    return memcmp(preamble.magic, MAGIC, sizeof MAGIC) == 0 ? preamble.version : 0;
}

static int compare_entries(const void *a, const void *b)
{
    const struct journal_entry *first = a, *second = b;

    return first->key == second->key ? ORDER_OF(first->content, second->content)
                                     : ORDER_OF(first->key, second->key);
}

static void index_keep_latest(struct journal_index *index)
{
    size_t kept = 0;

    if (index->n)
        qsort(index->entries, index->n, sizeof *index->entries, compare_entries);
    for (size_t e = 0; e < index->n; e++)
        if (index->entries[e].size != ERASED &&
            (e + 1 == index->n || index->entries[e + 1].key != index->entries[e].key))
            index->entries[kept++] = index->entries[e];
    index->n = kept;
}

int journal_index_read(struct journal_index *index, const uint8_t *bytes, size_t length,
                       struct errmsg *errmsg)
{
    *index = (struct journal_index){.version = journal_version(bytes, length)};
    if (!index->version)
        return errmsg_set(errmsg, -EBADMSG, "the saved state is damaged: it has no preamble");
    if (index->version > STATE_VERSION)
        return errmsg_set(errmsg, -EPROTONOSUPPORT,
                          "the saved state has version %u, and this broker reads up to %d; to go "
                          "back to an older release, stop the broker and start it",
                          index->version, STATE_VERSION);
    for (size_t at = sizeof(struct preamble); at < length;) {
        struct entry_head head = {0, 0};
        const bool has_head = length - at >= sizeof head;

        if (has_head)
            memcpy(&head, bytes + at, sizeof head);

        const size_t size = head.size == ERASED ? 0 : head.size;
        if (!has_head || size > length - at - sizeof head)
            return errmsg_set(errmsg, -EBADMSG, "the saved state is damaged at byte %zu", at);
        if (!ARRAY_GROW(index->entries, index->n))
            return errmsg_no_memory(errmsg);
        at += sizeof head;
        index->entries[index->n++] =
            (struct journal_entry){.key = head.key, .content = bytes + at, .size = head.size};
        at += size;
    }
    index_keep_latest(index);
    return 0;
}

void journal_index_clear(struct journal_index *index)
{
    free(TAKE(index->entries));
    index->n = 0;
}

/* Returns the position of the first entry whose key is at least `key`. */
static size_t index_seek(const struct journal_index *index, uint64_t key)
{
    size_t low = 0;

    for (size_t high = index->n; low < high;) {
        const size_t middle = (low + high) / 2;

        if (index->entries[middle].key < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct journal_entry *journal_index_find(const struct journal_index *index, uint64_t key)
{
    const size_t at = index_seek(index, key);

    return at < index->n && index->entries[at].key == key ? &index->entries[at] : NULL;
}

struct journal_entry *journal_index_next(const struct journal_index *index, enum saved_kind kind,
                                         const struct journal_entry *after)
{
    const size_t at =
        after ? (size_t)(after - index->entries) + 1 : index_seek(index, saved_key(kind, 0));

    return at < index->n && saved_key_kind(index->entries[at].key) == kind ? &index->entries[at]
                                                                           : NULL;
}

bool journal_index_has_mark(const struct journal_index *index, const struct journal_entry *record,
                            enum saved_kind kind, uint64_t number)
{
    const struct journal_entry *mark = journal_index_find(index, saved_key(kind, number));

    return mark && mark->content > record->content;
}
