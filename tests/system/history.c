/* SPDX-License-Identifier: MIT */
/* `pmuctl history`, through restarts, crashes, stops and kills of a real broker. */
#include <sys/mount.h>
#include <sys/stat.h>

#include "tests/support/restart.h"

#define FAULTS "page-faults:u"
#define PIN(job, first, count)                                                                     \
    .events = watchpoints(first, count), .mode = PMUC_PINNED, .pid = (job).pid

static json_t *history_as(const char *wrapper, const char *flags)
{
    return report_document(process_run(0, text("%s pmuctl history --json %s", wrapper, flags)).out);
}

static json_t *entries(const char *flags)
{
    return json_object_get(history_as("", flags), "entries");
}

/* Returns the one entry with that outcome. */
static json_t *entry_in(json_t *list, const char *outcome)
{
    json_t *found = NULL, *entry;
    size_t index;

    json_array_foreach(list, index, entry)
    {
        if (strcmp(report_string(entry, "outcome"), outcome) != 0)
            continue;
        cr_assert_null(found, "two are %s: %s", outcome, json_dumps(list, 0));
        found = entry;
    }
    cr_assert(found, "none is %s: %s", outcome, json_dumps(list, 0));
    return found;
}

static json_t *first_of(const json_t *entry, const char *key)
{
    json_t *first = json_array_get(json_object_get(entry, key), 0);

    cr_assert(first, "no '%s' in %s", key, json_dumps(entry, 0));
    return first;
}

static uint64_t events_in(json_t *list, const char *outcome)
{
    uint64_t n = 0;
    json_t *entry;
    size_t index;

    json_array_foreach(list, index, entry)
    {
        if (strcmp(report_string(entry, "outcome"), outcome) == 0)
            n += (uint64_t)report_number(entry, "count");
    }
    return n;
}

static void assert_conflicts_have_both_parties(void)
{
    json_t *all = entries("--since 1h");
    const json_t *preempted = entry_in(all, "preempted"), *refused = entry_in(all, "refused");

    cr_assert_str_eq(report_string(preempted, "label"), "meek");
    cr_assert_eq(report_number(preempted, "uid"), ALICE);
    cr_assert_str_eq(report_string(first_of(preempted, "by"), "label"), "bold");
    cr_assert_eq(report_number(first_of(preempted, "by"), "uid"), 0);
    cr_assert_str_eq(report_string(refused, "label"), "late");
    cr_assert_eq(report_number(refused, "uid"), ALICE);
    cr_assert_str_eq(report_string(first_of(refused, "by"), "label"), "bold");
    assert_contains(report_string(refused, "reason"), "not enough");
    assert_contains(process_run(0, "pmuctl history --label late").out,
                    "refused by lease 2 of root (uid 0, pid");

    /* Alice was told neither whose lease it was, nor its label. */
    const char *own = process_run(0, text("%s pmuctl history --json", as_user(ALICE))).out;
    assert_contains(own, "\"preempted\"");
    assert_contains(own, "other users' lease holds");
    assert_lacks(own, "bold");
    assert_lacks(own, "\"uid\": 0");
    cr_assert_eq(json_array_size(json_object_get(history_as(as_user(BOB), ""), "entries")), 0);
}

SYSTEM_TEST(history, refusal_and_preemption_outlast_a_restart_a_crash_and_a_stop)
{
    need_watchpoints();
    need_users();

    struct pmuc_conn *root = restart_broker_start(""), *alice = client_connect_as(ALICE);
    const struct puppet job = puppet_start_under(as_user(ALICE));

    client_reserve(alice, PIN(job, 0, 2), .flags = PMUC_PREEMPTIBLE, .label = "meek");
    client_reserve(root, PIN(job, 4, 4), .label = "bold");
    assert_returns(client_ask(alice, PIN(job, 8, 1), .label = "late"), -EBUSY);
    assert_conflicts_have_both_parties();
    for (enum restart_way way = ON_REQUEST; way < RESTART_WAYS; way++) {
        restart_by(way);
        assert_conflicts_have_both_parties();
        cr_assert_eq(events_in(entries(""), "active"), 2);
    }
    broker_stop();
    broker_start();
    assert_conflicts_have_both_parties();
    cr_assert_eq(events_in(entries(""), "broker-stopped"), 2);
    cr_assert_eq(json_array_size(entries(text("--user %d", ALICE))), 3);
    cr_assert_eq(json_array_size(entries("--since now")), 0);
    cr_assert_eq(json_array_size(json_object_get(history_as("", ""), "notes")), 0);
}

