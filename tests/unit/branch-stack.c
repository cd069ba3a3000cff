/* SPDX-License-Identifier: MIT */
/* One branch recorder on each CPU, under each vendor's driver. */
#include "daemon/base/cleanup.h"
#include "daemon/lease/sampling.h"
#include "proto/stream.h"
#include "tests/unit/rig.h"

enum {
    ANY = PMUC_BRANCH_USER | PMUC_BRANCH_ANY,
    CALLS = PMUC_BRANCH_USER | PMUC_BRANCH_ANY_CALL,
    JUMPS = PMUC_BRANCH_USER | PMUC_BRANCH_INDIRECT_JUMP,
    STACK = PMUC_BRANCH_USER | PMUC_BRANCH_CALL_STACK,
    FREQUENCY = 4000,
};

static const char *const vendors[] = {"intel-server", "amd-zen", "arm-server"};

TestSuite(branch_stack, .fini = rig_stop);

#define each_vendor()                                                                              \
    for (size_t v = 0; v < COUNT_OF(vendors) && (rig_start(vendors[v]), true); rig_stop(), v++)

#define BRANCHES(filter)                                                                           \
    .events = "instructions:u", .sample_frequency = FREQUENCY, .branch_filter = (filter)
#define ON_CPU_0 .scope = PMUC_SYSTEM, .cpus = "0"

/* What is in a run of samples. */
struct audit {
    uint32_t filter;
    unsigned samples, branches, full_stacks;
    unsigned foreign;    /* branches of another task than the sample's */
    unsigned unfiltered; /* branches that the filter should have left out */
    unsigned kernel;     /* branches with a kernel address */
    unsigned broken;     /* call stacks whose frames do not nest */
    uint64_t lost;
};

static void audit_record(struct audit *audit, const struct pmuc_record *record)
{
    audit->lost += record->lost;
    audit->samples += record->type == PMUC_RECORD_SAMPLE;
    audit->branches += record->n_branches;
    audit->full_stacks += record->n_branches == SIM_BRANCHES;
    for (const struct pmuc_branch *branch = record->branches;
         branch < record->branches + record->n_branches; branch++) {
        audit->foreign += sim_address_thread(branch->to) != record->tid;
        audit->unfiltered += !sim_address_passes(branch->to, audit->filter);
        audit->kernel += (branch->from | branch->to) >> 63;
        audit->broken += (audit->filter & PMUC_BRANCH_CALL_STACK) && branch > record->branches &&
                         sim_address_depth(branch->to) + 1 != sim_address_depth(branch[-1].to);
    }
}

static struct audit branches_audit(struct lease *lease)
{
    static _Alignas(8) uint8_t bytes[STREAM_RECORD_MAX];
    struct audit audit = {.filter = lease->request.branch_filter};
    struct pmuc_record record;

    lease_drain(lease);
    for (size_t n; (n = queue_take(&lease->queue, bytes, sizeof bytes));) {
        for (size_t at = 0; at < n;) {
            const int size = stream_unpack(bytes + at, n - at, &record);

            cr_assert_gt(size, 0);
            audit_record(&audit, &record);
            at += (size_t)size;
        }
    }
    return audit;
}

/* It has its share of a second's samples, and in them only what it asked for, of the right task. */
static struct audit assert_served(struct lease *lease, double share)
{
    const struct audit audit = branches_audit(lease);
    const char *machine = rig.pmu->machine;

    cr_assert_float_eq((double)audit.samples / FREQUENCY, share, share > 0 ? 0.03 : 0,
                       "%s: %u samples", machine, audit.samples);
    cr_assert_geq(audit.branches, audit.samples, "%s", machine);
    cr_assert_eq(audit.foreign, 0, "%s: %u branches of another task", machine, audit.foreign);
    cr_assert_eq(audit.unfiltered, 0, "%s: %u of another filter", machine, audit.unfiltered);
    cr_assert_eq(audit.broken + audit.lost, 0, "%s", machine);
    return audit;
}

/* For a second, two tasks take turns on CPU 0. */
static void alternate(pid_t a, pid_t b)
{
    for (int turn = 0; turn < 200; turn++) {
        sim_run(rig.sim, turn % 2 ? b : a, 0);
        rig_run(5 * MILLISECOND);
        rig_poll();
    }
}

static void run_two_jobs(void)
{
    alternate(rig_job(-1), rig_job(-1));
}

