/* SPDX-License-Identifier: MIT */
/* New events for a granted lease, ties, and the request flags that a tool's proxy needs. */
#include "daemon/base/cleanup.h"
#include "tests/unit/heap.h"
#include "tests/unit/rig.h"

TestSuite(replace, .fini = rig_stop);
TestSuite(tie, .fini = rig_stop);
TestSuite(every_event, .fini = rig_stop);
TestSuite(tool_hold, .fini = rig_stop);

#define WATCH(slot) "mem:0x" #slot "000:w"
#define ON_CPU_0 .scope = PMUC_SYSTEM, .cpus = "0"

static unsigned start(const char *machine)
{
    rig_start(machine);
    return rig_pool("core", 0).free;
}

static uint64_t truth(const struct lease *lease, pid_t task, size_t e)
{
    return sim_task_truth(rig.sim, task, &lease->events.events[e].parts->encoding);
}

static void assert_counts_from_now(struct lease *lease, pid_t task, size_t e)
{
    const uint64_t before = truth(lease, task, e) - rig_read(lease, e).value;

    rig_run(10 * MILLISECOND);

    const struct pmuc_count row = rig_read(lease, e);
    cr_assert_eq(row.status, PMUC_EXACT, "reasons %#lx", (unsigned long)row.reasons);
    cr_assert_gt(row.value, 0);
    cr_assert_eq(row.value, truth(lease, task, e) - before);
}

Test(replace, a_pin_grows_to_every_counter_in_each_scope)
{
    for (enum pmuc_scope scope = PMUC_THREAD; scope <= PMUC_CGROUP; scope++) {
        const unsigned counters = start("intel-server");
        const pid_t job = rig_job(0);
        const int cgroup = sim_cgroup_create(rig.sim, "/job", 1000);
        struct user *user = rig_user(1000);
        const struct pmuc_request request =
            PMUC_REQUEST(.events = "page-faults", .mode = PMUC_PINNED, .scope = scope, .cpus = "0",
                         .pid = scope == PMUC_THREAD ? job : 0);

        sim_cgroup_move(rig.sim, cgroup, job);

        struct lease *lease = rig_granted(
            user, rig_request_cgroup(user, &request, scope == PMUC_CGROUP ? cgroup : -1));
        const uint64_t id = lease->id;

        for (unsigned n = 1; n <= counters; n++) {
            cr_assert_eq(rig_set_events(&lease, rig_events(0, n)), 0, "%s", user->errmsg.text);
            cr_assert(lease->id == id && lease->n_rows == n);
            cr_assert_eq(rig_read(lease, 0).value, 0);
            assert_counts_from_now(lease, job, n - 1);
        }
        const uint64_t counted = rig_read(lease, 0).value;

        cr_assert_eq(rig_set_events(&lease, rig_events(0, counters + 1)), -EBUSY);
        assert_mentions(user->errmsg.text, "not enough cpu counters");
        cr_assert_eq(rig_read(lease, 0).value, counted);
        assert_counts_from_now(lease, job, 0);
        cr_assert_eq(rig_set_events(&lease, rig_events(20, counters)), 0, "%s", user->errmsg.text);
        assert_counts_from_now(lease, job, counters - 1);
        cr_assert_eq(rig.broker->totals.grants[PMUC_PINNED], 1);
        cr_assert_eq(user->notices, 0);
        rig_stop();
    }
}

Test(replace, a_queued_request_neither_takes_the_room_nor_is_overtaken)
{
    const unsigned counters = start("intel-server");
    struct user *waiter = rig_user(1001);
    struct lease *lease =
        rig_reserve(rig_user(1000), .events = rig_events(0, 2), .mode = PMUC_PINNED, ON_CPU_0);

    rig_ask(waiter, .events = rig_events(10, counters - 1), .mode = PMUC_PINNED, ON_CPU_0,
            .flags = PMUC_WAIT);
    cr_assert_eq(rig_set_events(&lease, rig_events(4, 2)), 0);
    cr_assert_eq(rig_set_events(&lease, rig_events(4, 3)), -EBUSY);
    cr_assert_eq(waiter->error, -EINPROGRESS);
    cr_assert_eq(rig_set_events(&lease, rig_events(4, 1)), 0);
    cr_assert_eq(waiter->error, 0);
}