SYSTEM_TEST(history, a_kill_at_any_system_call_loses_and_doubles_nothing)
{
    enum {
        ROUNDS = 60
    };

    need_counting();

    struct trap *trap = restart_trap();
    struct pmuc_conn *conn = restart_broker_start("");
    const struct puppet job = puppet_start();

    for (long round = 1; round <= ROUNDS; round++) {
        trap->countdown = 2 * round - round % 2;
        assert_ok(client_ask(conn, .events = FAULTS, .pid = job.pid));
        assert_returns(client_ask(conn, .events = "no-such-event"), -ENOENT);
        trap->countdown = 0;
    }

    json_t *all = entries("");
    cr_assert_gt(client_total(conn, "crashes", "", ""), ROUNDS / 4);
    cr_assert_eq(events_in(all, "released"), ROUNDS, "%s", json_dumps(all, 0));
    cr_assert_eq(events_in(all, "refused"), ROUNDS);
    cr_assert_eq(events_in(all, "active") + events_in(all, "interrupted"), 0);
}

static bool file_mentions(const char *path, const char *word)
{
    const struct outcome grep = process_finish(process_start(text("grep -q %s %s", word, path)));

    return grep.status == 0;
}

SYSTEM_TEST(history, a_lease_that_was_live_at_a_kill_is_there_beside_its_reused_id)
{
    need_counting();
    broker_start_with("", "--state-dir var/lib");
    client_reserve(client_connect(), .events = FAULTS, .label = "doomed");
    WAIT_UNTIL(file_mentions("var/lib/history", "doomed"), "nothing was written");
    broker_kill();
    unlink(text("%s.state", broker_socket())); /* as a reboot does */
    broker_start_with("", "--state-dir var/lib");
    assert_contains(broker_log(), "did not stop in order");
    client_reserve(client_connect(), .events = FAULTS, .label = "next");

    json_t *all = history_as("", "");
    const json_t *old = entry_in(json_object_get(all, "entries"), "interrupted"),
                 *new = entry_in(json_object_get(all, "entries"), "active");

    cr_assert_str_eq(report_string(old, "label"), "doomed");
    cr_assert_str_eq(report_string(new, "label"), "next");
    cr_assert_eq(report_number(old, "id"), report_number(new, "id"));
    assert_contains(report_string(first_of(all, "notes"), "reason"), "was killed");
    cr_assert_neq(access(text("%s.history", broker_socket()), F_OK), 0);
}

SYSTEM_TEST(history, totals_of_detached_leases_are_kept_with_their_status)
{
    need_watchpoints();
    broker_start();

    const struct puppet brief = puppet_start(), lasting = puppet_start();
    const char *stat = text("pmuctl stat --detach --pinned -e %s", watchpoints(0, 1));

    process_run(0, text("%s --label brief -p %d", stat, brief.pid));
    process_run(0, text("%s --label lasting -p %d", stat, lasting.pid));
    puppet_do(brief, "hit 0 123");
    puppet_do(lasting, "hit 0 45");
    puppet_finish(brief);
    cr_assert_str_eq(report_string(entry_in(entries(""), "active"), "lifetime"), "detached");
    broker_stop();
    broker_start();

    const json_t *whole = first_of(entry_in(entries(""), "target-gone"), "totals"),
                 *cut = first_of(entry_in(entries(""), "broker-stopped"), "totals");

    cr_assert_eq(report_number(whole, "value"), 123);
    cr_assert_str_eq(report_string(whole, "status"), "exact");
    cr_assert_eq(report_number(cut, "value"), 45);
    cr_assert_str_eq(report_string(cut, "status"), "partial");
    assert_contains(process_run(0, "pmuctl history --label brief").out,
                    text("totals: 123 %s%s (exact)", watchpoints(0, 1), geteuid() ? ":u" : ""));
}

