/* SPDX-License-Identifier: MIT */
/* Sampling that only Intel's driver offers: precise levels, and top-down events in samples. */
#include "tests/support/x86.h"

/* Returns the lease's first sample. */
static struct pmuc_record sample_await(struct pmuc_lease *lease)
{
    struct pmuc_record record = {.type = PMUC_RECORD_LOST};

    while (pmuc_next_record(lease, &record) != 1 || record.type != PMUC_RECORD_SAMPLE)
        loop_run(1000000);
    return record;
}

SYSTEM_TEST(x86_samples, the_greatest_precision_is_told_and_comes_with_a_stack)
{
    struct pmuc_snapshot *snapshot;
    struct pmuc_encoding encoding;

    need_x86(X86_PEBS);
    broker_start();

    struct pmuc_lease *lease =
        client_reserve(client_connect(), .events = "instructions:uP", .sample_period = 500000,
                       .sample_fields = PMUC_SAMPLE_USER_STACK, .stack_size = 256);
    assert_ok(pmuc_get_sampling(lease, &snapshot));
    cr_assert_eq(pmuc_snapshot_encoding(snapshot, 0, &encoding), 1);
    pmuc_snapshot_free(snapshot);
    cr_assert_geq(encoding.precise, 2);

    const struct pmuc_record sample = sample_await(lease);
    cr_assert((sample.flags & PMUC_EXACT_IP) && sample.user_stack_size == 256);
}

SYSTEM_TEST(x86_samples, the_event_after_slots_samples_a_top_down_group)
{
    need_x86(X86_TOPDOWN);
    if (machine_is_hybrid())
        harness_skip("only one core type has top-down events");
    broker_start();

    const struct pmuc_record sample = sample_await(
        client_reserve(client_connect(), .events = "{slots,instructions,topdown-retiring}:uS",
                       .sample_period = 500000, .flags = PMUC_NO_INHERIT));
    cr_assert(sample.event == 1 && sample.n_counts == 3);
    cr_assert(sample.counts[0].value > sample.counts[1].value && sample.counts[1].value >= 500000);
}
