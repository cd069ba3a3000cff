/* SPDX-License-Identifier: MIT */
/* The kernel keeps an event that was in a BPF map for a while after it is closed. */
#include "daemon/counter/bpf_slots.h"

#include "daemon/counter/perf_group.h"
#include "tests/unit/rig.h"

TestSuite(bpf_slots, .fini = rig_stop);

static int lingering = -1;

static void close_later(struct pmu *pmu, int handle, uint32_t type)
{
    (void)pmu, (void)type;
    lingering = handle;
}

static int ignore_attach(struct bpf_counter *bpf_counter, unsigned slot, int cpu, int handle)
{
    (void)bpf_counter, (void)slot, (void)cpu, (void)handle;
    return 0;
}

static void ignore_detach(struct bpf_counter *bpf_counter, unsigned slot, int cpu)
{
    (void)bpf_counter, (void)slot, (void)cpu;
}

static void ignore_flush(struct bpf_counter *bpf_counter, int cpu, uint32_t on, uint32_t off)
{
    (void)bpf_counter, (void)cpu, (void)on, (void)off;
}

Test(bpf_slots, attached_event_frees_its_counter_though_the_kernel_keeps_it)
{
    rig_start("amd-zen");

    const struct bpf_counter_ops bpf_counter_ops = {
        .attach = ignore_attach, .detach = ignore_detach, .flush = ignore_flush};
    struct bpf_counter bpf_counter = {.ops = &bpf_counter_ops};
    struct bpf_slots *bpf_slots = calloc(1, sizeof *bpf_slots + 1);
    const struct encoding event = {.type = PERF_TYPE_RAW, .config = 0xc5};
    const struct perf_group_spec spec = {
        .backend = &rig.backend, .descriptors = &rig.broker->quotas.descriptors, .pinned = true};
    struct group_counter *counter = group_counter_new(&event, 1);

    cr_assert(bpf_slots && counter);
    bpf_slots->bpf_counter = &bpf_counter;
    bpf_slots->n_slots = bpf_slots->mask = 1;
    counter->wanted = true;
    cr_assert_eq(perf_group_form(&spec, &counter, 1), 0);
    cr_assert_eq(perf_group_open(counter->perf_group, NULL, 0), 0);
    group_counter_watch(counter, bpf_slots);
    cr_assert_eq(sim_usage(rig.sim, "cpu", 0).running, 1);

    const struct pmu_ops *prompt = rig.pmu->ops;
    struct pmu_ops slow = *prompt;

    slow.close = close_later;
    rig.pmu->ops = &slow;
    group_counter_free(counter);
    rig.pmu->ops = prompt;
    cr_expect_eq(sim_usage(rig.sim, "cpu", 0).running, 0);
    prompt->close(rig.pmu, lingering, event.type);
    free(bpf_slots);
}
