/* SPDX-License-Identifier: MIT */
/*
 * The input is a history file, whose checksums are first made right unless its length is odd. It
 * must load, answer queries, take new entries, and load again to the same entries once it has
 * been written.
 */
#include <sys/mman.h>

#include "daemon/base/cleanup.h"
#include "daemon/history/query.h"
#include "proto/wire.h"
#include "tests/fuzz/fuzz.h"

#define NOW (UINT64_C(1800000000) * SECOND)

struct tally {
    struct history_page page;
    size_t n_entries;
    uint64_t digest;
};

static void tally_add(struct history_page *page, const struct record *record)
{
    static uint8_t packet[WIRE_PACKET_MAX];
    struct tally *tally = CONTAINER_OF(page, struct tally, page);
    struct wire_writer writer;

    wire_begin(&writer, packet, sizeof packet, WIRE_REPLY, 1);
    REQUIRE(wire_put(&writer, record) == 0);
    tally->n_entries += record->kind == RECORD_HISTORY;
    tally->digest += table_key(packet, writer.length);
    if (record->kind == RECORD_LEASE && !page->viewer->rights)
        REQUIRE(!*record->lease.owner_labels);
}

static struct tally history_tally(struct history *history, unsigned rights)
{
    const struct identity viewer = {.uid = 1000, .shares_pids = true, .rights = rights};
    struct record_query query = {.label = ""};
    struct tally tally = {{&query, &viewer, tally_add}, 0, 0};

    for (uint64_t next; (next = history_fill_page(history, &tally.page, NOW)); query.cursor = next)
        REQUIRE(next > query.cursor);
    return tally;
}

static struct history *history_from(struct history_files *files)
{
    close_fd(&files->memory);
    files->memory = history_file_load(files->file);

    struct history *history = history_new(files, 0, NOW);
    REQUIRE(history);
    return history;
}

static void history_use(struct history *history)
{
    const struct identity owner = {.uid = 1000, .shares_pids = true};

    for (uint64_t id = 1; id <= LIKE_ENTRIES_MAX + 2; id++) {
        struct history_entry entry;

        history_entry_init(&entry, "released", "", NOW);
        history_entry_set_owner(&entry, &owner);
        *history_entry_add_lease(&entry) = (struct pmuc_lease_info){.id = id, .uid = owner.uid};
        history_remove_grant(history, &entry);
        history_add(history, &entry, ENTRY_OF_LEASE);
    }
    history_label_cgroup(history, 1, "name=web");
    history_end_lost_leases(history, &(struct table){0}, NOW);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct history_files files = {-1, memfd_create("history", MFD_CLOEXEC)};

    REQUIRE(write(files.file, data, size) == (ssize_t)size);
    for (size_t at = 0; size % 2 == 0 && at + sizeof(struct cell) <= size;
         at += sizeof(struct cell)) {
        struct cell cell;

        memcpy(&cell, data + at, sizeof cell);
        cell.checksum = cell_checksum(&cell);
        REQUIRE(pwrite(files.file, &cell, sizeof cell, (off_t)at) == sizeof cell);
    }

    struct history *history = history_from(&files);
    REQUIRE(history_tally(history, 0).n_entries <= history_tally(history, ~0U).n_entries);
    history_use(history);

    const struct tally before = history_tally(history, ~0U);
    history_close(history);
    REQUIRE(lseek(files.file, 0, SEEK_END) <= (off_t)(HISTORY_CELLS * sizeof(struct cell)));
    history = history_from(&files);

    const struct tally after = history_tally(history, ~0U);
    REQUIRE(after.n_entries == before.n_entries && after.digest == before.digest);
    history_free(history);
    close(files.memory);
    close(files.file);
    return 0;
}
