/* SPDX-License-Identifier: MIT */
/* `pmuctl stat --detach` and `--collect`, and the library calls behind them. */
#include <sys/stat.h>

#include "tests/support/exporter.h"
#include "tests/support/restart.h"

#define IPC_CONFIG "[metrics]\nipc = instructions / cycles\nghz = cycles / duration_time / 1e9\n"

/* `prefix` is "" or that of as_user(). */
static uint64_t detach(const char *prefix, const char *flags)
{
    const struct outcome outcome =
        process_run(0, text("%s pmuctl stat --detach %s", prefix, flags));
    const uint64_t id = strtoull(outcome.out, NULL, 10);

    cr_assert_str_eq(outcome.out, text("%" PRIu64 "\n", id));
    cr_assert_str_empty(outcome.err);
    return id;
}

static const char *collect_as(const char *prefix, int status, uint64_t id, const char *flags)
{
    return process_run(status, text("%s pmuctl stat --collect %" PRIu64 " %s", prefix, id, flags))
        .err;
}

static const char *collect(uint64_t id, const char *flags)
{
    return collect_as("", 0, id, flags);
}

static void assert_row(const json_t *rows, size_t index, const char *status, double value)
{
    const json_t *row = json_array_get(rows, index);

    cr_assert_str_eq(report_string(row, "status"), status);
    cr_assert_eq(report_number(row, "counter-value"), value, "row %zu has %f", index,
                 report_number(row, "counter-value"));
}

static uint64_t age_of(struct pmuc_conn *conn, uint64_t id)
{
    struct pmuc_snapshot *totals;
    struct pmuc_lease_info info;

    assert_ok(pmuc_read_detached(conn, id, &totals));
    assert_returns(pmuc_snapshot_lease(totals, 0, &info), 1);
    pmuc_snapshot_free(totals);
    return info.age_ns;
}

SYSTEM_TEST(detach, totals_and_elapsed_time_are_those_at_the_targets_end)
{
    need_watchpoints();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    const struct puppet job = puppet_start();
    const uint64_t id = detach(
        "", text("--label job --pinned -e %s,duration_time -p %d", watchpoints(0, 1), job.pid));

    assert_state(conn, "job", "active");
    puppet_do(job, "hit 0 42");
    puppet_finish(job);
    client_await_state(conn, "job", "ended");
    cr_assert_eq(client_pool(conn, "debug").free, 4);
    assert_contains(process_run(125, text("pmuctl revoke %" PRIu64, id)).err, "--collect");

    const uint64_t age = age_of(conn, id);
    const json_t *rows = report_rows(collect(id, "-j --strict"), 2);

    assert_row(rows, 0, "exact", 42);
    assert_row(rows, 1, "exact", (double)age);
    assert_state(conn, "job", "absent");
    assert_contains(collect_as("", 125, id, ""), "pmuctl history");
}

SYSTEM_TEST(detach, a_failed_write_loses_nothing)
{
    need_watchpoints();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    const struct puppet job = puppet_start();
    const char *flags = text("-e %s -p %d", watchpoints(0, 1), job.pid);

    assert_contains(process_run(125, text("sh -c 'pmuctl stat --detach %s >/dev/full'", flags)).err,
                    "not kept");
    cr_assert_eq(client_leases(conn), 0);

    const uint64_t id = detach("", flags);
    puppet_do(job, "hit 0 5");
    assert_contains(collect_as("", 125, id, "-o /dev/full"), "keeps its totals");
    assert_contains(collect_as("", 125, id, "-o missing/totals"), "keeps its totals");
    assert_contains(collect_as("", 125, id, "-A"), "no row for each CPU");
    process_run(125, text("sh -c 'pmuctl stat --collect %" PRIu64 " 2>/dev/full'", id));
    puppet_do(job, "hit 0 2");
    cr_assert_str_empty(collect(id, "-x, -o totals"));
    collect_as("", 125, id, "-o totals");
    assert_contains(text_of_file("totals"), "\n7,,mem:");
    cr_assert_eq(client_pool(conn, "debug").free, 4);
}

SYSTEM_TEST(detach, cpus_keep_their_rows_names_and_metrics)
{
    need_root();
    node_start(NODE_CONFIG IPC_CONFIG);

    const uint64_t by_cpu = detach("", "-A -C 1,2 --metric-only -M ipc");
    const uint64_t by_socket = detach("", "-A -C 0 --all-user -e instructions");
    const uint64_t whole = detach("", "-C 0 -M ghz --time-limit 20ms --label limited");

    client_await_state(client_connect(), "limited", "ended");
    text_to_file("broker.conf", NODE_CONFIG);
    process_run(0, "pmuctl reload");
    cr_assert_str_eq(collect(by_cpu, "-x,"), "cpu,ipc,ipc status,ipc error,\n"
                                             "CPU1,1.50,exact,0.00,\nCPU2,1.50,exact,0.00,\n");

    const char *socket = collect(by_socket, "-x, --per-socket");
    cr_assert_str_eq(report_field(socket, 0, 0), "S0");
    cr_assert_str_eq(report_field(socket, 0, 4), "instructions");

    const char *table = collect(whole, "");
    assert_contains(table, "Performance counter stats for 'CPU(s) 0'");
    assert_contains(table, " ghz\n");
    assert_contains(table, "seconds time elapsed");
}

