/* SPDX-License-Identifier: MIT */
/* What the history keeps, sums up and shows, and what a crash of the serving process leaves. */
#include <stdio.h>

#include "client/cli/history/since.h"
#include "daemon/base/cleanup.h"
#include "proto/wire.h"
#include "tests/unit/history-rig.h"

static void setup(void)
{
    past_begin();
    past_open();
}

TestSuite(history, .init = setup, .fini = past_end);

static const char *numbered(unsigned number)
{
    static char text[16];

    snprintf(text, sizeof text, "n%u.", number);
    return text;
}

static uint64_t commit(void)
{
    archive_commit(&past.history->archive);
    return past.history->archive.version;
}

Test(history, like_entries_of_one_process_are_summed_up)
{
    for (int i = 0; i < 140; i++)
        past_add(USER(1), "threads");

    const struct found *found = past_find(ADMIN, 0);
    cr_assert(found->n_entries == LIKE_ENTRIES_MAX && found->n_events == 140);
    assert_found(found, "released x1 (why) [9 uid 1 'threads' ]");
    assert_found(found, "released x131 (why) [0 uid 1 'threads' ]");

    past.now += 60 * SECOND;
    past_add(USER(1), "threads");
    assert_found(past_find(ADMIN, 0), "released x1 (why) [141 uid 1 'threads' ]");
}

Test(history, changing_labels_are_summed_up_past_the_burst_and_hide_no_refusal)
{
    for (unsigned i = 0; i < 5000; i++)
        past_add(USER(1), numbered(i));

    const struct found *found = past_find(ADMIN, 0);
    cr_assert(found->n_entries == ACCOUNT_BURST + 2 && found->n_events == 5000);
    cr_assert_gt(found->n_pages, 2);

    struct history_entry refusal = past_entry(USER(1), "refused", "wanted");
    history_add(past.history, &refusal, ENTRY_OF_CONFLICT);
    past_add(USER(2), "wanted");
    past_add(USER(1), "wanted");
    cr_assert_eq(past_find(ADMIN, .label = "wanted")->n_entries, 2);
    past.now += ENTRY_COST;
    past_add(USER(1), "wanted");
    cr_assert_eq(past_find(ADMIN, .label = "wanted")->n_entries, 3);
}

Test(history, a_flood_of_weeks_pushes_out_only_its_own_entries)
{
    for (unsigned i = 0; i < 100; i++)
        past_add(USER(2 + i % 5), numbered(i));
    for (unsigned i = 0; i < 3 * HISTORY_CELLS / 2; i++) {
        past.now += 6 * ENTRY_COST;
        past_add(USER(1), numbered(i));
        commit();
    }
    for (uid_t uid = 2; uid < 7; uid++)
        cr_assert_eq(past_find(USER(uid), 0)->n_entries, 20);
    cr_assert_eq(past_find(USER(1), .label = numbered(0))->n_entries, 0);
    cr_assert_eq(past_find(USER(1), .label = numbered(3 * HISTORY_CELLS / 2 - 1))->n_entries, 1);
    assert_found(past_find(USER(1), 0), "the history is full, and has dropped");
    cr_assert_eq(past_find(USER(1), .since_ns = past.now)->n_notes, 0);

    const uint64_t kept = past_find(ADMIN, 0)->n_events;
    cr_assert_eq(kept + past.history->archive.image->cells->file.n_dropped, past.last_id);
    past_close(true);
    past_open();
    cr_assert_eq(past_find(ADMIN, 0)->n_events, kept);
    cr_assert_eq(lseek(past.files.file, 0, SEEK_END), 4 << 20);
}

Test(history, among_small_accounts_the_oldest_entry_goes)
{
    for (unsigned i = 0; i < HISTORY_CELLS; i++)
        past_add(USER(1 + i), "");
    cr_assert_eq(past_find(USER(1), 0)->n_entries, 0);
    cr_assert_eq(past_find(USER(HISTORY_CELLS - 5000), 0)->n_entries, 1);
}

Test(history, a_crash_goes_back_to_the_last_commit)
{
    struct history_entry grant = past_entry(USER(1), "released", "live"), end = grant;

    history_add_grant(past.history, &grant);
    for (int i = 0; i < 20; i++)
        past_add(USER(1), "sum");

    const uint64_t saved = commit();
    const struct found before = *past_find(ADMIN, 0);

    for (int round = 0; round < 2; round++) {
        history_remove_grant(past.history, &end);
        history_add(past.history, &end, ENTRY_OF_LEASE);
        past_add(USER(1), "sum");
        past_add(USER(1), "sum");
        if (round == 0) {
            past_crash(saved);
            cr_assert_str_eq(past_find(ADMIN, 0)->text, before.text);
        }
    }
    /* This crash comes after the broker's commit, and before the archive has heard of it. */
    past_crash(past.history->archive.version);
    cr_assert_eq(past_find(ADMIN, 0)->n_events, 23);
    assert_found(past_find(ADMIN, .label = "live"), "released x1");
    cr_assert_eq(past_find(ADMIN, .label = "live")->n_entries, 1);
}

