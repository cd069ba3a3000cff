/* SPDX-License-Identifier: MIT */
/* Runs random clients and reloads for $SOAK_SECONDS, beside a pinned lease that must stay exact. */
#include "tests/support/churn.h"
#include "tests/support/harness.h"

enum {
    ROUNDS_PER_LAP = 100,
    HITS = 10,
    EXACT_SLOT = SLOTS - 1, /* no other test watches this slot */
    MEMORY_SLACK_KB = 1024,
};

Test(soak, a_pin_stays_exact_and_the_broker_does_not_grow, .init = harness_begin,
     .fini = harness_end)
{
    const char *seconds = getenv("SOAK_SECONDS");
    const unsigned long start = clock_ms(CLOCK_MONOTONIC);
    const unsigned long length = 1000 * (seconds ? strtoul(seconds, NULL, 10) : 1200);

    need_cpu_scope();
    need_watchpoints();
    need_cgroups();

    const struct puppet exact_target = puppet_start();

    churn_start("", exact_target.pid);

    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *pin = client_reserve(
        conn,
        .events = machine_is_guest() ? text("%s,instructions:u", watchpoints(EXACT_SLOT, 1))
                                     : watchpoints(EXACT_SLOT, 1),
        .mode = PMUC_PINNED, .pid = exact_target.pid);
    unsigned long hits = 0, elapsed = 0;
    int descriptors = 0;
    long settled_kb = 0, kb = 0;

    const char *order = text("hit %d %d", EXACT_SLOT, HITS);

    while (elapsed < length) {
        for (int round = 0; round < ROUNDS_PER_LAP; round++) {
            churn_round(conn, machine_is_guest() ? 100000 : 40000);
            puppet_do(exact_target, order);
            assert_exact(pin, 0, hits += HITS);
            assert_status(client_read(pin, pmuc_lease_rows(pin) - 1), PMUC_EXACT);
        }
        churn_settle(conn, 1);
        elapsed = clock_ms(CLOCK_MONOTONIC) - start;
        /* The first lap may leave behind what the broker allocates on first use. */
        descriptors = descriptors ? descriptors : churn_descriptors();
        WAIT_UNTIL(churn_descriptors() <= descriptors, "from %d descriptors to %d", descriptors,
                   churn_descriptors());
        kb = process_memory_kb(broker_pid());
        if (elapsed < length / 4 || !settled_kb)
            settled_kb = kb > settled_kb ? kb : settled_kb;
    }
    printf("soak: %lu s, %lu clients; %d descriptors, then %d; %ld kB in the first quarter, then "
           "%ld\n",
           elapsed / 1000, hits / HITS, descriptors, churn_descriptors(), settled_kb, kb);
    cr_assert_leq(kb, settled_kb + MEMORY_SLACK_KB);
    churn_report();
    fflush(stdout);
    harness_pass();
}
