/* SPDX-License-Identifier: MIT */
/* Rivals get counters of their own, so that the kernel can rotate the packs of each. */
#include <stdio.h>

#include "tests/unit/rig.h"

TestSuite(rivals, .fini = rig_stop);

#define monitor(user, ...) rig_reserve(user, .scope = PMUC_SYSTEM, .cpus = "0", __VA_ARGS__)

static void start(const char *machine)
{
    rig_start(machine);
    sim_set_call_cost(rig.sim, 2 * MICROSECOND);
}

static bool kernel_rotates(const struct lease *lease)
{
    return lease->entries[0]->set.allocation.rotates;
}

/* Sums the rows' coverage since `before`, and checks that no row is left out. */
static double counters_used(struct lease *lease, const struct pmuc_count *before)
{
    double sum = 0;

    for (size_t r = 0; r < lease->n_rows; r++) {
        const struct pmuc_count row = rig_read(lease, r);

        cr_assert_neq(row.status, PMUC_PARTIAL, "row %zu of %s", r, lease->request.events);
        cr_assert_gt(row.running_ns, before[r].running_ns, "row %zu of %s", r,
                     lease->request.events);
        /* Slices run an event on a fixed counter all the time, and the kernel's rotation does not.
         */
        if (!strcmp(lease->events.events[r].name, "instructions") ||
            !strcmp(lease->events.events[r].name, "ref-cycles"))
            continue;
        sum += (double)(row.running_ns - before[r].running_ns) /
               (double)(row.enabled_ns - before[r].enabled_ns);
    }
    return sum;
}

/* Runs for a second, and gives the average number of counters that each lease had. */
static void measure(struct lease *const *leases, size_t n, double *counters)
{
    struct pmuc_count before[3][32];

    for (size_t l = 0; l < n; l++)
        rig_read_all(leases[l], before[l], 32);
    rig_run(SECOND);
    for (size_t l = 0; l < n; l++)
        counters[l] = counters_used(leases[l], before[l]);
}

static void assert_counters(struct lease *first, double of_first, struct lease *second,
                            double of_second)
{
    double counters[2];

    measure((struct lease *[]){first, second}, 2, counters);
    cr_assert_float_eq(counters[0], of_first, 0.1, "the first has %.2f", counters[0]);
    cr_assert_float_eq(counters[1], of_second, 0.1, "the second has %.2f", counters[1]);
}

static struct lease *job_on(int cpu, const char *events)
{
    return rig_reserve(rig_user(2), .events = events, .pid = rig_job(cpu));
}

static void assert_both_rotate(const char *machine, double half)
{
    start(machine);

    struct lease *watcher = monitor(rig_user(1), .events = rig_events(12, 12));
    struct lease *job = job_on(0, rig_events(0, 12));

    assert_counters(watcher, half, job, half);
    cr_assert(kernel_rotates(watcher) && kernel_rotates(job));
}

Test(rivals, cycles_as_a_pad_gives_each_side_half_on_arm)
{
    assert_both_rotate("arm-server", 3);
}

Test(rivals, another_fixed_counter_does_so_beside_intels_watchdog)
{
    assert_both_rotate("intel-server", 4);
}

Test(rivals, without_a_fixed_counter_the_monitors_packs_take_more_than_half)
{
    start("amd-zen");

    struct lease *watcher = monitor(rig_user(1), .events = rig_events(12, 12));
    struct lease *job = job_on(0, rig_events(0, 12));

    assert_counters(watcher, 4, job, 2);
    cr_assert(kernel_rotates(watcher) && kernel_rotates(job));
}

Test(rivals, monitor_that_cannot_be_packed_is_sliced_within_its_half)
{
    start("amd-zen");

    struct lease *watcher =
        monitor(rig_user(1), .events = "{r4110,page-faults},r4210,r4310,r4410,r4510,r4610");
    struct lease *job = job_on(0, rig_events(0, 12));

    assert_counters(watcher, 3.5, job, 3);
    cr_assert(!kernel_rotates(watcher) && kernel_rotates(job));
}

Test(rivals, job_that_fits_in_its_share_is_exact_beside_a_rotating_monitor)
{
    start("arm-server");

    struct lease *watcher = monitor(rig_user(1), .events = rig_events(12, 10));
    struct lease *job = job_on(0, rig_events(0, 2));

    assert_counters(watcher, 10.0 / 3, job, 2);
    cr_assert(kernel_rotates(watcher));
    cr_assert_eq(rig_read(job, 1).status, PMUC_EXACT);
}

Test(rivals, weights_move_the_division)
{
    start("arm-server");

    struct user *favoured = rig_user(1);
    favoured->client.identity.weight = 2;
    struct lease *watcher = monitor(favoured, .events = rig_events(12, 12));
    struct lease *job = job_on(0, rig_events(0, 12));

    assert_counters(watcher, 4, job, 2);
    cr_assert(kernel_rotates(watcher) && kernel_rotates(job));
}

