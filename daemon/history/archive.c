/* SPDX-License-Identifier: MIT */
#include "daemon/history/archive.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

static void archive_touch(struct archive *archive, size_t cell)
{
    history_image_touch(archive->image, cell);
    archive->has_changed = true;
}

static void archive_free_cell(struct archive *archive, uint16_t number)
{
    struct cell *cell = &archive->image->cells[number];

    if (cell->kind != CELL_FREE)
        archive_touch(archive, number);
    cell->kind = CELL_FREE;
    cell->next = archive->free_cell;
    archive->free_cell = number;
    archive->n_free++;
}

static void archive_free_cells(struct archive *archive, uint16_t first)
{
    for (uint16_t number = first, next; number; number = next) {
        next = archive->image->cells[number].next;
        archive_free_cell(archive, number);
    }
}

static uint16_t archive_take_cell(struct archive *archive)
{
    struct cell *cells = archive->image->cells;
    const uint16_t number = archive->free_cell ? archive->free_cell : (uint16_t)cells->file.n_cells;

    archive_touch(archive, number);
    if (archive->free_cell)
        archive->free_cell = cells[number].next;
    else
        cells->file.n_cells++;
    archive->n_free--;
    return number;
}

/* Returns the first cell. That is marked last, so a crash leaves a whole entry or none. */
static uint16_t archive_write_cells(struct archive *archive, const struct entry_head *head,
                                    struct bytes body)
{
    const uint16_t first = archive_take_cell(archive);
    struct cell *cells = archive->image->cells, *cell = &cells[first];

    *cell = (struct cell){.head = *head, .born = archive->version};
    for (size_t at = sizeof *head;; at = 0) {
        const size_t part = MIN(body.size, CELL_PAYLOAD - at);

        memcpy(cell->payload + at, body.start, part);
        body = (struct bytes){body.start + part, body.size - part};
        if (!body.size)
            break;
        cell->next = archive_take_cell(archive);
        cell = &cells[cell->next];
        *cell = (struct cell){.born = archive->version, .kind = CELL_FURTHER};
    }
    atomic_signal_fence(memory_order_seq_cst);
    cells[first].kind = CELL_FIRST;
    return first;
}

struct bytes archive_read(const struct archive *archive, const struct archive_slot *slot,
                          uint8_t buffer[ENTRY_BODY_MAX])
{
    const struct cell *cells = archive->image->cells, *cell = &cells[slot->first];
    const size_t size = cell->head.size;

    for (size_t done = 0, at = sizeof cell->head; done < size; at = 0, cell = &cells[cell->next]) {
        const size_t part = MIN(size - done, CELL_PAYLOAD - at);

        memcpy(buffer + done, cell->payload + at, part);
        done += part;
    }
    return (struct bytes){buffer, size};
}

/* Adds the slot's cells to its account's, or takes them off. */
static void archive_charge(struct archive *archive, const struct archive_slot *slot, bool adds)
{
    const struct entry_head *head = archive_head(archive, slot);
    const size_t n = adds ? entry_cells(head->size) : -entry_cells(head->size);
    struct archive_account *account = slot->account;

    if (head->flags & ENTRY_ACTIVE) {
        account->n_active_cells += n;
        archive->n_active_cells += n;
        return;
    }
    account->n_cells += n;
    list_remove(&account->heavy_link);
    if (account->n_cells > ACCOUNT_SHARE)
        list_append(&archive->heavy, &account->heavy_link);
}

static void archive_forget_key(struct archive *archive, struct archive_slot *slot)
{
    if (slot && slot->entry.key) {
        table_remove(&archive->by_key, &slot->entry);
        slot->entry.key = 0;
    }
}