Test(replace, a_lease_on_the_same_task_still_adds_up)
{
    const unsigned counters = start("intel-server");
    const pid_t job = rig_job(0);
    struct user *user = rig_user(1000);
    struct lease *older = rig_reserve(user, .events = rig_events(0, 1), .mode = PMUC_PINNED,
                                      .scope = PMUC_THREAD, .pid = job);

    rig_reserve(user, .events = rig_events(10, 1), .mode = PMUC_PINNED, .scope = PMUC_THREAD,
                .pid = job);
    cr_assert_eq(rig_set_events(&older, rig_events(0, counters)), -EBUSY);
    cr_assert_eq(rig_set_events(&older, rig_events(0, counters - 1)), 0);
    cr_assert_eq(rig_pool("core", 0).free, 0);
}

Test(replace, quotas_count_the_old_events_as_free)
{
    start("intel-server");

    struct user *user = rig_user(1000);

    rig_limit(user, RIGHT_OWN_TASKS | RIGHT_RAW);
    user->client.identity.limits[LIMIT_PINNED] = 2;

    struct lease *lease = rig_reserve(user, .events = rig_events(0, 2), .mode = PMUC_PINNED,
                                      .scope = PMUC_THREAD, .pid = rig_job(0));

    lease->owner.limits[LIMIT_DESCRIPTORS] = (int64_t)lease->quota->budgets[LIMIT_DESCRIPTORS].used;
    cr_assert_eq(rig_set_events(&lease, rig_events(4, 2)), 0, "%s", user->errmsg.text);
    cr_assert_eq(rig_set_events(&lease, rig_events(4, 3)), -EDQUOT);
    assert_mentions(user->errmsg.text, "max_pinned");
    cr_assert_eq(rig_set_events(&lease, "r110,r210,faults"), -EDQUOT);
    assert_mentions(user->errmsg.text, "max_descriptors");
    cr_assert_eq(rig_set_events(&lease, "r110:k"), -EACCES);
    assert_counts_from_now(lease, lease->request.pid, 1);
}

Test(replace, a_descendant_or_the_exec_makes_it_stale)
{
    start("intel-server");

    const pid_t job = rig_job(0);
    struct lease *lease = rig_reserve(rig_user(1000), .events = "cycles", .scope = PMUC_THREAD,
                                      .pid = job, .flags = PMUC_INHERIT | PMUC_ON_EXEC);
    struct lease *hold =
        rig_reserve(rig_user(1000), .events = "r110", .mode = PMUC_HOLD, .scope = PMUC_THREAD,
                    .pid = job, .flags = PMUC_INHERIT | PMUC_ON_EXEC);
    const pid_t child = sim_fork(rig.sim, job, 1000);

    cr_assert_eq(rig_set_events(&lease, "cycles,instructions"), -ESTALE);
    cr_assert_eq(rig_set_events(&hold, "r210"), 0);
    sim_exit(rig.sim, child);
    cr_assert_eq(rig_set_events(&lease, "cycles,instructions"), 0);
    rig_run(10 * MILLISECOND);
    cr_assert_eq(rig_read(lease, 1).value, 0);
    sim_exec(rig.sim, job, false);
    cr_assert_eq(rig_set_events(&lease, "cycles"), -ESTALE);
    assert_counts_from_now(lease, job, 1);
    sim_exit(rig.sim, job);
    cr_assert_eq(rig_set_events(&lease, "cycles"), -ESRCH);
}

Test(replace, a_stopped_lease_stays_stopped_and_keeps_its_time_limit)
{
    start("intel-server");

    struct lease *lease = rig_reserve(rig_user(1000), .events = "cycles", ON_CPU_0,
                                      .flags = PMUC_STOPPED, .time_limit_ns = 15 * MILLISECOND);

    rig_job(0);
    rig_run(10 * MILLISECOND);
    cr_assert_eq(rig_set_events(&lease, "instructions"), 0);
    rig_run(10 * MILLISECOND);
    cr_assert_eq(lease->state, LEASE_ENDED);
    cr_assert_eq(rig_read(lease, 0).value, 0);
}

