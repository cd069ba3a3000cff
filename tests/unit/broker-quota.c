/* SPDX-License-Identifier: MIT */
/* Quotas and standing leases where time and CPUs have to be under the test's control. */
#include <stdio.h>

#include "daemon/broker/standing.h"
#include "daemon/policy/rules.h"
#include "tests/unit/rig.h"

TestSuite(quota, .fini = rig_stop);

static struct user *limited_user(enum limit limit, int64_t most)
{
    struct user *user = rig_user(1000);
    struct identity *identity = &user->client.identity;

    identity->is_limited = true;
    for (enum limit each = 0; each < LIMITS; each++)
        identity->limits[each] = each == limit ? most : UNLIMITED;
    return user;
}

Test(quota, ended_family_leases_give_way_to_new_ones)
{
    rig_start("amd-zen");

    struct user *user = limited_user(LIMIT_LEASES, 2);
    for (int round = 0; round < 5; round++) {
        const pid_t job = rig_job(0);

        rig_reserve(user, .events = "cycles", .pid = job, .lifetime = PMUC_FAMILY);
        rig_leave(user);
        sim_exit(rig.sim, job);
    }
    rig_reserve(user, .events = "cycles");
    rig_reserve(user, .events = "cycles");
    cr_assert_null(rig_ask(user, .events = "cycles"));
    cr_assert_eq(user->error, -EDQUOT);
}

Test(quota, lease_cut_short_by_policy_is_partial_from_then_on)
{
    rig_start("amd-zen");

    struct user *user = limited_user(LIMIT_LEASE_TIME, 10 * MILLISECOND);
    const pid_t job = rig_job(0);
    struct lease *asked =
        rig_reserve(user, .events = "cycles", .pid = job, .time_limit_ns = 5 * MILLISECOND);
    struct lease *cut = rig_reserve(user, .events = "cycles", .pid = job);

    rig_run(20 * MILLISECOND);
    cr_assert_eq(user->notice, PMUC_REVOKED);
    cr_assert_eq(rig_read(asked, 0).status, PMUC_EXACT);

    const struct pmuc_count first = rig_read(cut, 0), second = rig_read(cut, 0);
    cr_assert(first.status == PMUC_PARTIAL && first.value == 30000000);
    cr_assert_gt(second.gaps, first.gaps);
}

Test(quota, loop_time_is_remembered_across_connections)
{
    const struct identity identity = {.uid = 1000, .is_limited = true};
    struct user_quotas quotas;

    user_quotas_init(&quotas);
    struct user_quota *quota = user_quotas_take(&quotas, &identity);
    user_quota_spend_time(quota, 200 * MICROSECOND, 10 * SECOND);
    cr_assert_eq(user_quota_delay(quota, 10 * SECOND), 0);
    user_quota_spend_time(quota, SECOND + 100 * MICROSECOND, 10 * SECOND);
    const uint64_t delay = user_quota_delay(quota, 10 * SECOND);
    cr_assert(delay > 499 * MILLISECOND && delay < 501 * MILLISECOND);
    user_quotas_release(&quotas, quota);

    quota = user_quotas_take(&quotas, &identity);
    cr_assert_eq(user_quota_delay(quota, 10 * SECOND), delay);
    user_quotas_release(&quotas, quota);
}

Test(quota, standing_lease_waits_for_its_cpu_and_cannot_be_attached_once_revoked)
{
    static struct standing node = {
        .request = {.events = "cycles",
                    .scope = PMUC_SYSTEM,
                    .cpus = "3",
                    .label = "node",
                    .hold_pmu = ""},
    };
    const struct identity root = {.rights = RIGHTS_ALL};
    struct lease *lease;
    struct errmsg errmsg;

    rig_start("amd-zen");
    sim_set_online(rig.sim, 3, false);
    rig.settings.standing = &node;
    rig.settings.n_standing = 1;
    rig_reconfigure();
    cr_assert_eq(standing_find(rig.broker, &root, "node", &lease, &errmsg), -ENOENT);
    sim_set_online(rig.sim, 3, true);
    rig_poll();
    cr_assert_eq(standing_find(rig.broker, &root, "node", &lease, &errmsg), 0);

    broker_end_lease(rig.broker, lease, RECLAIM_REVOKED, "revoked");
    cr_assert_eq(standing_find(rig.broker, &root, "node", &lease, &errmsg), -ENOENT);
    rig_reconfigure();
    cr_assert_eq(standing_find(rig.broker, &root, "node", &lease, &errmsg), 0);
}

Test(quota, max_pinned_is_not_a_sum_over_processes)
{
    rig_start("amd-zen");

    struct user *user = limited_user(LIMIT_PINNED, 2);

    for (int rank = 0; rank < 8; rank++)
        rig_reserve(user, .events = rig_events(0, 2), .mode = PMUC_PINNED, .pid = rig_job(-1));
    cr_assert_null(
        rig_ask(user, .events = rig_events(0, 3), .mode = PMUC_PINNED, .pid = rig_job(-1)));
    cr_assert_eq(user->error, -EDQUOT);
}

static struct user *sampler_on_256_cpus(void)
{
    rig_start("cpus-256");

    struct user *user = rig_user(1000);
    const struct settings settings = {.defaults.allow = RIGHT_OWN_TASKS | RIGHT_SAMPLING};
    struct identity *identity = &user->client.identity;

    identity->is_root = false;
    identity->membership = &(struct membership){0};
    rules_assign(&settings, &(struct paranoid_group){0}, 256, identity);
    identity->membership = NULL;
    cr_assert(identity->is_limited);
    return user;
}

Test(quota, the_built_in_limits_let_64_ranks_record_on_256_cpus)
{
    struct user *user = sampler_on_256_cpus();

    for (int rank = 0; rank < 64; rank++)
        rig_reserve(user, .events = "cycles:u", .sample_frequency = 1000, .pid = rig_job(-1));
}

Test(quota, the_built_in_limits_let_256_threads_be_recorded_on_256_cpus)
{
    struct user *user = sampler_on_256_cpus();
    const pid_t job = rig_job(-1);

    for (int thread = 1; thread < 256; thread++)
        sim_start_thread(rig.sim, job);
    rig_ask(user, .events = "cycles:u", .sample_frequency = 1000, .pid = job);
    while (user->error == -EINPROGRESS)
        rig_run(MILLISECOND);
    cr_assert_eq(user->error, 0, "%s", user->errmsg.text);
}