SYSTEM_TEST(history, a_revoked_lease_has_its_cpus_its_cgroup_and_its_revoker)
{
    struct stat status;

    need_cgroups();
    need_cpu_scope();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    const char *path = cgroup_make("job");
    struct pmuc_lease *lease = client_reserve(conn, .events = FAULTS, .scope = PMUC_CGROUP,
                                              .cgroup = path, .cpus = "0", .label = "a\x1b[2J\nb");

    process_run(0, text("pmuctl revoke %" PRIu64, pmuc_lease_id(lease)));
    cr_assert_eq(stat(cgroup_directory("job"), &status), 0);
    assert_ok(pmuc_label_cgroup(conn, status.st_ino, "name=web\nimage=nginx"));

    const json_t *entry = entry_in(entries("--label name=web"), "revoked");
    const char *table = process_run(0, "pmuctl history").out;

    cr_assert_str_eq(report_string(entry, "label"), "a\x1b[2J\nb");
    cr_assert_str_eq(report_string(entry, "cpus"), "0");
    cr_assert_str_eq(report_string(entry, "cgroup"), text("/%s", path));
    cr_assert_str_eq(report_string(first_of(entry, "by"), "command"), "pmuctl");
    assert_contains(table, "cgroup web (nginx)");
    assert_contains(table, "a\\x1b[2J\\x0ab");
    for (const char *const *verb = (const char *const[]){"granted", "reclaimed", NULL}; *verb;
         verb++)
        assert_contains(
            broker_log(),
            text("%s: flexible, label 'a\\x1b[2J\\x0ab', CPUs 0, cgroup /%s;", *verb, path));
}

SYSTEM_TEST(history, a_flood_leaves_room_in_the_history_and_in_the_log)
{
    need_users();
    broker_start_with("[defaults]\nallow = system\n", "--simulate arm-server");

    struct pmuc_conn *alice = client_connect_as(ALICE);

    for (int i = 0; i < 1500; i++)
        assert_ok(client_ask(alice, .events = "cycles", .scope = PMUC_SYSTEM, .cpus = "0",
                             .label = text("flood-%d", i)));
    assert_ok(client_ask(client_connect_as(BOB), .events = "cycles", .scope = PMUC_SYSTEM,
                         .label = "quiet"));
    assert_contains(broker_log(), "reclaimed: flexible, label 'quiet'");
    assert_lacks(broker_log(), "dropped");

    json_t *flood = entries(text("--user %d", ALICE));
    cr_assert_eq(events_in(flood, "released"), 1500);
    cr_assert_lt(json_array_size(flood), 600);
    entry_in(entries("--label quiet"), "released");
}

SYSTEM_TEST(history, a_container_with_the_same_uid_sees_nothing)
{
    need_counting();
    need_users();
    broker_start();
    process_run(0, text("%s pmuctl stat --label outside -e " FAULTS " -- true", as_user(ALICE)));
    assert_contains(process_run(0, text("%s pmuctl history", as_user(ALICE))).out, "outside");
    assert_lacks(process_run(0, text("%s -P pmuctl history", as_user(ALICE))).out, "outside");
    assert_lacks(process_run(0, "confine -P pmuctl history").out, "outside");
}

SYSTEM_TEST(history, by_default_it_is_in_var_lib_even_if_that_is_full_or_read_only)
{
    need_counting();
    need_mount_namespace();
    mkdir("/var", 0755);
    cr_assert(mount("none", "/run", "tmpfs", 0, NULL) == 0 &&
              mount("none", "/var", "tmpfs", 0, "size=64k") == 0);
    setenv("PMUBROKER_SOCKET", PMUC_DEFAULT_SOCKET, 1);
    broker_start_with("[broker]\nrotation_interval = kernel\n", "");
    process_finish(process_start("dd if=/dev/zero of=/var/filler bs=4096"));

    struct pmuc_conn *conn = client_connect();
    for (int i = 0; i < 400; i++)
        assert_ok(client_ask(conn, .events = FAULTS, .label = text("%d", i)));
    WAIT_UNTIL(strstr(broker_log(), "cannot write /var/lib/pmubroker/history (No space"),
               "no failure was logged");
    assert_contains(process_run(0, "pmuctl history").out, "No space left");
    cr_assert(unlink("/var/filler") == 0 && mount(NULL, "/var", NULL, MS_REMOUNT, "size=8m") == 0);
    broker_stop();

    cr_assert_eq(mount(NULL, "/var", NULL, MS_REMOUNT | MS_RDONLY, NULL), 0);
    broker_start_with("[broker]\nrotation_interval = kernel\n", "");
    assert_ok(client_ask(client_connect(), .events = FAULTS));
    cr_assert_eq(events_in(entries(""), "released"), 401);
    assert_contains(broker_log(), "Read-only file system");
    assert_contains(process_run(0, "pmuctl history").out, "Read-only file system");
}

SYSTEM_TEST(history, bad_flags_are_explained)
{
    broker_start_with("", "--simulate arm-server");
    assert_contains(process_run(125, "pmuctl history --since soon").err, "such as 2h, yesterday");
    assert_contains(process_run(125, "pmuctl history --user no-such-user").err, "no user");
    assert_contains(process_run(125, text("pmuctl history --label %03000d", 0)).err, "2048 bytes");
}
