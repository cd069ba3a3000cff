/* SPDX-License-Identifier: MIT */
/* The simulator's cgroups, cgroup events and BPF counter, without a broker. */
#include <criterion/criterion.h>
#include <errno.h>

#include "daemon/base/time.h"
#include "daemon/sim/sim.h"

static const struct encoding instructions = {.config = PERF_COUNT_HW_INSTRUCTIONS};
static const uint64_t per_millisecond = 4500000; /* instructions on arm-server */

static struct sim *sim;
static struct pmu *pmu;
static struct cgroups *cgroups;
static struct bpf_counter *bpf;
static struct errmsg errmsg;
static int a, a_x, b;
static pid_t in_a_x, in_b;

static void start(void)
{
    cr_assert_eq(sim_new(&sim, "arm-server", &errmsg), 0, "%s", errmsg.text);
    pmu = sim_pmu(sim);
    cgroups = sim_cgroups(sim);
    bpf = sim_bpf_counter(sim);
    a = sim_cgroup_create(sim, "/a", 1000);
    a_x = sim_cgroup_create(sim, "/a/x", 0);
    b = sim_cgroup_create(sim, "/b", 0);
    in_a_x = sim_fork(sim, 0, 1000);
    in_b = sim_fork(sim, 0, 1001);
    cr_assert_eq(sim_cgroup_move(sim, a_x, in_a_x), 0);
    cr_assert_eq(sim_cgroup_move(sim, b, in_b), 0);
}

static void finish(void)
{
    sim_free(sim);
}

TestSuite(sim_cgroups, .init = start, .fini = finish);

/* Opens an event on CPU 0: for a cgroup, or for the whole CPU if `cgroup` is -1. */
static int open_event(int cgroup, unsigned flags)
{
    return pmu->ops->open(pmu, &(struct pmu_open){.encoding = &instructions,
                                                  .task = cgroup,
                                                  .leader = -1,
                                                  .flags = flags | (cgroup < 0 ? 0 : PMU_CGROUP)});
}

static struct pmu_reading reading_of(int handle)
{
    struct pmu_reading reading;

    cr_assert_eq(pmu->ops->read(pmu, handle, &reading), 0);
    return reading;
}

static void run(pid_t task, unsigned milliseconds)
{
    sim_run(sim, task, 0);
    sim_advance(sim, milliseconds * MILLISECOND);
}

static int open_set(struct cgroup_set_spec spec, struct cgroup_set **set)
{
    spec.fd = spec.fd ? spec.fd : -1;
    return cgroups->ops->open(cgroups, &spec, set, &errmsg);
}

static void expect_change(unsigned kind, const char *name)
{
    struct cgroup_change change;

    cr_assert(cgroups->ops->next_change(cgroups, &change));
    cr_assert_eq(change.kind, kind);
    if (name)
        cr_assert_str_eq(change.cgroup->name, name);
}

Test(sim_cgroups, mkdir_and_rmdir_fail_as_on_linux)
{
    cr_expect_eq(sim_cgroup_create(sim, "/a", 0), -EEXIST);
    cr_expect_eq(sim_cgroup_create(sim, "/c/x", 0), -ENOENT);
    cr_expect_eq(sim_cgroup_remove(sim, SIM_ROOT_CGROUP), -EBUSY);

    const pid_t child = sim_fork(sim, in_a_x, 1000);
    sim_exit(sim, in_a_x);
    cr_expect_eq(sim_cgroup_remove(sim, a_x), -EBUSY, "the child has inherited the cgroup");
    sim_exit(sim, child);
    cr_expect_eq(sim_cgroup_remove(sim, a), -EBUSY);
    cr_expect_eq(sim_cgroup_remove(sim, a_x), 0);
    cr_expect_eq(sim_cgroup_move(sim, a_x, in_b), -ENOENT);
    cr_expect_eq(open_event(a_x, 0), -ENOENT);
    cr_expect_gt(sim_cgroup_create(sim, "/a/x", 0), b);
}

Test(sim_cgroups, a_cgroup_event_counts_descendants_and_follows_a_move)
{
    const int event = open_event(a, PMU_PINNED);

    run(in_a_x, 2);
    run(in_b, 3);
    sim_cgroup_move(sim, a, in_b);
    sim_advance(sim, 5 * MILLISECOND);
    cr_expect_eq(reading_of(event).enabled, 7 * MILLISECOND);
    cr_expect_eq(reading_of(event).running, 7 * MILLISECOND);
    cr_expect_eq(reading_of(event).values[0], 7 * per_millisecond);
    cr_expect_eq(sim_cgroup_truth(sim, a, 0, &instructions), 7 * per_millisecond);
    cr_expect_eq(sim_cgroup_truth(sim, b, 0, &instructions), 3 * per_millisecond);
    cr_expect_eq(sim_cgroup_truth(sim, SIM_ROOT_CGROUP, 0, &instructions), 10 * per_millisecond);
}

