/* SPDX-License-Identifier: MIT */
/* The input is a sequence of records. A record that unpacks must survive a pack and an unpack. */
#include "proto/stream.h"

#include "daemon/base/cleanup.h"
#include "tests/fuzz/fuzz.h"

static void record_round_trip(const struct pmuc_record *a)
{
    static _Alignas(8) uint8_t bytes[STREAM_RECORD_MAX];
    const size_t size = stream_pack(a, bytes);
    struct pmuc_record b;

    /* Packing pads a short header to its full size, which can make the record too large. */
    if (size == 0)
        return;
    REQUIRE(size % 8 == 0 && stream_size(bytes) == size);
    REQUIRE(stream_unpack(bytes, size - 1, &b) == -EBADMSG);
    REQUIRE(stream_unpack(bytes, size, &b) == (int)size);
    REQUIRE(a->type == b.type && a->flags == b.flags && a->time == b.time && a->pid == b.pid &&
            a->tid == b.tid && a->cpu == b.cpu && a->event == b.event);
    REQUIRE(a->ip == b.ip && a->period == b.period && a->address == b.address &&
            a->length == b.length && a->offset == b.offset && a->inode == b.inode &&
            a->device == b.device && a->parent_pid == b.parent_pid &&
            a->parent_tid == b.parent_tid && a->lost == b.lost);
    REQUIRE(a->n_callchain == b.n_callchain && a->n_branches == b.n_branches &&
            a->data_size == b.data_size && strcmp(a->name, b.name) == 0);
    REQUIRE(memcmp(a->callchain, b.callchain, b.n_callchain * sizeof *b.callchain) == 0);
    REQUIRE(memcmp(a->branches, b.branches, b.n_branches * sizeof *b.branches) == 0);
    REQUIRE(memcmp(a->data, b.data, b.data_size) == 0);
    REQUIRE(a->cgroup_id == b.cgroup_id && a->weight == b.weight &&
            a->data_source == b.data_source && a->counter_id == b.counter_id &&
            a->other_pid == b.other_pid && a->other_tid == b.other_tid &&
            a->inode_generation == b.inode_generation && a->user_regs_abi == b.user_regs_abi);
    REQUIRE(a->n_counts == b.n_counts && a->n_user_regs == b.n_user_regs &&
            a->user_stack_size == b.user_stack_size);
    REQUIRE(memcmp(a->counts, b.counts, b.n_counts * sizeof *b.counts) == 0);
    REQUIRE(memcmp(a->user_regs, b.user_regs, b.n_user_regs * sizeof *b.user_regs) == 0);
    REQUIRE(memcmp(a->user_stack, b.user_stack, b.user_stack_size) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;

    /* Copy the input to an aligned buffer of its exact size, so that ASan sees any overrun. */
    AUTO(free_memory) uint8_t *bytes = malloc(size);
    struct pmuc_record record;
    int result;

    REQUIRE(bytes);
    memcpy(bytes, data, size);
    for (size_t at = 0; (result = stream_unpack(bytes + at, size - at, &record)) > 0;
         at += (size_t)result) {
        REQUIRE(result % 8 == 0 &&
                record.user_stack + record.user_stack_size <= bytes + at + result);
        record_round_trip(&record);
    }
    REQUIRE(result == -EBADMSG);
    return 0;
}