Test(branch_stack, equal_filters_share_the_recorder)
{
    each_vendor() {
        struct lease *pinned =
            rig_reserve(rig_user(1), BRANCHES(CALLS), ON_CPU_0, .mode = PMUC_PINNED);
        /* The levels that it leaves out are its event's. */
        struct lease *second =
            rig_reserve(rig_user(2), BRANCHES(PMUC_BRANCH_ANY_CALL), ON_CPU_0, .mode = PMUC_PINNED);
        struct lease *flexible = rig_reserve(rig_user(3), BRANCHES(CALLS), ON_CPU_0);

        run_two_jobs();
        assert_served(pinned, 1);
        assert_served(flexible, 1);
        cr_assert_eq(branches_audit(second).samples, FREQUENCY);
        cr_assert_eq(rig_read(flexible, 0).status, PMUC_EXACT);
    }
}

Test(branch_stack, different_filters_take_turns_by_user)
{
    each_vendor() {
        struct user *greedy = rig_user(1);
        struct lease *any = rig_reserve(greedy, BRANCHES(ANY), ON_CPU_0);
        struct lease *jumps = rig_reserve(greedy, BRANCHES(JUMPS), ON_CPU_0);
        struct lease *calls = rig_reserve(rig_user(2), BRANCHES(CALLS), ON_CPU_0);
        struct lease *counting = rig_reserve(rig_user(3), .events = "branches", ON_CPU_0);

        cr_assert_eq(rig_pool("branch", 0).flexible, 3);
        cr_assert_eq(rig_pool("branch", 1).flexible, 0);
        run_two_jobs();
        assert_served(any, 0.25);
        assert_served(jumps, 0.25);
        assert_served(calls, 0.5);
        cr_assert_float_eq(calls->entries[0]->set.allocation.groups->share, 0.5, 0.001);
        cr_assert_float_eq(rig_coverage(calls, 0), 0.5, 0.03);
        cr_assert_eq(rig_read(calls, 0).status, PMUC_SCALED);
        cr_assert_eq(rig_read(counting, 0).status, PMUC_EXACT);
    }
}

Test(branch_stack, a_turn_begins_with_nothing_of_the_last_one)
{
    each_vendor() {
        const pid_t a = rig_job(-1), b = rig_job(-1);
        struct lease *all = rig_reserve(rig_user(1), BRANCHES(ANY), ON_CPU_0);
        struct lease *of_a = rig_reserve(rig_user(2), BRANCHES(JUMPS), .pid = a);
        struct lease *of_b = rig_reserve(rig_user(3), BRANCHES(CALLS), .pid = b, .cpus = "0");

        alternate(a, sim_fork(rig.sim, b, 1000));
        assert_served(all, 0.5);
        assert_served(of_a, 0.25);
        assert_served(of_b, 0.25);
    }
}

Test(branch_stack, a_turn_that_cannot_be_wiped_does_not_begin)
{
    rig_start("amd-zen");
    struct lease *any = rig_reserve(rig_user(1), BRANCHES(ANY), ON_CPU_0);
    struct lease *jumps = rig_reserve(rig_user(2), BRANCHES(JUMPS), ON_CPU_0);

    rig_run(20 * MILLISECOND);
    sim_limit_handles(rig.sim, sim_stats(rig.sim).handles);
    rig_run(20 * MILLISECOND);
    branches_audit(any);
    branches_audit(jumps);
    run_two_jobs();
    assert_served(any, 0);
    assert_served(jumps, 0);
    sim_limit_handles(rig.sim, SIZE_MAX);
    run_two_jobs();
    assert_served(jumps, 0.5);
}

Test(branch_stack, minimum_shares_are_kept_or_refused)
{
    each_vendor() {
        struct user *late = rig_user(4);
        struct lease *first = rig_reserve(rig_user(1), BRANCHES(CALLS), ON_CPU_0, .min_share = 70);
        struct lease *alike = rig_reserve(rig_user(2), BRANCHES(CALLS), ON_CPU_0, .min_share = 60);
        struct lease *other = rig_reserve(rig_user(3), BRANCHES(JUMPS), ON_CPU_0, .min_share = 20);

        cr_assert_null(rig_ask(late, BRANCHES(ANY), ON_CPU_0, .min_share = 11));
        assert_mentions(late->errmsg.text, "is guaranteed 70% of it");
        cr_assert_null(rig_ask(late, BRANCHES(ANY), ON_CPU_0, .mode = PMUC_PINNED));
        run_two_jobs();
        cr_assert_geq(rig_coverage(first, 0), 0.7);
        cr_assert_geq(rig_coverage(alike, 0), 0.6);
        assert_served(other, 0.28);
    }
}