Test(rivals, monitor_that_comes_and_goes_in_mid_run_gets_half)
{
    start("arm-server");

    struct lease *job = job_on(0, rig_events(0, 12));
    rig_run(100 * MILLISECOND);
    struct lease *watcher = monitor(rig_user(1), .events = rig_events(12, 12));
    double counters;

    assert_counters(watcher, 3, job, 3);
    cr_assert(kernel_rotates(watcher));
    rig_release(watcher);
    measure(&job, 1, &counters);
    cr_assert_float_eq(counters, 6, 0.1);
}

Test(rivals, sleeping_job_leaves_the_monitor_rotating_and_other_cpus_whole)
{
    start("arm-server");

    struct lease *near = monitor(rig_user(1), .events = rig_events(12, 12));
    struct lease *far =
        rig_reserve(rig_user(1), .events = rig_events(12, 12), .scope = PMUC_SYSTEM, .cpus = "1");

    rig_reserve(rig_user(2), .events = rig_events(0, 12), .pid = rig_job(-1), .cpus = "0");
    assert_counters(near, 3, far, 6);
    cr_assert(kernel_rotates(near));
}

Test(rivals, two_monitors_rotate_in_one_list_even_with_an_event_in_common)
{
    start("amd-zen");

    struct lease *first = monitor(rig_user(1), .events = rig_events(0, 12));
    struct lease *second = monitor(rig_user(2), .events = rig_events(11, 12));

    assert_counters(first, 3, second, 3);
    cr_assert(kernel_rotates(first) && kernel_rotates(second));
}

Test(rivals, pin_takes_its_event_out_of_a_padded_pack)
{
    start("arm-server");
    monitor(rig_user(1), .events = rig_events(12, 12));
    job_on(0, rig_events(0, 12));
    rig_run(100 * MILLISECOND);

    struct lease *pin = monitor(rig_user(3), .events = rig_events(12, 1), .mode = PMUC_PINNED);
    rig_run(SECOND);
    cr_assert_eq(rig_read(pin, 0).status, PMUC_EXACT);
}

/* The events of a monitor or a job, some of which need particular counters. */
static void draw_events(struct dice *dice, const char *const *special, unsigned first, char *list,
                        size_t size)
{
    size_t used = (size_t)snprintf(list, size, "%s", rig_events(first, 1 + dice_roll(dice, 14)));

    for (; *special; special++)
        if (dice_roll(dice, 3) == 0)
            used += (size_t)snprintf(list + used, size - used, ",%s", *special);
}

/* A minimum share of 1% changes no share here, and makes the broker slice everything. */
static void run_scenario(const char *machine, char lists[3][256], size_t n, uint32_t min_share,
                         double *counters)
{
    struct lease *leases[3];

    start(machine);
    for (size_t l = 1; l < n; l++)
        leases[l] = monitor(rig_user((uid_t)(2 + l)), .events = lists[l], .min_share = min_share);
    leases[0] = job_on(0, lists[0]);
    measure(leases, n, counters);
    rig_stop();
}

static void compare_with_slices(const char *machine, const char *const *special)
{
    for (unsigned seed = 1; seed <= 40; seed++) {
        struct dice dice = {seed};
        const size_t n = 2 + (seed % 4 == 0);
        double sliced[3], arranged[3];
        char lists[3][256];

        for (size_t l = 0; l < n; l++)
            draw_events(&dice, special, 16 * (unsigned)l, lists[l], sizeof lists[l]);
        run_scenario(machine, lists, n, 1, sliced);
        run_scenario(machine, lists, n, 0, arranged);
        for (size_t l = 0; l < n; l++)
            cr_expect_geq(arranged[l], 0.62 * sliced[l],
                          "seed %u: %s has %.2f counters, not %.2f, beside %s", seed, lists[l],
                          arranged[l], sliced[l], lists[!l]);
    }
}

Test(rivals, random_lists_keep_most_of_their_sliced_share_on_arm)
{
    compare_with_slices("arm-server", (const char *[]){"cycles", "{r4110,r4210}", NULL});
}

Test(rivals, random_lists_keep_most_of_their_sliced_share_on_intel)
{
    compare_with_slices("intel-server",
                        (const char *[]){"cycles", "instructions", "ref-cycles", "l1d-pending",
                                         "{r4110,r4210}", "r1d1", "r2d1", "r4d1", NULL});
}

Test(rivals, random_lists_keep_most_of_their_sliced_share_on_amd)
{
    compare_with_slices("amd-zen", (const char *[]){"cycles", "r103", "{r4110,r4210}", NULL});
}