Test(history, active_leases_past_the_share_are_counted_and_outlast_a_kill)
{
    for (unsigned i = 0; i < 2000; i++) {
        struct history_entry entry = past_entry(USER(1), "", numbered(i));

        history_add_grant(past.history, &entry);
    }
    cr_assert_lt(past_find(ADMIN, 0)->n_entries, 600);
    cr_assert_eq(past_find(ADMIN, 0)->n_events, 2000);
    for (past.last_id = 300; past.last_id < 1800;) {
        struct history_entry entry = past_entry(USER(1), "released", "");

        history_remove_grant(past.history, &entry);
    }
    commit();
    past_flush();
    past_close(false);
    past_open();

    const struct found *found = past_find(ADMIN, 0);
    cr_assert(found->n_events == 500 && found->n_notes == 1);
    cr_assert(list_is_empty(&past.history->archive.active));
    assert_found(found, "the broker was killed");
    assert_found(found, "interrupted x1");
}

static struct identity contained(uint64_t user_ns, const char *cgroup,
                                 struct membership *membership)
{
    *membership = (struct membership){.cgroup = (char *)cgroup};
    return (struct identity){.uid = 1, .user_ns = user_ns, .membership = membership};
}

Test(history, containers_with_one_uid_see_only_their_own_even_in_sums)
{
    static char long_path[2 * ENTRY_TEXT_MAX], clipped[ENTRY_TEXT_MAX];
    struct membership memberships[5];

    memset(long_path, 'x', sizeof long_path - 1);
    snprintf(clipped, sizeof clipped, "%.*s...", ENTRY_TEXT_MAX - 4, long_path);

    const struct identity a = contained(5, "/a", &memberships[0]),
                          b = contained(5, "/b", &memberships[1]),
                          other_ns = contained(6, "/a", &memberships[2]),
                          deep = contained(5, long_path, &memberships[3]),
                          mimic = contained(5, clipped, &memberships[4]);

    for (unsigned i = 0; i < 1000; i++) {
        past_add(&a, numbered(i));
        past_add(&b, numbered(i));
        past_add(USER(1), numbered(i));
    }
    past_add(&deep, "");
    past_add(ADMIN, "");
    cr_assert_eq(past_find(&a, 0)->n_events, 1000);
    cr_assert_eq(past_find(&b, 0)->n_events, 1000);
    cr_assert_eq(past_find(&other_ns, 0)->n_events, 0);
    cr_assert_eq(past_find(&mimic, 0)->n_events, 0);
    cr_assert_eq(past_find(USER(1), 0)->n_events, 3001);
    cr_assert_eq(past_find(USER(0), 0)->n_events, 0);
    cr_assert_eq(past_find(ADMIN, 0)->n_events, 3002);
}

Test(history, a_filter_tells_nothing_of_a_hidden_party)
{
    struct history_entry entry = past_entry(USER(1), "refused", "mine");

    *history_entry_add_lease(&entry) = (struct pmuc_lease_info){.uid = 2, .label = "secret"};
    history_add(past.history, &entry, ENTRY_OF_CONFLICT);
    cr_assert_eq(past_find(USER(1), 0)->n_leases, 1);
    cr_assert_eq(past_find(USER(1), .label = "secret")->n_entries, 0);
    cr_assert_eq(past_find(USER(1), .flags = PMUC_HISTORY_OF_USER, .uid = 2)->n_entries, 0);
    cr_assert_eq(past_find(USER(2), 0)->n_entries, 0);
    cr_assert_eq(past_find(ADMIN, .label = "secret")->n_leases, 2);
    cr_assert_eq(past_find(ADMIN, .flags = PMUC_HISTORY_OF_USER, .uid = 2)->n_leases, 2);
    cr_assert_eq(past_find(ADMIN, .flags = PMUC_HISTORY_OF_USER, .uid = 3)->n_entries, 0);
}

Test(history, the_message_to_an_admin_is_kept_from_the_same_uid_without_that_right)
{
    past_add(&(struct identity){.uid = 1, .shares_pids = true, .rights = RIGHT_ADMIN}, "");
    assert_found(past_find(USER(1), 0), "released x1 ()");
    assert_found(past_find(ADMIN, 0), "released x1 (why)");
}