Test(branch_stack, a_second_pinned_filter_is_refused)
{
    each_vendor() {
        struct user *user = rig_user(2), *stranger = rig_user(3);
        struct lease *first =
            rig_reserve(rig_user(1), BRANCHES(CALLS), ON_CPU_0, .mode = PMUC_PINNED);

        cr_assert_null(rig_ask(user, BRANCHES(ANY), .pid = rig_job(1), .mode = PMUC_PINNED));
        cr_assert_eq(user->error, -EBUSY);
        assert_mentions(user->errmsg.text, "the branch recorder on CPU 0 ");
        assert_mentions(user->errmsg.text, "uid 1) holds it with the filter any_call,u;");
        assert_mentions(user->errmsg.text, "make the lease flexible");
        stranger->client.identity.rights &= ~(unsigned)RIGHT_ADMIN;
        cr_assert_null(rig_ask(stranger, BRANCHES(ANY), ON_CPU_0, .mode = PMUC_PINNED));
        assert_mentions(stranger->errmsg.text,
                        "another user's lease holds it with a different filter;");
        cr_assert_eq(rig_pool("branch", 0).free, 0);
        cr_assert_eq(rig_pool("branch", 1).free, 1);
        rig_reserve(user, BRANCHES(ANY), .scope = PMUC_SYSTEM, .cpus = "1", .mode = PMUC_PINNED);

        cr_assert_null(
            rig_ask(user, BRANCHES(ANY), ON_CPU_0, .mode = PMUC_PINNED, .flags = PMUC_WAIT));
        run_two_jobs();
        assert_served(first, 1);
        rig_release(first);
        run_two_jobs();
        assert_served(rig_granted(user, user->lease), 1);
    }
}

Test(branch_stack, a_preempted_filter_resumes_with_nothing_of_the_preemptor)
{
    each_vendor() {
        const pid_t job = rig_job(0), other = rig_job(-1);
        struct lease *meek = rig_reserve(rig_user(1), BRANCHES(JUMPS), ON_CPU_0,
                                         .mode = PMUC_PINNED, .flags = PMUC_PREEMPTIBLE);

        rig_run(10 * MILLISECOND);
        struct lease *urgent =
            rig_reserve(rig_user(2), BRANCHES(ANY), .pid = job, .mode = PMUC_PINNED);
        alternate(job, other);
        assert_served(urgent, 0.5);
        rig_release(urgent);
        alternate(other, other);
        assert_served(meek, 1.01);
    }
}

Test(branch_stack, filters_and_counters_are_shared_out_together)
{
    each_vendor() {
        struct lease *calls = rig_reserve(rig_user(1), BRANCHES(CALLS), ON_CPU_0);
        struct lease *jumps = rig_reserve(rig_user(2), BRANCHES(JUMPS), ON_CPU_0);
        struct lease *many = rig_reserve(rig_user(3), .events = rig_events(0, 20), ON_CPU_0);

        run_two_jobs();
        assert_served(calls, 0.5);
        assert_served(jumps, 0.5);
        cr_assert_geq(rig_coverage(many, 0), many->entries[0]->set.allocation.groups->share - 0.03);
    }
}

Test(branch_stack, a_lone_leases_two_filters_are_not_left_to_the_kernel)
{
    rig_start("amd-zen");
    struct lease *lease =
        rig_reserve(rig_user(1), .events = "cycles:u,instructions:k", ON_CPU_0,
                    .sample_frequency = FREQUENCY, .branch_filter = PMUC_BRANCH_ANY);

    run_two_jobs();
    cr_assert_float_eq(rig_coverage(lease, 0), 0.5, 0.03);
    cr_assert_float_eq(rig_coverage(lease, 1), 0.5, 0.03);
}

Test(branch_stack, a_term_asks_for_one_events_call_stack)
{
    rig_start("intel-server");
    struct user *user = rig_user(1);
    const char *events = "instructions/call-graph=lbr/u,cycles/period=1000000000000/u";
    const pid_t job = rig_job(-1);

    cr_assert_null(rig_ask(user, .events = events, ON_CPU_0, .sample_frequency = FREQUENCY));
    assert_mentions(user->errmsg.text, "needs a process or thread");

    struct lease *lease =
        rig_reserve(user, .events = events, .pid = job, .sample_frequency = FREQUENCY);
    cr_assert(lease->request.mode == PMUC_PINNED &&
              !lease->events.events[1].parts->encoding.branches);
    alternate(job, job);
    assert_served(lease, 1);
}

Test(branch_stack, one_lease_cannot_pin_two_filters)
{
    rig_start("amd-zen");
    struct user *user = rig_user(1);

    cr_assert_null(rig_ask(user, .events = "cycles:u,instructions:k", .sample_frequency = FREQUENCY,
                           .branch_filter = PMUC_BRANCH_ANY, .mode = PMUC_PINNED));
    assert_mentions(user->errmsg.text, "count at different levels");
}