/* Gives the entry at `first` a slot. Returns false when out of memory. */
static bool archive_index(struct archive *archive, uint16_t first)
{
    const struct entry_head *head = &archive->image->cells[first].head;
    struct archive_account *account = archive_find_account(archive, head->account);
    struct archive_slot *slot = malloc(sizeof *slot);

    if (slot && !account && (account = calloc(1, sizeof *account))) {
        list_init(&account->slots);
        list_init(&account->heavy_link);
        table_add(&archive->accounts, &account->entry, head->account);
    }
    if (!slot || !account) {
        free(slot);
        return false;
    }
    *slot = (struct archive_slot){.account = account, .first = first};
    list_append(head->flags & ENTRY_ACTIVE ? &archive->active : &archive->past, &slot->link);
    list_init(&slot->account_link);
    if (!(head->flags & ENTRY_ACTIVE))
        list_append(&account->slots, &slot->account_link);
    if (head->key) {
        archive_forget_key(archive, archive_find(archive, head->key));
        table_add(&archive->by_key, &slot->entry, head->key);
    }
    archive_charge(archive, slot, true);
    return true;
}

/* Frees the slot, and returns the first cell of its entry. */
static uint16_t archive_unindex(struct archive *archive, struct archive_slot *slot)
{
    struct archive_account *account = slot->account;
    const uint16_t first = slot->first;

    archive_charge(archive, slot, false);
    archive_forget_key(archive, slot);
    list_remove(&slot->link);
    list_remove(&slot->account_link);
    free(slot);
    if (!account->n_cells && !account->n_active_cells) {
        table_remove(&archive->accounts, &account->entry);
        free(account);
    }
    return first;
}

static void archive_retire(struct archive *archive, uint16_t first)
{
    struct cell *cell = &archive->image->cells[first];

    if (cell->born > archive->committed) {
        archive_free_cells(archive, first);
        return;
    }
    archive_touch(archive, first);
    cell->head.died = archive->version;
    archive->dying[archive->n_dying++] = first;
}

void archive_remove(struct archive *archive, struct archive_slot *slot)
{
    archive->version++;
    archive_retire(archive, archive_unindex(archive, slot));
}

void archive_commit(struct archive *archive)
{
    archive->committed = archive->version;
    while (archive->n_dying)
        archive_free_cells(archive, archive->dying[--archive->n_dying]);
}

void archive_count_drop(struct archive *archive, uint64_t time)
{
    struct file_head *file = &archive->image->cells->file;

    archive_touch(archive, 0);
    file->n_dropped++;
    file->dropped_until = MAX(file->dropped_until, time);
}

/* Picks the oldest entry of the largest account, if any is over its share, and else of all. */
static struct archive_slot *archive_pick_victim(const struct archive *archive,
                                                const struct archive_slot *kept)
{
    const struct archive_account *largest = NULL;

    list_each(account, &archive->heavy, const struct archive_account, heavy_link)
        if (!largest || account->n_cells > largest->n_cells)
            largest = account;
    if (largest)
        list_each(slot, &largest->slots, struct archive_slot, account_link)
            if (slot != kept)
                return slot;
    list_each(slot, &archive->past, struct archive_slot, link)
        if (slot != kept)
            return slot;
    return NULL;
}

static bool archive_make_room(struct archive *archive, size_t n, const struct archive_slot *kept)
{
    for (struct archive_slot *victim;
         archive->n_free < n && (victim = archive_pick_victim(archive, kept));) {
        archive_count_drop(archive, archive_head(archive, victim)->end);
        archive_free_cells(archive, archive_unindex(archive, victim));
    }
    return archive->n_free >= n;
}

void archive_put(struct archive *archive, struct archive_slot *slot, const struct entry_head *head,
                 struct bytes body)
{
    struct entry_head own = *head;

    if (!archive_make_room(archive, entry_cells(body.size), slot)) {
        archive_count_drop(archive, head->end);
        return;
    }
    archive->version++;
    own.died = 0;
    own.serial = slot ? archive_head(archive, slot)->serial : archive->version;
    own.size = (uint16_t)body.size;