Test(history, totals_need_the_rights_that_they_were_counted_with)
{
    const struct identity owner = {.uid = 1, .shares_pids = true, .rights = RIGHT_SYSTEM};
    struct history_entry entry = past_entry(&owner, "released", "");
    const struct record total = {.kind = RECORD_COUNT, .count = {.name = "cycles", .value = 7}};
    uint8_t buffer[256];
    struct wire_writer writer = {buffer, sizeof buffer, 0};

    cr_assert_eq(wire_put(&writer, &total), 0);
    entry.counts = (struct bytes){buffer, writer.length};
    entry.summary.history.n_counts = 1;
    history_add(past.history, &entry, ENTRY_OF_LEASE);
    cr_assert_eq(past_find(&owner, 0)->n_counts, 1);
    cr_assert_eq(past_find(USER(1), 0)->n_entries, 1);
    cr_assert_eq(past_find(USER(1), 0)->n_counts, 0);
}

Test(history, labels_of_the_owners_cgroup_are_for_admins)
{
    struct history_entry entry = past_entry(USER(1), "released", "");

    entry.leases->lease.owner_labels = "name=secret";
    history_add(past.history, &entry, ENTRY_OF_LEASE);
    cr_assert_eq(past_find(ADMIN, .label = "name=secret")->n_entries, 1);
    cr_assert_eq(past_find(USER(1), .label = "name=secret")->n_entries, 0);
}

Test(history, late_labels_reach_no_entry_of_an_earlier_start)
{
    for (int start = 0; start < 2; start++) {
        past_close(true);
        past_open();

        struct history_entry entry = past_entry(USER(1), "released", numbered((unsigned)start));
        entry.head.cgroup_id = 77;
        history_add(past.history, &entry, ENTRY_OF_LEASE);
    }
    history_label_cgroup(past.history, 77, "name=web\nimage=nginx");
    cr_assert_eq(past_find(USER(1), .label = "image=nginx")->n_entries, 1);
    assert_found(past_find(USER(1), .label = "name=web"), "'n1.'");
    cr_assert_eq(past_find(USER(1), .label = "name=we")->n_entries, 0);
}

Test(history, one_account_gets_only_its_share_of_the_log)
{
    struct log_shares *shares = &past.history->log_shares;

    for (int i = 0; i < LOG_SHARE_LINES; i++)
        cr_assert(log_shares_take(shares, USER(1), past.now));
    cr_assert_eq(shares->due_at, NEVER);
    cr_assert(!log_shares_take(shares, USER(1), past.now));
    for (uid_t uid = 2; uid < 50; uid++)
        cr_assert(log_shares_take(shares, USER(uid), past.now));
    cr_assert(!log_shares_take(shares, USER(1), shares->due_at - 1));
    cr_assert(log_shares_take(shares, USER(1), shares->due_at));
    cr_assert_eq(shares->due_at, NEVER);
}

Test(history, since_takes_times_as_people_type_them)
{
    enum {
        MIDNIGHT = 1798671600, /* 2026-12-31, one hour east of Greenwich */
        HOUR = 3600,
        NOW = MIDNIGHT + 12 * HOUR,
    };
    static const struct {
        const char *text;
        int64_t seconds;
    } cases[] = {
        {"2h", NOW - 2 * HOUR},
        {"-2h", NOW - 2 * HOUR},
        {"1.5 hours ago", NOW - 5400},
        {"1h30m", NOW - 5400},
        {"90", NOW - 90},
        {"3d", NOW - 72 * HOUR},
        {"1000y", 0},
        {"now", NOW},
        {"today", MIDNIGHT},
        {"Yesterday", MIDNIGHT - 24 * HOUR},
        {"yesterday 14:00", MIDNIGHT - 10 * HOUR},
        {"09:30", MIDNIGHT + 9 * HOUR + 1800},
        {"23:00", MIDNIGHT - HOUR},
        {"2026-12-30", MIDNIGHT - 24 * HOUR},
        {"2026-12-30 23:59:58", MIDNIGHT - 2},
        {"2026-12-31T00:00:00Z", MIDNIGHT + HOUR},
        {"2026-12-31T03:00:00.000+02:00", MIDNIGHT + 2 * HOUR},
        {"2026-12-31 00:00 UTC", MIDNIGHT + HOUR},
        {"1960-01-01", 0},
        {"@1798671600", MIDNIGHT},
    };
    static const char *const bad[] = {
        "",           "soon",       "2x",         "h",           "2h ago ago", "1h 30",
        "2026-02-30", "2026-13-01", "25:00",      "2026-12-30T", "@",          "0x10",
        "inf",        "1.2.3",      "today soon", "20261230",    "1798671600"};
    const struct timespec now = {NOW, 0};
    uint64_t since;

    setenv("TZ", "CET-1", 1);
    tzset();
    for (size_t c = 0; c < COUNT_OF(cases); c++)
        cr_expect(since_parse(cases[c].text, now, &since) == 0 &&
                      since == (uint64_t)cases[c].seconds * SECOND,
                  "%s", cases[c].text);
    for (size_t b = 0; b < COUNT_OF(bad); b++)
        cr_expect_eq(since_parse(bad[b], now, &since), -EINVAL, "%s", bad[b]);
}