Test(sim_cgroups, siblings_reuse_counters_and_nested_cgroups_add_up)
{
    for (int e = 0; e < 6; e++) {
        open_event(a, PMU_PINNED);
        open_event(b, PMU_PINNED);
    }
    run(in_a_x, 1);
    run(in_b, 1);
    cr_expect_eq(sim_stats(sim).pin_failures, 0);
    open_event(a_x, PMU_PINNED);
    run(in_a_x, 1);
    cr_expect_eq(sim_stats(sim).pin_failures, 1);
}

Test(sim_cgroups, a_set_lists_what_its_user_may_count)
{
    struct cgroup_set *set;
    struct cgroup *const *list;

    cr_assert_eq(
        open_set((struct cgroup_set_spec){.pattern = "**", .checked = true, .uid = 1000}, &set), 0);
    cr_assert_eq(cgroups->ops->list(cgroups, set, &list), 2);
    cr_expect_str_eq(list[0]->name, "a");
    cr_expect_str_eq(list[1]->name, "a/x");
    cr_expect_eq(
        open_set((struct cgroup_set_spec){.pattern = "b", .checked = true, .uid = 1000}, &set),
        -EACCES);
    cr_expect_eq(open_set((struct cgroup_set_spec){.pattern = "b", .confined_to = "/a"}, &set),
                 -EACCES);
    cr_expect_eq(open_set((struct cgroup_set_spec){.pattern = "c"}, &set), -ENOENT);
    cr_expect_eq(sim_stats(sim).cgroup_references, 1);
}

Test(sim_cgroups, a_set_reports_changes_when_asked)
{
    struct cgroup_set *set;

    cr_assert_eq(open_set((struct cgroup_set_spec){.fd = b, .pattern = "*"}, &set), 0);
    const int kept = sim_cgroup_create(sim, "/b/kept", 0);
    sim_cgroup_create(sim, "/c", 0);
    sim_cgroup_remove(sim, sim_cgroup_create(sim, "/b/brief", 0));
    expect_change(CGROUP_ADDED, "kept");
    expect_change(CGROUP_SET_MISSED, NULL);
    sim_exit(sim, in_b);
    sim_cgroup_remove(sim, kept);
    sim_cgroup_remove(sim, b);
    expect_change(CGROUP_REMOVED, "kept");
    expect_change(CGROUP_SET_REMOVED, NULL);
    cr_expect_not(cgroups->ops->next_change(cgroups, &(struct cgroup_change){0}));
}

Test(sim_cgroups, bpf_credits_the_running_cgroups_and_notes_missed_time)
{
    const struct cgroup watched = {.id = (uint64_t)a};

    cr_assert_eq(bpf->ops->prepare(bpf, &errmsg), 0);
    cr_assert_eq(bpf->ops->take_slot(bpf, true), 0);
    cr_assert_eq(bpf->ops->attach(bpf, 0, 0, open_event(-1, 0)), 0);
    cr_assert_eq(bpf->ops->watch(bpf, &watched), 0);
    bpf->ops->flush(bpf, 0, 1, 0);
    run(in_a_x, 2);
    run(in_b, 3);
    run(in_a_x, 5);
    cr_expect_eq(bpf->ops->read(bpf, &watched)->time, 2 * MILLISECOND, "no switch, no credit");
    bpf->ops->flush(bpf, 0, 0, 1);
    run(in_a_x, 1);
    run(in_b, 1);

    const struct bpf_counter_reading *reading = bpf->ops->read(bpf, &watched);
    cr_expect_eq(reading->time, 8 * MILLISECOND);
    cr_expect_eq(reading->slots[0].count, 7 * per_millisecond);
    cr_expect_eq(reading->slots[0].missed, MILLISECOND);
}

Test(sim_cgroups, bpf_watches_a_new_cgroup_from_its_creation)
{
    cr_assert_eq(bpf->ops->prepare(bpf, &errmsg), 0);
    bpf->ops->subscribe(bpf, BPF_FEATURE_NEW_CGROUPS, 1);
    const int id = sim_cgroup_create(sim, "/c", 0);
    sim_cgroup_move(sim, id, in_b);
    run(in_b, 2);
    sim_exit(sim, in_b);
    sim_cgroup_remove(sim, id);

    cr_expect_eq(bpf->ops->next_removed(bpf), 0, "the creation is reported first");
    const struct bpf_new_cgroup *created = bpf->ops->next_created(bpf);
    cr_expect_str_eq(created->cgroup.name, "/c");
    cr_expect_eq(bpf->ops->read(bpf, &created->cgroup)->time, 2 * MILLISECOND);
    cr_expect_null(bpf->ops->next_created(bpf));
    cr_expect_eq(bpf->n_watched, 0);
    cr_expect_eq(bpf->ops->next_removed(bpf), (uint64_t)id);
}