    const uint16_t first = archive_write_cells(archive, &own, body);
    if (slot) {
        archive_charge(archive, slot, false);
        archive_retire(archive, slot->first);
        slot->first = first;
        archive_charge(archive, slot, true);
        list_remove(&slot->account_link);
        if (!(own.flags & ENTRY_ACTIVE))
            list_append(&slot->account->slots, &slot->account_link);
    } else if (!archive_index(archive, first)) {
        archive_free_cells(archive, first);
        archive_count_drop(archive, head->end);
    }
}

/* An entry that archive_load() has found. */
struct found_entry {
    uint64_t serial, born;
    uint16_t first;
};

/* Of an entry's copies, which a torn write can leave, the newest comes first. */
static int found_entry_compare(const void *left, const void *right)
{
    const struct found_entry *a = left, *b = right;

    return a->serial != b->serial ? ORDER_OF(a->serial, b->serial) : ORDER_OF(b->born, a->born);
}

/* Marks the entry's cells as taken, if it has them all and shares none. */
static bool cells_claim(const struct cell *cells, uint16_t first, bool *is_taken)
{
    const struct cell *cell = &cells[first];

    if (cell->head.size > ENTRY_BODY_MAX)
        return false;
    for (size_t left = entry_cells(cell->head.size) - 1; left; left--) {
        if (!cell->next || cell->next >= cells->file.n_cells || is_taken[cell->next])
            return false;
        cell = &cells[cell->next];
        if (cell->kind != CELL_FURTHER || cell->born != cells[first].born)
            return false;
    }
    /* A chain that ends has no loop. */
    if (cell->next)
        return false;
    for (uint16_t number = first; number; number = cells[number].next)
        is_taken[number] = true;
    return true;
}

/* Lists the entries that existed at the committed version, by serial. */
static size_t archive_find_entries(struct archive *archive, struct found_entry *found)
{
    struct cell *cells = archive->image->cells;
    size_t n = 0;

    for (uint32_t number = 1; number < cells->file.n_cells; number++) {
        struct cell *cell = &cells[number];

        if (cell->kind != CELL_FIRST || cell->born > archive->committed)
            continue;
        if (cell->head.died > archive->committed) {
            archive_touch(archive, number);
            cell->head.died = 0;
        }
        if (!cell->head.died && cell->head.serial && cell->head.serial <= cell->born)
            found[n++] = (struct found_entry){cell->head.serial, cell->born, (uint16_t)number};
    }
    qsort(found, n, sizeof *found, found_entry_compare);
    return n;
}

int archive_load(struct archive *archive, struct history_image *image, uint64_t committed)
{
    const size_t n_cells = image->cells->file.n_cells;
    AUTO(free_memory) struct found_entry *found = NULL;
    AUTO(free_memory) bool *is_taken = NULL;
    uint64_t last = 0;

    archive->image = image;
    archive->version = archive->committed = MAX(committed, image->loaded_version);
    archive->n_free = HISTORY_CELLS - n_cells;
    list_init(&archive->active);
    list_init(&archive->past);
    list_init(&archive->heavy);
    if (!ARRAY_NEW(found, n_cells) || !ARRAY_NEW(is_taken, n_cells))
        return -ENOMEM;
    for (size_t f = 0, n = archive_find_entries(archive, found); f < n; f++) {
        if (found[f].serial == last || !cells_claim(image->cells, found[f].first, is_taken))
            continue;
        last = found[f].serial;
        if (!archive_index(archive, found[f].first))
            return -ENOMEM;
    }
    for (size_t number = n_cells; number-- > 1;)
        if (!is_taken[number])
            archive_free_cell(archive, (uint16_t)number);
    return 0;
}

void archive_clear(struct archive *archive)
{
    list_each_safe(slot, &archive->active, struct archive_slot, link)
        archive_unindex(archive, slot);
    list_each_safe(slot, &archive->past, struct archive_slot, link)
        archive_unindex(archive, slot);
}
