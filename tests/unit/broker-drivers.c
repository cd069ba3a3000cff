/* SPDX-License-Identifier: MIT */
/* Drivers that no guest has: IBS, several uncore PMUs, Apple's cores, and KVM's mediated PMU. */
#include "daemon/base/cleanup.h"
#include "tests/unit/rig.h"

TestSuite(drivers, .fini = rig_stop);

#define pin_cpus(user, ...) rig_ask(user, .mode = PMUC_PINNED, .scope = PMUC_SYSTEM, __VA_ARGS__)
#define UNCORE(name, keys)                                                                         \
    "[machine]\ncpus = 2\n[pmu " name "]\ncpumask = 0\nformat.event = config:0-7\n"                \
    "format.node = config:8-15\n" keys

static void assert_exact_rows(struct lease *lease)
{
    rig_run(20 * MILLISECOND);
    for (size_t r = 0; r < lease->n_rows; r++)
        cr_assert(rig_read(lease, r).status == PMUC_EXACT && rig_read(lease, r).value > 0,
                  "%s has status %d: %s", lease->rows[r].name, lease->rows[r].status,
                  rig_read(lease, r).note);
}

Test(drivers, precise_cycles_on_amd_take_ibs_and_no_core_counter)
{
    rig_start("amd-zen");
    sim_set_watchdog(rig.sim, true);
    rig_job(0);

    struct user *user = rig_user(0);
    rig_granted(user, pin_cpus(user, .events = rig_events(0, 5)));
    struct lease *precise =
        rig_granted(user, pin_cpus(user, .events = "cycles:p", .sample_period = 1600000));
    assert_exact_rows(precise);
    cr_assert_gt(precise->samples_taken, 0);
    cr_assert_eq(rig_pool("ibs_op", 0).free, 0);
    cr_assert_null(pin_cpus(user, .events = "ibs_op//", .sample_period = 1600000));
    assert_mentions(user->errmsg.text, "ibs_op counters");
    cr_assert_null(pin_cpus(user, .events = "ibs_fetch//", .sample_period = 1000001));
    assert_mentions(user->errmsg.text, "multiple of 16");
    rig_reserve(user, .mode = PMUC_HOLD, .hold_pmu = "ibs_fetch", .hold_counters = 1);
    assert_mentions(rig_read(rig_reserve(user, .events = "ibs_op//"), 0).note,
                    "only takes samples");
}

static struct pmu_ops watched_ops;
static const struct pmu_ops *real_ops;
static unsigned questions;

static int probe_only_real_events(struct pmu *pmu, const struct encoding *events, size_t n,
                                  struct pmu_site site)
{
    for (size_t e = 0; e < n; e++)
        cr_assert(!site.cpu_wide || events[e].config == 0xff, "code %#lx was run",
                  events[e].config);
    questions++;
    return real_ops->probe(pmu, events, n, site);
}

static void watch_backend(void)
{
    real_ops = rig.pmu->ops;
    watched_ops = *real_ops;
    rig.pmu->ops = &watched_ops;
}

Test(drivers, made_up_codes_are_not_run_on_an_uncore_pmu_that_checks_groups)
{
    rig_start(UNCORE("uncore_clock", "counters = 1\nfixed = 1\n"
                                     "event.clockticks = event=0xff fixed=0 counters=none\n"));
    watch_backend();
    watched_ops.probe = probe_only_real_events;

    struct user *user = rig_user(0);
    cr_assert_eq(rig_pool("uncore_clock", 0).counters, 1);
    assert_exact_rows(rig_granted(user, pin_cpus(user, .events = "uncore_clock/clockticks/")));
    cr_assert_gt(questions, 0);
}

Test(drivers, a_driver_that_takes_one_event_in_a_group_has_all_its_counters_granted)
{
    rig_start(UNCORE("arm_dmc620_10008c000", "counters = 8\nvalidation = single\n"));
    struct user *user = rig_user(0);

    assert_exact_rows(
        rig_granted(user, pin_cpus(user, .events = "arm_dmc620/event=1/,"
                                                   "arm_dmc620/event=2/,arm_dmc620/event=3/")));
    cr_assert_eq(rig_pool("arm_dmc620_10008c000", 0).free, 5);
}

Test(drivers, a_driver_that_resets_at_open_is_left_alone_while_it_counts)
{
    rig_start(UNCORE("ali_drw_21000", "counters = 16\nvalidation = single\n"));
    struct user *user = rig_user(0);
    struct lease *first =
        rig_reserve(user, .events = "ali_drw/event=1/,ali_drw/event=2/", .scope = PMUC_SYSTEM);
    const unsigned opened = sim_usage(rig.sim, "ali_drw_21000", 0).opened;

    cr_assert_null(pin_cpus(user, .events = "ali_drw/event=3/"));
    assert_mentions(user->errmsg.text, "one lease at a time");
    rig_run(3 * SECOND);
    assert_exact_rows(first);
    cr_assert_eq(sim_usage(rig.sim, "ali_drw_21000", 0).opened, opened);
}

