/* SPDX-License-Identifier: MIT */
/* Tests the packing of records, and the queue that holds them. */
#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

#include "daemon/stream/queue.h"
#include "proto/stream.h"

static _Alignas(8) uint8_t bytes[STREAM_RECORD_MAX];

static struct pmuc_record round_trip(struct pmuc_record record)
{
    const size_t size = stream_pack(&record, bytes);

    cr_assert(size && size % 8 == 0 && stream_size(bytes) == size);
    for (size_t length = 0; length < size && length < 256; length++)
        cr_assert_eq(stream_unpack(bytes, length, &record), -EBADMSG);
    cr_assert_eq(stream_unpack(bytes, size, &record), (int)size);
    return record;
}

#define ROUND_TRIP(...) round_trip((struct pmuc_record){__VA_ARGS__})

Test(stream, each_type_keeps_its_fields)
{
    const uint64_t chain[] = {5, 6, 7};
    const struct pmuc_branch branch = {8, 9, 10};
    struct pmuc_record got =
        ROUND_TRIP(.ip = 1, .period = 2, .address = 3, .pid = -1, .tid = 4, .cpu = 11, .event = 12,
                   .time = 13, .flags = PMUC_EXACT_IP, .callchain = chain, .n_callchain = 3,
                   .branches = &branch, .n_branches = 1);

    cr_assert(got.ip == 1 && got.period == 2 && got.address == 3 && got.pid == -1 && got.tid == 4);
    cr_assert(got.cpu == 11 && got.event == 12 && got.time == 13 && got.flags == PMUC_EXACT_IP);
    cr_assert(got.n_callchain == 3 && got.callchain[2] == 7 && got.branches->flags == 10);
    got = ROUND_TRIP(.type = PMUC_RECORD_MAPPING, .address = 1, .length = 2, .offset = 3,
                     .inode = 4, .device = 5, .name = "12345678");
    cr_assert(got.address == 1 && got.length == 2 && got.offset == 3 && got.inode == 4);
    cr_assert(got.device == 5 && strcmp(got.name, "12345678") == 0);
    got = ROUND_TRIP(.type = PMUC_RECORD_FORK, .parent_pid = 1, .parent_tid = 2, .ip = 3);
    cr_assert(got.parent_pid == 1 && got.parent_tid == 2 && !got.ip && !*got.name);
}

Test(stream, a_sample_grows_only_by_what_it_has)
{
    const struct pmuc_sample_count count = {1, 2};
    const uint64_t regs[] = {3, 4};
    const struct pmuc_record got =
        ROUND_TRIP(.data = (const uint8_t *)"raw", .data_size = 4, .counts = &count, .n_counts = 1,
                   .user_regs = regs, .n_user_regs = 2, .user_regs_abi = 5,
                   .user_stack = (const uint8_t *)"stack", .user_stack_size = 6, .cgroup_id = 7,
                   .weight = 8, .data_source = 9, .counter_id = 10);

    cr_assert(got.n_counts == 1 && got.counts->value == 2 && got.n_user_regs == 2 &&
              got.user_regs[1] == 4);
    cr_assert(got.user_stack_size == 6 && memcmp(got.user_stack, "stack", 6) == 0 &&
              memcmp(got.data, "raw", 4) == 0);
    cr_assert(got.user_regs_abi == 5 && got.cgroup_id == 7 && got.weight == 8 &&
              got.data_source == 9 && got.counter_id == 10);
    cr_assert_eq(stream_pack(&(struct pmuc_record){.ip = 1}, bytes), 72);
}

Test(stream, what_is_too_large_or_malformed_is_refused)
{
    static const uint8_t data[STREAM_RECORD_MAX];
    struct pmuc_record record = {.type = PMUC_RECORD_TRACE, .data = data, .data_size = sizeof data};

    cr_assert_eq(stream_pack(&record, bytes), 0);
    record.data_size = STREAM_DATA_MAX;
    cr_assert_eq(round_trip(record).data_size, STREAM_DATA_MAX);

    record = (struct pmuc_record){.type = PMUC_RECORD_COMMAND, .name = "1234567"};
    const size_t size = stream_pack(&record, bytes);
    bytes[size - 1] = '8';
    cr_assert_eq(stream_unpack(bytes, size, &record), -EBADMSG);
}

Test(record_queue, every_record_arrives_in_order_or_is_reported_lost_in_its_place)
{
    static const uint64_t chain[64];
    struct queue queue;
    uint64_t sent = 0, expected = 0, losses = 0, wraps = 0;

    cr_assert_eq(queue_init(&queue, 65536 + 4), 0); /* so that a record's size field can wrap */
    for (unsigned round = 0; round < 300 || queue.length || queue.loss.lost; round++) {
        for (unsigned n = round < 300 ? round * 7 % 130 : 0; n > 0; n--) {
            const struct pmuc_record sample = {
                .ip = sent, .callchain = chain, .n_callchain = (uint32_t)(sent * 13 % 64)};

            sent++;
            if (!queue_put(&queue, &sample))
                queue_lose(&queue, &sample, 1);
        }
        wraps += queue.start + queue.length > queue.capacity;

        const size_t size = queue_take(&queue, bytes, 16384);
        for (size_t at = 0; at < size;) {
            struct pmuc_record record;
            const int length = stream_unpack(bytes + at, size - at, &record);

            cr_assert(length > 0 && (record.lost || record.ip == expected));
            expected += record.lost ? record.lost : 1;
            losses += record.lost > 0;
            at += (size_t)length;
        }
    }
    cr_assert(expected == sent && losses && wraps);
    queue_clear(&queue);
}

Test(record_queue, samples_leave_room_for_a_mapping)
{
    struct queue queue;

    cr_assert_eq(queue_init(&queue, 65536), 0);
    while (queue_put(&queue, &(struct pmuc_record){0}))
        continue;
    cr_assert(queue_put(&queue, &(struct pmuc_record){.type = PMUC_RECORD_MAPPING, .name = "/x"}));
    queue_clear(&queue);
}
