/* SPDX-License-Identifier: MIT */
/* Leases that need many descriptors: one for each event on each CPU or thread. */
#include "tests/support/harness.h"

static const char *many_events(unsigned count)
{
    const char *events = "faults";

    while (--count)
        events = text("%s,faults", events);
    return events;
}

SYSTEM_TEST(descriptors, six_events_on_256_cpus_with_a_soft_limit_of_1024)
{
    need_root();
    broker_start_under("confine -n 1024:4096", "", "--simulate cpus-256");

    const char *stat = "confine -n 1024:1024 pmuctl stat --pinned --strict -a -A -j -e cycles,"
                       "instructions,branches,branch-misses,cache-references,cache-misses -- true";

    report_rows(process_run(0, stat).err, (size_t)6 * 256);
}

SYSTEM_TEST(descriptors, a_real_lease_goes_past_the_soft_limit_and_costs_its_client_none)
{
    need_root();
    need_counting();
    broker_start_under("confine -n 64:4096", "", "");

    const struct blocked_command stat = blocked_command_start(
        text("confine -n 16:16 pmuctl stat --strict -j -e %s", many_events(100)));

    cr_assert_geq(broker_descriptors("[perf_event]"), 100);
    report_rows(blocked_command_finish(stat, 0).err, 100);
}

SYSTEM_TEST(descriptors, at_the_hard_limit_the_refusal_has_the_number_and_nothing_is_kept)
{
    const unsigned limit = 200 + 8 * (unsigned)sysconf(_SC_NPROCESSORS_CONF);
    const unsigned threads = limit / 100 + 1;
    /* Any user but root reaches their own share of the descriptors before the hard limit. */
    const int refusal = geteuid() == 0 ? -EMFILE : -EDQUOT;

    need_watchpoints();
    broker_start_under(text("confine -n %u:%u", limit, limit), "", "");

    struct pmuc_conn *conn = client_connect();
    const struct puppet job = puppet_start(), crowd = puppet_start();
    struct pmuc_lease *lease = client_reserve(conn, .events = watchpoints(0, 1), .pid = job.pid);

    /* The pidfd that came with the request is closed only after the reply. */
    assert_exact(lease, 0, 0);

    const int before = broker_descriptors("");

    for (unsigned i = 1; i < threads; i++)
        puppet_do(crowd, "thread");
    /* A warm-up event may still be in `before`, so one refusal could hide a leak of one. */
    for (int round = 0; round < 3; round++)
        assert_refused(client_ask(conn, .events = many_events(100), .pid = crowd.pid), refusal,
                       "descriptors");
    assert_contains(pmuc_last_error(), "needs 100 for each thread");
    process_kill(crowd.pid);
    WAIT_UNTIL(broker_descriptors("") <= before, "the broker had %d descriptors, and has %d",
               before, broker_descriptors(""));
    cr_assert_eq(client_leases(conn), 1);
    puppet_do(job, "hit 0 100");
    assert_exact(lease, 0, 100);
    assert_ok(client_ask(conn, .events = many_events(20), .pid = job.pid));
    process_run(0, "pmuctl status");
}
