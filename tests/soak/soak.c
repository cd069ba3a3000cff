/* SPDX-License-Identifier: MIT */
/*
 * Runs random clients, reloads and visitors for $SOAK_SECONDS, beside a pinned lease that must stay
 * exact. The first half has restarts and crashes. A new serving process has a new heap, which would
 * hide a leak, so one process serves the whole second half.
 */
#include <sys/param.h>
#include <sys/stat.h>

#include "tests/soak/visitors.h"
#include "tests/support/churn.h"
#include "tests/support/restart.h"
#include "tests/unit/dice.h"

enum {
    ROUNDS_PER_LAP = 100,
    ROUNDS_PER_VISITOR = 2,
    ROUNDS_PER_RESTART = 12,
    HITS = 10,
    EXACT_SLOT = SLOTS - 1, /* no other test watches this slot */
    MEMORY_SLACK_KB = 1024,
    HISTORY_KB = 4096,
    FILLERS_MAX = 10000,
};

static struct pmuc_conn *conn;
static struct puppet exact_target;
static struct pmuc_lease *pin;
static unsigned long rounds, replacements[RESTART_WAYS];

struct footprint {
    long descriptors, server_kb, keeper_kb, state_kb;
};

static bool history_is_full(void)
{
    const struct pmuc_history_query query = {.size = sizeof query, .label = "no such label"};
    struct pmuc_snapshot *history;
    struct pmuc_history_entry note;

    assert_ok(pmuc_get_history(conn, &query, &history));

    const bool is_full =
        pmuc_snapshot_history(history, 0, &note) > 0 && strstr(note.reason, "history is full");
    pmuc_snapshot_free(history);
    return is_full;
}

/* A history that is full from the start has no reason to grow, and must drop entries throughout. */
static void history_fill(void)
{
    const char *events = "cs";

    for (int e = 0; e < 16; e++)
        events = text("%s,cs/name=e%0200d/", events, e);
    for (unsigned n = 1; n % 100 || !history_is_full(); n++) {
        struct pmuc_lease *lease = client_reserve(conn, .events = events, .pid = exact_target.pid);
        const uint64_t id = pmuc_lease_id(lease);

        cr_assert_lt(n, FILLERS_MAX, "the history does not fill up");
        assert_ok(pmuc_detach(lease, NULL));
        assert_ok(pmuc_release_detached(conn, id));
    }
}

static void assert_history_is_bounded(void)
{
    struct stat file;

    cr_assert_eq(stat(text("%s.history", broker_socket()), &file), 0);
    cr_assert_leq(file.st_size, 1024L * HISTORY_KB);
    /* The memfd has a few fields besides the file's cells. */
    cr_assert_leq(churn_memfds_kb("pmubroker history"), HISTORY_KB + 64);
}

static void lap_run(bool with_restarts)
{
    static struct dice dice = {4};
    const char *order = text("hit %d %d", EXACT_SLOT, HITS);

    for (int round = 0; round < ROUNDS_PER_LAP; round++) {
        churn_round(conn, machine_is_guest() ? 100000 : 40000);
        if (with_restarts && dice_one_in(&dice, ROUNDS_PER_RESTART)) {
            const enum restart_way way = dice_roll(&dice, RESTART_WAYS);

            restart_by(way);
            replacements[way]++;
        }
        if (dice_one_in(&dice, ROUNDS_PER_VISITOR))
            visitors_step();
        puppet_do(exact_target, order);
        assert_exact(pin, 0, HITS * ++rounds);
        assert_status(client_read(pin, pmuc_lease_rows(pin) - 1), PMUC_EXACT);
    }
    visitors_end_all();
    churn_settle(conn, 1);
    assert_history_is_bounded();
}

static struct footprint footprint_measure(void)
{
    return (struct footprint){churn_descriptors(), process_memory_kb(broker_pid()),
                              process_memory_kb(broker_keeper()),
                              churn_memfds_kb("pmubroker state")};
}

static void footprint_raise(struct footprint *most, struct footprint now)
{
    most->descriptors = MAX(most->descriptors, now.descriptors);
    most->server_kb = MAX(most->server_kb, now.server_kb);
    most->keeper_kb = MAX(most->keeper_kb, now.keeper_kb);
    most->state_kb = MAX(most->state_kb, now.state_kb);
}

/* The first quarter shows what the broker allocates on first use, and no later lap may add to it.
 */
static void half_run(unsigned long length_ms, bool with_restarts)
{
    const unsigned long start = clock_ms(CLOCK_MONOTONIC);
    struct footprint first = {0}, last;

    do {
        lap_run(with_restarts);
        footprint_raise(&first, footprint_measure());
    } while (clock_ms(CLOCK_MONOTONIC) - start < length_ms / 4);
    do {
        lap_run(with_restarts);
        WAIT_UNTIL(churn_descriptors() <= first.descriptors, "from %ld descriptors to %d",
                   first.descriptors, churn_descriptors());
    } while (clock_ms(CLOCK_MONOTONIC) - start < length_ms);
    last = footprint_measure();
    cr_log_info("%s, %lu s: descriptors %ld, %ld; server %ld, %ld kB; keeper %ld, %ld kB; saved "
                "state %ld, %ld kB",
                with_restarts ? "with restarts" : "one serving process",
                (clock_ms(CLOCK_MONOTONIC) - start) / 1000, first.descriptors, last.descriptors,
                first.server_kb, last.server_kb, first.keeper_kb, last.keeper_kb, first.state_kb,
                last.state_kb);
    cr_assert_leq(last.server_kb, first.server_kb + MEMORY_SLACK_KB);
    cr_assert_leq(last.keeper_kb, first.keeper_kb + MEMORY_SLACK_KB);
    cr_assert_leq(last.state_kb, first.state_kb + MEMORY_SLACK_KB);
}

Test(soak, a_pin_stays_exact_and_the_broker_does_not_grow, .init = harness_begin,
     .fini = harness_end)
{
    const char *seconds = getenv("SOAK_SECONDS");
    const unsigned long length_ms = 1000 * (seconds ? strtoul(seconds, NULL, 10) : 1200);

    need_cpu_scope();
    need_watchpoints();
    need_cgroups();
    exact_target = puppet_start();
    churn_start(VISITORS_CONFIG, exact_target.pid);
    conn = client_connect();
    visitors_start(conn);
    history_fill();
    pin = client_reserve(conn,
                         .events = text("%s%s", watchpoints(EXACT_SLOT, 1),
                                        machine_is_guest() ? ",instructions:u" : ""),
                         .mode = PMUC_PINNED, .pid = exact_target.pid);
    half_run(length_ms / 2, true);
    half_run(length_ms / 2, false);

    /* These also show that the serving process never died by itself. */
    cr_assert_eq(client_total(conn, "restarts", "", ""), replacements[ON_REQUEST]);
    cr_assert_eq(client_total(conn, "crashes", "", ""), replacements[BY_KILL]);
    cr_assert(replacements[ON_REQUEST] && replacements[BY_KILL]);
    cr_log_info("%lu random clients, %lu restarts, %lu kills", rounds, replacements[ON_REQUEST],
                replacements[BY_KILL]);
    churn_report();
    visitors_report();
    harness_pass();
}