Test(replace, some_leases_keep_their_events)
{
    start("intel-server");

    struct user *user = rig_user(1000);
    struct lease *leases[] = {
        rig_reserve(user, .events = "cycles"),
        rig_reserve(user, .events = "cycles", ON_CPU_0, .sample_period = 1000000),
        rig_reserve(user, .events = "cycles", ON_CPU_0, .refresh_ns = SECOND),
        rig_reserve(user, .mode = PMUC_HOLD, .hold_counters = 1, ON_CPU_0),
    };

    for (size_t l = 0; l < COUNT_OF(leases); l++) {
        cr_assert_eq(rig_set_events(&leases[l], "instructions"), -EINVAL);
        assert_mentions(user->errmsg.text, "cannot be given other events");
    }
}

/* Returns a hash of the kernel groups and of what each event got, beside a monitor. */
static uint64_t flexible_outcome(enum pmuc_scope scope, unsigned first_size)
{
    start("arm-server");

    const pid_t job = rig_job(0);
    uint64_t hash = 0;

    rig_reserve(rig_user(0), .events = rig_events(20, 12), ON_CPU_0);

    struct lease *lease = rig_reserve(rig_user(1000), .events = rig_events(0, first_size),
                                      .scope = scope, .pid = scope == PMUC_THREAD ? job : 0);

    for (unsigned n = first_size + 1; n <= 12; n++)
        cr_assert_eq(rig_set_events(&lease, rig_events(0, n)), 0);

    const struct eventset *set = &lease->entries[0]->set;

    cr_assert(set->allocation.contended && set->allocation.rotates);
    for (size_t g = 0; g < set->n_groups; g++)
        hash = hash * 1009 + set->cpus->readers[g].counter->perf_group->width * 1000 +
               (uint64_t)(set->allocation.groups[g].share * 100);
    rig_stop();
    return hash;
}

Test(replace, a_grown_flexible_lease_is_packed_as_if_asked_for_whole)
{
    cr_assert_eq(flexible_outcome(PMUC_THREAD, 1), flexible_outcome(PMUC_THREAD, 12));
    cr_assert_eq(flexible_outcome(PMUC_SYSTEM, 1), flexible_outcome(PMUC_SYSTEM, 12));
}

/* Fails one call or allocation. Returns false once `n` is past the last. */
static bool replace_with_failure(enum pmuc_scope scope, bool fails_heap, unsigned n)
{
    start("intel-server");

    const pid_t job = rig_job(0);
    const int cgroup = sim_cgroup_create(rig.sim, "/job", 1000);
    struct user *user = rig_user(1000);
    const struct pmuc_request request =
        PMUC_REQUEST(.events = scope == PMUC_CGROUP ? "r110,r210" : "r110," WATCH(1),
                     .mode = PMUC_PINNED, .scope = scope, .cpus = "0",
                     .pid = scope == PMUC_THREAD ? job : 0);

    sim_cgroup_move(rig.sim, cgroup, job);

    struct lease *lease =
        rig_granted(user, rig_request_cgroup(user, &request, scope == PMUC_CGROUP ? cgroup : -1));

    rig_run(5 * MILLISECOND);

    const uint64_t counted = rig_read(lease, 0).value;

    if (fails_heap)
        heap_fail_after(n, false);
    else
        sim_fail_after(rig.sim, n, -EMFILE);
    const int error = rig_set_events(&lease, scope == PMUC_CGROUP ? "r310,r110,faults"
                                                                  : "r310," WATCH(2) ",faults");
    const bool has_failed = fails_heap ? heap_stop_failing() : sim_stop_failing(rig.sim);

    rig_poll();
    cr_assert(has_failed || !error);
    cr_assert_eq(lease->n_rows, error ? 2 : 3);
    cr_assert_eq(rig_read(lease, 0).value, error ? counted : 0);
    if (error || !has_failed) {
        assert_counts_from_now(lease, job, 0);
        assert_counts_from_now(lease, job, 1);
    }
    rig_stop();
    return has_failed;
}

