/* SPDX-License-Identifier: MIT */
/* The arbiter sees many identical task leases as one demand, and they fare as if it saw them all.
 */
#include "tests/unit/rig.h"

enum {
    CROWD = 50
};

TestSuite(dedup, .fini = rig_stop);

static struct lease *crowd[CROWD];
static pid_t jobs[CROWD];

static size_t visible_demands(void)
{
    const struct pool *pool = rig.broker->pools.list[0];

    return pool->input.n_demands - pool->n_reserved;
}

/* The machine has 6 counters. The last job is left running on CPU 0. */
static void crowd_gather(enum pmuc_mode mode, unsigned events)
{
    rig_start("amd-zen");

    struct user *user = rig_user(1);
    for (size_t j = 0; j < CROWD; j++) {
        jobs[j] = rig_job(0);
        crowd[j] = rig_reserve(user, .events = rig_events(0, events), .mode = mode, .pid = jobs[j]);
    }
    rig_release(rig_reserve(user, .events = rig_events(0, 1), .pid = rig_job(1)));
    cr_assert_eq(visible_demands(), 1);
}

Test(dedup, the_last_of_a_crowd_still_keeps_its_counters)
{
    crowd_gather(PMUC_PINNED, 4);

    struct user *monitor = rig_user(0);
    for (size_t j = 0; j < CROWD; j++) {
        cr_assert_null(rig_ask(monitor, .events = rig_events(4, 3), .mode = PMUC_PINNED,
                               .scope = PMUC_SYSTEM));
        cr_assert_eq(monitor->error, -EBUSY);
        rig_release(crowd[j]);
    }
    rig_reserve(monitor, .events = rig_events(4, 3), .mode = PMUC_PINNED, .scope = PMUC_SYSTEM);
}

Test(dedup, a_refusal_counts_every_holder)
{
    crowd_gather(PMUC_PINNED, 4);

    struct user *stranger = rig_user(2);
    stranger->client.identity.rights &= ~(uint32_t)RIGHT_ADMIN;
    stranger->client.identity.is_root = false;
    cr_assert_null(
        rig_ask(stranger, .events = rig_events(4, 3), .mode = PMUC_PINNED, .scope = PMUC_SYSTEM));
    assert_mentions(stranger->errmsg.text, "50 other users' leases hold 200");
}

Test(dedup, a_lease_inside_a_hidden_one_is_planned_with_it)
{
    crowd_gather(PMUC_PINNED, 4);

    struct user *user = rig_user(1);
    const pid_t child = sim_fork(rig.sim, jobs[CROWD / 2], 1);
    cr_assert_null(rig_ask(user, .events = rig_events(4, 3), .mode = PMUC_PINNED, .pid = child));
    cr_assert_eq(user->error, -EBUSY);
    rig_reserve(user, .events = rig_events(4, 2), .mode = PMUC_PINNED, .pid = child);
    cr_assert_eq(visible_demands(), 3);
}

Test(dedup, a_crowd_makes_way_and_is_then_hidden_again)
{
    crowd_gather(PMUC_FLEXIBLE, 6);

    struct lease *monitor =
        rig_reserve(rig_user(2), .events = rig_events(6, 6), .scope = PMUC_SYSTEM, .cpus = "0");
    cr_assert_eq(visible_demands(), CROWD + 1);
    rig_run(3 * SECOND);
    cr_assert_float_eq(rig_coverage(crowd[CROWD - 1], 0), 0.5, 0.03);
    cr_assert_float_eq(rig_coverage(monitor, 0), 0.5, 0.03);

    rig_release(monitor);
    rig_release(rig_reserve(rig_user(2), .events = rig_events(0, 1), .pid = rig_job(1)));
    cr_assert_eq(visible_demands(), 1);
}

Test(dedup, a_hidden_pin_is_told_of_an_outsider_and_recovers_unaided)
{
    crowd_gather(PMUC_PINNED, 6);

    struct lease *victim = crowd[CROWD - 1];
    const int outsider = rig_intrude(0);
    rig_run(3 * SECOND);
    cr_assert_eq(victim->health, PMUC_LOST);
    rig_withdraw(outsider);
    rig_run(5 * SECOND);
    cr_assert_eq(victim->health, PMUC_RESUMED);
    cr_assert_eq(rig_read(victim, 5).status, PMUC_PARTIAL);
}