CGROUP_TEST(detach, cgroups_keep_their_rows_after_their_removal)
{
    cgroup_start_broker(method, "");

    const char *path = cgroup_make("a");
    const uint64_t one = detach("", text("-e " FAULTS " -G %s", path));
    const uint64_t each = detach("", text("-e " FAULTS " --for-each-cgroup %s", cgroup_path("*")));
    struct pmuc_conn *conn = client_connect();

    cgroup_make("b");
    age_of(conn, each);
    cgroup_task_run_once("a", 10);
    cgroup_task_run_once("b", 200);
    cgroup_remove("a");
    age_of(conn, each); /* a read must not use up the removed cgroup's rows */
    assert_contains(collect(one, "-x,"), text("10,," FAULTS ",%s,", path));

    const json_t *rows = report_rows(collect(each, "-j"), 2);
    assert_row(rows, 0, "exact", 10);
    assert_row(rows, 1, "exact", 200);
    cr_assert_str_eq(report_string(json_array_get(rows, 1), "cgroup"), cgroup_path("b"));
}

SYSTEM_TEST(detach, flags_that_cannot_work_are_refused)
{
    static const char *const cases[][2] = {
        {"--detach -I 100", "intervals"},
        {"--detach --timeout 100", "--time-limit"},
        {"--detach -j", "give the flag to --collect"},
        {"--detach --per-thread", "each new thread"},
        {"--detach touch ran", "runs no command"},
        {"--detach -p 1,2", "one for each"},
        {"--detach -e cycles:D,instructions", "--pinned"},
        {"--detach -e cycles,instructions -G a,b", "--for-each-cgroup"},
        {"--detach -e cycles --export jobs", "one cgroup"},
        {"--export jobs", "add --detach"},
        {"--collect 1", "not a detached lease"},
        {"--collect 0", "whole number"},
        {"--collect 1 2", "one id"},
        {"--collect 1 -M ipc", "--metrics"},
        {"--collect 1 --detach", "--detach"},
    };

    need_root();
    assert_contains(process_run(125, "pmuctl stat --detach -e cs").err, "needs a running broker");
    node_start(NODE_CONFIG);
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
        const struct outcome outcome = process_run(125, text("pmuctl stat %s", cases[c][0]));

        assert_contains(outcome.err, cases[c][1]);
        cr_assert_str_empty(outcome.out);
    }
    cr_assert_eq(client_leases(client_connect()), 1);
}

SYSTEM_TEST(detach, only_the_owner_and_admins_collect)
{
    need_users();
    broker_put_on_public_path();
    broker_start();

    const struct puppet job = puppet_start_under(as_user(ALICE));
    const char *flags = text("-e " FAULTS " -p %d", job.pid);
    const uint64_t first = detach(as_user(ALICE), flags), second = detach(as_user(ALICE), flags);
    struct pmuc_conn *bob = client_connect_as(BOB);
    struct pmuc_snapshot *totals;
    struct pmuc_lease *lease;

    assert_contains(collect_as(as_user(BOB), 125, first, ""), "no detached lease");
    assert_returns(pmuc_release_detached(bob, first), -ENOENT);
    assert_returns(pmuc_read_exported(bob, first, &totals), -ENOENT);
    cr_assert_eq(client_leases(bob), 0);
    assert_refused(pmuc_adopt(client_connect_as(ALICE), first, &lease), -EINVAL, "detached");
    collect_as(as_user(ALICE), 0, first, "");
    collect(second, "");
    collect_as(as_user(ALICE), 125, detach("", flags), "");
}

RESTART_TEST(detach, leases_survive_running_or_ended)
{
    need_watchpoints();

    struct pmuc_conn *conn = restart_broker_start("[metrics]\nanswer = 42 + 0 * faults\n");
    const struct puppet job = puppet_start(), done = puppet_start();
    const uint64_t running = detach("", text("-e %s -M answer -p %d", watchpoints(0, 1), job.pid));
    const uint64_t ended =
        detach("", text("--label done -e %s -p %d", watchpoints(0, 1), done.pid));

    puppet_do(job, "hit 0 40");
    puppet_do(done, "hit 0 3");
    puppet_finish(done);
    client_await_state(conn, "done", "ended");

    const uint64_t age = age_of(conn, ended);
    restart_by(way);
    puppet_do(job, "hit 0 1");
    cr_assert_eq(age_of(conn, ended), age);
    assert_row(report_rows(collect(ended, "-j"), 1), 0, "exact", 3);

    const json_t *rows = report_rows(collect(running, "-j"), 3);
    assert_row(rows, 0, "exact", 41);
    cr_assert_eq(report_number(json_array_get(rows, 2), "metric-value"), 42);
}