Test(replace, any_failure_leaves_the_old_events_counting)
{
    for (enum pmuc_scope scope = PMUC_THREAD; scope <= PMUC_CGROUP; scope++) {
        for (int fails_heap = 0; fails_heap < 2; fails_heap++) {
            unsigned n = 0;

            while (replace_with_failure(scope, fails_heap, n))
                n++;
            cr_assert_gt(n, 3);
        }
    }
}

Test(tie, leases_share_a_tie_and_end_whole_with_its_process)
{
    const unsigned counters = start("intel-server");
    const pid_t tool = rig_job(0);
    struct user *user = rig_user(1000);
    struct lease *pin = rig_reserve(user, .events = "r110", .mode = PMUC_PINNED, ON_CPU_0);
    struct lease *other = rig_reserve(user, .events = "faults", ON_CPU_0);
    const struct budget *descriptors = &pin->quota->budgets[LIMIT_DESCRIPTORS];
    const size_t before = descriptors->used;

    cr_assert(rig_tie(pin, tool) == 0 && rig_tie(other, tool) == 0 && rig_tie(pin, tool) == 0);
    cr_assert_eq(descriptors->used, before + TIE_DESCRIPTORS);
    cr_assert_eq(rig_tie(pin, rig_job(1)), -EALREADY);
    cr_assert_eq(rig_set_events(&pin, rig_events(0, counters)), 0);
    rig_run(5 * MILLISECOND);
    sim_exit(rig.sim, tool);
    rig_reserve(rig_user(1001), .events = rig_events(10, counters), .mode = PMUC_PINNED, ON_CPU_0);
    cr_assert(user->notices == 2 && user->notice == PMUC_ENDED);
    cr_assert(rig_read(pin, 0).status == PMUC_EXACT && rig_read(pin, 0).value > 0);
    cr_assert_eq(descriptors->used, 0);

    struct lease *late = rig_reserve(user, .events = "faults", ON_CPU_0);

    cr_assert_eq(rig_tie(late, tool), 0);
    cr_assert_eq(late->state, LEASE_ENDED);
}

Test(every_event, refusals_have_the_kernels_errno)
{
    const unsigned counters = start("intel-server");
    struct user *user = rig_user(1000);
    char group[256];

    snprintf(group, sizeof group, "{%s}", rig_events(0, counters + 1));
    for (enum pmuc_mode mode = PMUC_FLEXIBLE; mode <= PMUC_HOLD; mode++) {
        const struct {
            const char *events;
            int error;
        } cases[] = {
            {"software/config=99/", -ENOENT},
            {"faults,mem:0x1001/8:w", -EINVAL},
            {group, -EINVAL},
            {"{" WATCH(1) "," WATCH(2) "," WATCH(3) "," WATCH(4) "," WATCH(5) "}", -ENOSPC},
        };
        struct lease *lease =
            rig_reserve(user, .events = "r110", .mode = mode, ON_CPU_0, .flags = PMUC_EVERY_EVENT);

        for (size_t c = 0; c < COUNT_OF(cases); c++) {
            cr_assert_eq(rig_set_events(&lease, cases[c].events), cases[c].error, "%s: %s",
                         cases[c].events, user->errmsg.text);
            rig_ask(user, .events = cases[c].events, .mode = mode, ON_CPU_0,
                    .flags = PMUC_EVERY_EVENT);
            cr_assert_eq(user->error, cases[c].error);
        }
        rig_release(lease);
    }
}

Test(every_event, any_counting_attr_can_be_spelt)
{
    start("hybrid");

    struct user *user = rig_user(1000);
    struct lease *lease = rig_reserve(
        user, .flags = PMUC_EVERY_EVENT,
        .events =
            "{software/config=2/ukhGH,software/config=2/ukhGH},cpu/config=0x110,config1=0,"
            "config2=0/khGI,cpu_big/cycles/uH,cpu_little/instructions/uGH,mem:0x1000/8:w:ukGH");
    static const unsigned excludes[] = {
        0,
        0,
        EXCLUDE_USER | EXCLUDE_HOST | EXCLUDE_IDLE,
        EXCLUDE_KERNEL | EXCLUDE_HV | EXCLUDE_GUEST,
        EXCLUDE_KERNEL | EXCLUDE_HV,
        EXCLUDE_HV,
    };

    cr_assert_eq(lease->n_rows, COUNT_OF(excludes));
    for (size_t e = 0; e < COUNT_OF(excludes); e++)
        cr_assert_eq(lease->events.events[e].parts->encoding.exclude, excludes[e], "event %zu", e);

    user = rig_user(1001);
    rig_limit(user, RIGHT_OWN_TASKS);
    rig_reserve(user, .events = "software/config=2/uGH");
    cr_assert(!rig_ask(user, .events = "software/config=2/ukhGH") && user->error == -EACCES);
    cr_assert(!rig_ask(user, .events = "tracepoint/config=1/uGH") && user->error == -EACCES);
    rig.settings.no_tracepoints = true;
    user = rig_user(0);
    cr_assert(!rig_ask(user, .events = "tracepoint/config=1/") && user->error == -EACCES);
    assert_mentions(user->errmsg.text, "tracepoints = no");
}

