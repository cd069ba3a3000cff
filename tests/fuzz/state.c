/* SPDX-License-Identifier: MIT */
/*
 * The input is a journal of the saved state. It must be refused with a message, or else give a
 * broker that works. A real broker's journal is only loaded, because its events have no stand-ins
 * that count.
 */
#include "daemon/base/time.h"
#include "daemon/broker/broker.h"
#include "daemon/broker/read.h"
#include "daemon/broker/status.h"
#include "daemon/lease/control.h"
#include "daemon/lease/removed_cgroups.h"
#include "proto/stream.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/dice.h"
#include "tests/unit/recorded-state.h"

enum {
    GROWTH_MAX = 16, /* bytes, of a record in one mutation */
};

static void ignore_record(UNUSED struct record_sink *sink, UNUSED const struct record *record)
{
}

static void lease_use(struct broker *broker, struct lease *lease)
{
    static uint8_t records[2 * STREAM_RECORD_MAX];

    broker_read(broker, lease);
    lease_note_read(lease, lease->client);
    if (lease->queue.bytes)
        queue_take(&lease->queue, records, sizeof records);
    broker_set_counting(broker, lease, !lease->counting);
    lease_reset(lease);
}

static void recorded_use(struct recorded *recorded)
{
    struct broker *broker = recorded->broker;
    struct saver *saver = &recorded->store.saver;

    recorded_resume(recorded);
    sim_run(recorded->sim, 2, 0);
    sim_advance(recorded->sim, 5 * MILLISECOND);
    broker_advance(broker, true);
    list_each(lease, &broker->leases, struct lease, link)
        if (lease->state >= LEASE_ACTIVE)
            lease_use(broker, lease);
    broker_settle(broker);
    broker_report(broker, &(struct identity){.rights = RIGHTS_ALL},
                  &(struct record_sink){ignore_record}, &(struct errmsg){0});
    saver->ops->commit(saver, 0);
    store_clear(&recorded->store);
    recorded->backend.saver = NULL;
    broker_free(broker);

    const struct sim_stats left = sim_stats(recorded->sim);
    REQUIRE(left.handles == 0 && left.targets == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct recorded recorded;
    struct errmsg errmsg = {""};

    if (recorded_load(&recorded, data, size, &errmsg) < 0)
        REQUIRE(*errmsg.text);
    else if (!recorded.server)
        recorded_use(&recorded);
    recorded_discard(&recorded);
    return 0;
}

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);

/* Copies a record with one varint changed, so that the facts after it keep their places. */
static size_t record_change_number(const struct journal_entry *record, uint8_t *copy,
                                   struct dice *dice)
{
    size_t start = dice_roll(dice, record->size);

    while (start && record->content[start - 1] >= 0x80)
        start--;

    struct facts in = {.in = record->content + start, .left = record->size - start};
    struct facts out = {.out = mempcpy(copy, record->content, start), .left = GROWTH_MAX};
    const uint64_t old = facts_value(&in, 0), bit = UINT64_C(1) << dice_roll(dice, 64);
    const uint64_t choices[] = {0,   !old,    old + 1,   old - 1,    dice_roll(dice, 300),
                                bit, bit - 1, old ^ bit, UINT32_MAX, UINT64_MAX};

    facts_value(&out, choices[dice_roll(dice, COUNT_OF(choices))]);
    return (size_t)((uint8_t *)mempcpy(out.out, in.in, in.left) - copy);
}

/*
 * Most mutations would only break the journal's framing. So most are made within one record, and
 * appended as that record's next version.
 */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    AUTO(journal_index_clear) struct journal_index index = {0};
    struct journal journal = {.bytes = data, .capacity = most, .length = size};
    struct dice dice = {seed};
    size_t room;
    uint8_t *next = journal_room(&journal, &room);

    if (dice_one_in(&dice, 16) || journal_index_read(&index, data, size, &(struct errmsg){0}) < 0 ||
        !index.n)
        return LLVMFuzzerMutate(data, size, most);

    const struct journal_entry *record = &index.entries[dice_roll(&dice, (unsigned)index.n)];
    if (!record->size || room <= record->size + GROWTH_MAX)
        return LLVMFuzzerMutate(data, size, most);
    memcpy(next, record->content, record->size);
    journal_append(&journal, record->key,
                   dice_one_in(&dice, 8)
                       ? LLVMFuzzerMutate(next, record->size, record->size + GROWTH_MAX)
                       : record_change_number(record, next, &dice));
    return journal.length;
}