SYSTEM_TEST(detach, an_exported_lease_is_scraped_even_after_it_is_collected)
{
    need_users();
    broker_put_on_public_path();
    cgroup_start_broker("kernel", text("[metrics]\nanswer = 42 + 0 * cs\n"
                                       "[lease node]\nevents = cs\n"
                                       "[rule exporter]\nusers = %d\nread_standing = jobs\n"
                                       "allow = any-cgroup\n",
                                       ALICE));

    const char *path = cgroup_make("a");
    const char *flags = text("-e " FAULTS " -M answer -G %s --export", path);
    const char *scrape = text("%s pmuctl export --once", as_user(ALICE));
    struct stat directory;

    cr_assert_eq(stat(cgroup_directory("a"), &directory), 0);
    assert_ok(pmuc_label_cgroup(client_connect(), directory.st_ino, "job_id=7\n"));

    const uint64_t id = detach("", text("%s jobs", flags));
    assert_contains(process_run(125, text("pmuctl stat --detach %s jobs", flags)).err, "already");
    assert_contains(process_run(125, text("pmuctl stat --detach %s node", flags)).err, "standing");
    assert_contains(
        process_run(125, text("%s pmuctl stat --detach %s hers", as_user(ALICE), flags)).err,
        "'admin'");
    cgroup_task_run_once("a", 25);
    collect_as(as_user(ALICE), 125, id, "");
    assert_lacks(process_run(0, text("%s pmuctl export --once", as_user(BOB))).out, "jobs");
    cgroup_remove("a");
    collect(id, "");
    assert_lacks(process_run(0, "pmuctl status").out, path);

    const char *metrics = process_run(0, scrape).out;
    const char *place = text("cgroup=\"/%s\",cgroup_id=\"%ju\",id=\"/%s\",job_id=\"7\"}", path,
                             (uintmax_t)directory.st_ino, path);
    cr_assert_eq(
        metrics_value(metrics,
                      text("pmubroker_events_total{lease=\"jobs\",event=\"" FAULTS "\",%s", place)),
        25);
    cr_assert_eq(metrics_value(metrics, text("pmubroker_metric_value{lease=\"jobs\","
                                             "metric=\"answer\",since=\"grant\",%s",
                                             place)),
                 42);
}

static struct cgroup_task job_task_start(const char *cgroup, uid_t uid)
{
    const struct cgroup_task task = cgroup_task_start(cgroup);

    cgroup_task_do(task, .becomes = uid);
    cgroup_task_do(task, .faults = 1);
    process_await_sleep(task.pid);
    return task;
}

#define ON(name) .scope = PMUC_CGROUP, .cgroup = cgroup_path(name)

SYSTEM_TEST(detach, a_user_counts_their_jobs_cgroup_and_only_their_tasks_in_it)
{
    need_users();
    broker_put_on_public_path();
    cgroup_start_broker("bpf", text("[rule profiler]\nusers = %d\nallow = sampling\n", ALICE));
    cgroup_make("hers");
    cgroup_make("hers/step");
    cgroup_make("his");
    cgroup_make("roots");

    const struct cgroup_task hers = job_task_start("hers/step", ALICE);
    const struct cgroup_task helper = cgroup_task_start("hers"), his = job_task_start("his", BOB);
    struct pmuc_conn *alice = client_connect_as(ALICE);
    const char *flags = text("-e " FAULTS " -G %s", cgroup_path("hers"));

    cgroup_task_start("roots");
    assert_refused(client_ask(alice, ON("his"), .events = FAULTS), -EACCES, "no job of theirs");
    assert_returns(client_ask(alice, ON("roots"), .events = FAULTS), -EACCES);
    assert_returns(client_ask(alice, ON(""), .events = FAULTS), -EACCES);
    assert_returns(client_ask(alice, .scope = PMUC_CGROUP, .cgroup = "/", .events = FAULTS),
                   -EACCES);
    assert_refused(client_ask(alice, ON("hers"), .events = FAULTS, .sample_period = 1), -EACCES,
                   "any-cgroup");
    assert_refused(client_ask(alice, ON("hers"), .mode = PMUC_HOLD, .hold_pmu = "breakpoint",
                              .hold_counters = 1),
                   -EACCES, "any-cgroup");

    const uint64_t alone = detach(as_user(ALICE), flags), shared = detach(as_user(ALICE), flags);
    cgroup_task_do(hers, .faults = 30);
    process_await_sleep(hers.pid);
    assert_row(report_rows(collect_as(as_user(ALICE), 0, alone, "-j"), 1), 0, "exact", 30);
    age_of(alice, shared);
    cgroup_task_do(helper, .faults = 500);
    cgroup_move("hers", his.pid);
    cgroup_task_do(his, .faults = 7000);
    assert_row(report_rows(collect_as(as_user(ALICE), 0, shared, "-j"), 1), 0, "partial", 30);
}