Test(tool_hold, nothing_is_inside_an_occupied_hold)
{
    const unsigned counters = start("intel-server");
    struct user *user = rig_user(1000);
    const pid_t job = rig_job(0);

    rig_reserve(user, .mode = PMUC_HOLD, .hold_counters = counters, .pid = job);

    struct lease *hold =
        rig_reserve(user, .events = "faults", .mode = PMUC_HOLD, .scope = PMUC_THREAD, .pid = job,
                    .flags = PMUC_OCCUPIED | PMUC_INHERIT);

    cr_assert_eq(rig_set_events(&hold, rig_events(0, counters - 1)), 0, "%s", user->errmsg.text);
    cr_assert(!rig_ask(user, .events = rig_events(10, 2), .mode = PMUC_PINNED, .pid = job));
    rig_reserve(user, .events = rig_events(10, 1), .mode = PMUC_PINNED, .pid = job);
}

Test(tool_hold, a_hold_grows_around_the_leases_inside_it)
{
    const unsigned counters = start("intel-server");
    struct user *user = rig_user(1000);
    const pid_t job = rig_job(0);
    struct lease *hold = rig_reserve(user, .events = "r110", .mode = PMUC_HOLD, .pid = job);
    struct lease *inner =
        rig_reserve(user, .events = rig_events(10, 2), .mode = PMUC_PINNED, .pid = job);

    cr_assert_eq(rig_set_events(&hold, rig_events(0, counters + 1)), -EBUSY);
    cr_assert_eq(inner->entries[0]->set.demand.hold, &hold->entries[0]->set.demand);
    cr_assert_eq(rig_set_events(&hold, rig_events(0, counters)), 0, "%s", user->errmsg.text);
    cr_assert_eq(inner->entries[0]->set.demand.hold, &hold->entries[0]->set.demand);
    assert_counts_from_now(inner, job, 1);
}

Test(tool_hold, the_kernel_rotates_a_lease_inside_a_hold)
{
    const unsigned counters = start("arm-server");
    struct user *user = rig_user(1000);
    const pid_t job = rig_job(0);

    rig_reserve(user, .mode = PMUC_HOLD, .hold_counters = counters, .pid = job);

    const struct lease *inner =
        rig_reserve(user, .events = rig_events(0, 2 * counters), .pid = job);

    cr_assert(inner->entries[0]->set.allocation.rotates);
}

Test(tool_hold, precise_events_and_branches_are_held_as_samples)
{
    start("intel-server");

    struct user *user = rig_user(1000);
    struct lease *hold = rig_reserve(user, .events = "faults", .mode = PMUC_HOLD, ON_CPU_0,
                                     .branch_filter = PMUC_BRANCH_ANY_CALL);

    cr_assert_eq(rig_pool("core", 0).pinned, 0);
    cr_assert_eq(rig_set_events(&hold, "cycles:upp,r110:u"), 0, "%s", user->errmsg.text);

    const struct encoding *held = hold->entries[0]->set.groups->encodings;

    cr_assert(held->role == ROLE_SAMPLED && held->precise == 2);
    rig_ask(user, .events = "r210:u", .mode = PMUC_PINNED, ON_CPU_0, .sample_period = 1000000,
            .branch_filter = PMUC_BRANCH_ANY);
    cr_assert_eq(user->error, -EBUSY);
    assert_mentions(user->errmsg.text, "branch recorder");
}