Test(branch_stack, a_flexible_filter_makes_way_for_a_tasks_pin_and_is_told)
{
    each_vendor() {
        struct user *user = rig_user(1);
        const pid_t job = rig_job(-1), other = rig_job(-1);
        struct lease *all = rig_reserve(user, BRANCHES(ANY), ON_CPU_0);
        struct lease *pin =
            rig_reserve(rig_user(3), BRANCHES(CALLS), .pid = job, .mode = PMUC_PINNED);

        cr_assert_eq(user->notice, PMUC_STARVED);
        struct lease *nested = rig_reserve(rig_user(2), BRANCHES(JUMPS), .pid = job);
        alternate(job, other);
        assert_served(pin, 0.5);
        assert_served(all, 0);
        assert_served(nested, 0);
        cr_assert_eq(rig_read(pin, 0).status, PMUC_EXACT);
        rig_release(pin);
        cr_assert_eq(user->notice, PMUC_RESUMED);
        alternate(job, other);
        assert_served(all, 0.5);
        assert_served(nested, 0.25);
    }
}

Test(branch_stack, unrelated_tasks_each_pin_their_own_filter)
{
    each_vendor() {
        const pid_t a = rig_job(-1), b = rig_job(-1);
        struct lease *of_a =
            rig_reserve(rig_user(1), BRANCHES(JUMPS), .pid = a, .mode = PMUC_PINNED);
        struct lease *of_b =
            rig_reserve(rig_user(2), BRANCHES(CALLS), .pid = b, .mode = PMUC_PINNED);

        alternate(a, b);
        assert_served(of_a, 0.5);
        assert_served(of_b, 0.5);
    }
}

Test(branch_stack, a_call_stack_is_never_sliced)
{
    rig_start("intel-server");
    struct user *user = rig_user(1);
    const pid_t job = rig_job(-1);
    struct lease *rival = rig_reserve(rig_user(2), BRANCHES(ANY), ON_CPU_0);
    struct lease *stack = rig_reserve(user, BRANCHES(STACK), .pid = job);

    rig_reserve(rig_user(3), .events = rig_events(0, 20), .pid = job);
    alternate(job, rig_job(-1));
    assert_served(stack, 0.5);
    assert_served(rival, 0);
    cr_assert_null(rig_ask(user, BRANCHES(STACK), ON_CPU_0));
    cr_assert_eq(user->error, -EINVAL);
}

Test(branch_stack, a_hold_keeps_every_filter_off)
{
    each_vendor() {
        struct user *user = rig_user(1);
        const struct pmuc_request hold =
            PMUC_REQUEST(ON_CPU_0, .mode = PMUC_HOLD, .hold_pmu = "branch", .hold_counters = 1);
        struct lease *flexible = rig_reserve(rig_user(2), BRANCHES(ANY), ON_CPU_0);
        struct lease *held = rig_granted(user, rig_request(user, &hold));

        cr_assert_null(rig_request(user, &hold));
        cr_assert_null(rig_ask(user, BRANCHES(ANY), .mode = PMUC_PINNED));
        assert_mentions(user->errmsg.text, "holds it; wait for it");
        run_two_jobs();
        assert_served(flexible, 0);
        rig_release(held);
        run_two_jobs();
        assert_served(flexible, 1);
    }
}

Test(branch_stack, a_machine_without_a_recorder_says_so)
{
    rig_start("[machine]\ncpus = 1\n[pmu cpu]\ncounters = 4\n");
    struct user *user = rig_user(1);

    cr_assert_null(rig_ask(user, .mode = PMUC_HOLD, .hold_pmu = "branch", .hold_counters = 1));
    assert_mentions(user->errmsg.text, "no branch recorder");
}

Test(branch_stack, kernel_addresses_need_the_right_to_them)
{
    each_vendor() {
        struct user *user = rig_user(1);
        const pid_t job = rig_job(-1);

        user->client.identity.rights &= ~(unsigned)RIGHT_KERNEL;
        struct lease *plain = rig_reserve(user, BRANCHES(ANY), .pid = job);
        struct lease *trusted = rig_reserve(rig_user(0), BRANCHES(ANY), .pid = job);

        alternate(job, job);
        cr_assert_eq(assert_served(plain, 1).kernel, 0);
        cr_assert_gt(assert_served(trusted, 1).kernel, 0);
    }
}

/* ---- Controls: the same without the broker ---- */

struct outsider {
    struct sampler *sampler;
    int handle;
    struct audit audit;
};