Test(drivers, a_mesh_has_the_counters_of_several_crosspoints)
{
    rig_start(UNCORE("arm_cmn_0",
                     "counters = 8\nselect = 0xff00\n"
                     "event.near = node=0 counters=0-3\nevent.far = node=1 counters=4-7\n"));
    struct user *user = rig_user(0);
    struct lease *near =
        rig_granted(user, pin_cpus(user, .events = "arm_cmn/event=1/,arm_cmn/event=2/,"
                                                   "arm_cmn/event=3/,arm_cmn/event=4/"));

    cr_assert_null(pin_cpus(user, .events = "arm_cmn/event=5/"));
    assert_mentions(user->errmsg.text, "need the same counter or filter");
    assert_exact_rows(rig_granted(user, pin_cpus(user, .events = "arm_cmn/event=5,node=1/")));
    assert_exact_rows(near);
}

Test(drivers, a_flexible_uncore_lease_gives_way_to_a_pin_beside_an_unknown_outsider)
{
    rig_start(UNCORE("box", "counters = 4\n"));
    struct user *user = rig_user(0);
    const struct encoding event = {.type = catalog_find(sim_catalog(rig.sim), "box")->type};
    const struct pmu_open outsider = {
        .encoding = &event, .task = -1, .leader = -1, .flags = PMU_PINNED};

    rig_reserve(user, .events = "box/event=1/,box/event=2/", .scope = PMUC_SYSTEM);
    const int handle = rig.pmu->ops->open(rig.pmu, &outsider);
    assert_exact_rows(rig_granted(user, pin_cpus(user, .events = "box/event=3/,box/event=4/")));
    rig_withdraw(handle);
}

Test(drivers, guests_are_left_out_where_the_driver_demands_it)
{
    rig_start("[machine]\ncpus = 1\n[pmu cpu]\ncounters = 4\nguests = refused\n");
    assert_exact_rows(rig_reserve(rig_user(0), .events = "r110", .pid = rig_job(0)));
}

static int open_without_guests(struct pmu *pmu, const struct pmu_open *open)
{
    cr_assert(open->encoding->type == PERF_TYPE_SOFTWARE ||
              open->encoding->exclude & EXCLUDE_GUEST);
    questions++;
    return real_ops->open(pmu, open);
}

static struct standing standing_on(const char *events)
{
    return (struct standing){.request = PMUC_REQUEST(.events = events, .scope = PMUC_SYSTEM,
                                                     .label = "node", .cpus = "", .hold_pmu = "")};
}

static struct lease *standing_lease(void)
{
    return list_first(&rig.broker->standing_owner.leases, struct lease, client_link);
}

static void announce_drivers(void)
{
    sim_announce_drivers(rig.sim);
    rig_poll();
    rig_run(SECOND);
}

Test(drivers, no_lease_counts_guests_once_kvm_hands_them_the_pmu)
{
    struct standing standing = standing_on("cycles");

    rig_start("amd-zen");
    rig_job(0);
    rig.settings.standing = &standing;
    rig.settings.n_standing = 1;
    rig_reconfigure();

    struct user *user = rig_user(0);
    struct lease *with_guests = rig_reserve(user, .events = "instructions", .scope = PMUC_SYSTEM);
    struct lease *host_only = rig_reserve(user, .events = "branches:H", .scope = PMUC_SYSTEM);

    ((struct source *)catalog_find(sim_catalog(rig.sim), "cpu"))->excludes_guests = true;
    watch_backend();
    watched_ops.open = open_without_guests;
    announce_drivers();
    cr_assert_eq(rig_read(with_guests, 0).status, PMUC_PARTIAL);
    cr_assert_eq(user->notice, PMUC_REVOKED);
    assert_exact_rows(host_only);
    assert_exact_rows(standing_lease());
    assert_exact_rows(rig_reserve(user, .events = "instructions", .scope = PMUC_SYSTEM));
    assert_mentions(rig_read(rig_reserve(user, .events = "cycles:G"), 0).note, "KVM");
    cr_assert_gt(questions, 0);
    rig_stop();
}

Test(drivers, leases_on_a_pmu_that_goes_end_and_standing_ones_wait_for_it)
{
    struct standing standing = standing_on("amd_l3/l3-misses/");

    rig_start("amd-zen");
    rig.settings.standing = &standing;
    rig.settings.n_standing = 1;
    rig_reconfigure();

    struct user *user = rig_user(0);
    struct lease *lease = rig_reserve(user, .events = "amd_l3/l3-lookups/", .scope = PMUC_SYSTEM);

    catalog_remove_source(sim_catalog(rig.sim), "amd_l3");
    announce_drivers();
    cr_assert_eq(rig_read(lease, 0).status, PMUC_PARTIAL);
    cr_assert(standing_lease()->awaits_pmu);
    cr_assert_eq(sim_stats(rig.sim).handles, 0);
    rig_stop();
}
