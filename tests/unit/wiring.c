/* SPDX-License-Identifier: MIT */
/* Events that feed the meter, which the kernel keeps for a while after they are closed. */
#include "daemon/lease/wiring.h"

#include "daemon/lease/kgroup.h"
#include "tests/unit/rig.h"

TestSuite(wiring, .fini = rig_stop);

static int lingering = -1;

static void close_later(struct pmu *pmu, int handle, uint32_t type)
{
    (void)pmu, (void)type;
    lingering = handle;
}

static int bpf_counter_plug(struct bpf_counter *bpf_counter, unsigned slot, int cpu, int handle)
{
    (void)bpf_counter, (void)slot, (void)cpu, (void)handle;
    return 0;
}

static void bpf_counter_unplug(struct bpf_counter *bpf_counter, unsigned slot, int cpu)
{
    (void)bpf_counter, (void)slot, (void)cpu;
}

static void bpf_counter_flush(struct bpf_counter *bpf_counter, int cpu, uint32_t on, uint32_t off)
{
    (void)bpf_counter, (void)cpu, (void)on, (void)off;
}

Test(wiring, plugged_event_frees_its_counter_though_the_kernel_keeps_it)
{
    rig_start("amd-zen");

    const struct bpf_counter_ops bpf_counter_ops = {
        .attach = bpf_counter_plug, .detach = bpf_counter_unplug, .flush = bpf_counter_flush};
    struct bpf_counter bpf_counter = {.ops = &bpf_counter_ops};
    struct wiring *wiring = calloc(1, sizeof *wiring + 1);
    const struct encoding event = {.type = PERF_TYPE_RAW, .config = 0xc5};
    const struct kgroup_spec spec = {
        .pmu = rig.pmu, .descriptors = &rig.broker->ledgers.descriptors, .pinned = true};
    struct member *member = member_new(&event, 1);

    cr_assert(wiring && member);
    wiring->bpf_counter = &bpf_counter;
    wiring->n_slots = wiring->mask = 1;
    member->wanted = true;
    cr_assert_eq(kgroup_form(&spec, &member, 1), 0);
    cr_assert_eq(kgroup_open(member->group, NULL, 0), 0);
    member_watch(member, wiring);
    cr_assert_eq(sim_usage(rig.sim, "cpu", 0).running, 1);

    const struct pmu_ops *prompt = rig.pmu->ops;
    struct pmu_ops slow = *prompt;

    slow.close = close_later;
    rig.pmu->ops = &slow;
    member_free(member);
    rig.pmu->ops = prompt;
    cr_expect_eq(sim_usage(rig.sim, "cpu", 0).running, 0);
    prompt->close(rig.pmu, lingering, event.type);
    free(wiring);
}