static void outsider_start(struct outsider *outsider, uint32_t filter, pid_t task, unsigned flags)
{
    struct samplers *samplers = sim_samplers(rig.sim);
    const struct sampler_spec spec = {.formats = &(struct sample_format){.frequency = FREQUENCY},
                                      .n_formats = 1,
                                      .ring_size = 1 << 22};
    const struct encoding event = {
        .type = PERF_TYPE_RAW, .config = 0x10, .role = ROLE_SAMPLED, .branches = filter};
    struct errmsg errmsg;

    *outsider = (struct outsider){.audit.filter = filter};
    cr_assert_eq(samplers->ops->open(samplers, &spec, &outsider->sampler, &errmsg), 0);
    outsider->sampler->context = outsider;
    outsider->handle =
        rig.pmu->ops->open(rig.pmu, &(struct pmu_open){.encoding = &event,
                                                       .task = task,
                                                       .leader = -1,
                                                       .flags = flags,
                                                       .sampler = outsider->sampler});
    cr_assert_geq(outsider->handle, 0);
}

static void outsider_take(struct sampler *sampler, struct raw_record *raw_record)
{
    struct outsider *outsider = sampler->context;

    audit_record(&outsider->audit, &raw_record->record);
}

static struct audit outsider_stop(struct outsider *outsider)
{
    const struct samplers_ops *ops = outsider->sampler->samplers->ops;

    rig_withdraw(outsider->handle);
    ops->drain(outsider->sampler, outsider_take);
    ops->close(outsider->sampler);
    return outsider->audit;
}

static void outsider_run(const struct outsider *outsider, uint64_t nanoseconds)
{
    rig.pmu->ops->enable(rig.pmu, outsider->handle, true);
    sim_advance(rig.sim, nanoseconds);
    rig.pmu->ops->enable(rig.pmu, outsider->handle, false);
}

Test(branch_stack, without_the_broker_pinned_filters_clash)
{
    struct audit first[COUNT_OF(vendors)], second[COUNT_OF(vendors)];
    struct outsider jumps, any;

    each_vendor() {
        rig_job(0);
        outsider_start(&jumps, JUMPS, -1, PMU_PINNED);
        outsider_start(&any, ANY, -1, PMU_PINNED);
        sim_advance(rig.sim, 100 * MILLISECOND);
        first[v] = outsider_stop(&jumps);
        second[v] = outsider_stop(&any);
        cr_assert_eq(first[v].samples, FREQUENCY / 10);
    }
    cr_assert_eq(second[0].samples, 0, "on Intel the second pin fails");
    cr_assert_gt(first[0].full_stacks, 0);
    cr_assert_gt(first[1].unfiltered, 0, "on AMD the second filter replaces the first");
    cr_assert_eq(first[2].full_stacks, 0, "on Arm the second's branches crowd out the first's");
}

Test(branch_stack, without_the_broker_a_turn_inherits_another_tasks_branches)
{
    struct outsider of_a, of_b;

    each_vendor() {
        const pid_t a = rig_job(-1), b = rig_job(0);

        outsider_start(&of_a, ANY, a, PMU_DISABLED);
        outsider_start(&of_b, JUMPS, b, PMU_DISABLED);
        outsider_run(&of_b, MILLISECOND);
        sim_run(rig.sim, a, 0);
        outsider_run(&of_a, MILLISECOND);
        sim_run(rig.sim, b, 0);
        outsider_run(&of_b, MILLISECOND);
        outsider_stop(&of_a);
        cr_assert_eq(outsider_stop(&of_b).foreign > 0, strcmp(vendors[v], "arm-server") != 0);
    }
}

Test(branch_stack, without_the_broker_slicing_breaks_a_call_stack)
{
    struct outsider stack;

    rig_start("intel-server");
    outsider_start(&stack, STACK, rig_job(0), PMU_DISABLED);
    for (uint64_t turn = 0; turn < 100; turn++) {
        outsider_run(&stack, MILLISECOND);
        sim_advance(rig.sim, MILLISECOND + turn * 10 * MICROSECOND);
    }
    cr_assert_gt(outsider_stop(&stack).broken, 0);
}

Test(branch_stack, a_full_ring_counts_what_it_loses)
{
    struct outsider any;

    rig_start("amd-zen");
    rig_job(0);
    outsider_start(&any, ANY, -1, 0);
    sim_advance(rig.sim, 10 * SECOND);

    const struct audit audit = outsider_stop(&any);
    cr_assert_gt(audit.lost, 0);
    cr_assert_eq(audit.samples + audit.lost, UINT64_C(10) * FREQUENCY);
}
