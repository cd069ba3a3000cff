/* SPDX-License-Identifier: MIT */
/* Cgroup labels, from pmuc_label_cgroup() to the rows, the status and pmuctl's output. */
#include <sys/stat.h>

#include "tests/support/restart.h"

#define POD "name=k8s_app\nimage=cart:2\ncontainer=app\npod=cart-0\nnamespace=shop"

static uint64_t make_cgroup(const char *name)
{
    struct stat status;

    cgroup_make(name);
    cr_assert_eq(stat(cgroup_directory(name), &status), 0);
    return status.st_ino;
}

static struct pmuc_conn *start_broker(const char *config)
{
    need_cgroups();

    struct pmuc_conn *conn = restart_broker_start(
        text("[lease all]\nevents = " FAULTS ",cs\ncgroups = /%s/*\n%s", cgroup_path(""), config));
    client_await_state(conn, "all", "active");
    return conn;
}

/* Reads the standing lease on a new connection. Both rows of the cgroup must agree. */
static const char *read_labels(uint64_t id)
{
    struct pmuc_snapshot *rows;
    struct pmuc_lease *lease;
    struct pmuc_count row;
    const char *found[2] = {"absent", "absent"};

    assert_ok(pmuc_attach(client_connect(), "all", &lease));
    assert_ok(pmuc_read_all(lease, &rows));
    for (size_t r = 0; pmuc_snapshot_count(rows, r, &row) > 0; r++)
        if (row.cgroup_id == id)
            found[row.event] = text("%s", row.cgroup_labels);
    pmuc_snapshot_free(rows);
    cr_assert_str_eq(found[0], found[1]);
    return found[0];
}

RESTART_TEST(labels, outlast_their_cgroup_and_a_restart)
{
    struct pmuc_conn *conn = start_broker("");
    const uint64_t kept = make_cgroup("kept"), gone = make_cgroup("gone");
    const uint64_t cleared = make_cgroup("cleared");

    assert_ok(pmuc_label_cgroup(conn, kept, "name=old"));
    assert_ok(pmuc_label_cgroup(conn, kept, POD));
    assert_ok(pmuc_label_cgroup(conn, cleared, "name=cleared"));
    assert_ok(pmuc_label_cgroup(conn, cleared, NULL));
    cgroup_remove("gone");
    assert_ok(pmuc_label_cgroup(conn, gone, "name=gone\n"));
    for (int round = 0; round < 3; round++) {
        if (round > 0)
            restart_by(way);
        cr_assert_str_eq(read_labels(kept), POD);
        cr_assert_str_eq(read_labels(gone), "name=gone\n");
        cr_assert_str_eq(read_labels(cleared), "");
    }
}

SYSTEM_TEST(labels, need_their_right_and_reach_only_those_who_see_the_cgroup)
{
    struct pmuc_conn *admin = start_broker("[rule bob]\nusers = 1001\nallow = label-cgroups\n");
    const uint64_t id = make_cgroup("a");

    assert_refused(pmuc_label_cgroup(client_connect_as(ALICE), id, "name=a"), -EACCES,
                   "a rule that allows 'label-cgroups'");
    assert_ok(pmuc_label_cgroup(client_connect_as(BOB), id, "name=secret"));
    client_reserve(admin, .events = FAULTS, .scope = PMUC_CGROUP, .cgroup = cgroup_path("a"));
    assert_contains(process_run(0, "pmuctl status").out, "cgroup secret via");
    assert_lacks(process_run(0, text("%s pmuctl status --json", as_user(ALICE))).out, "secret");
    assert_lacks(process_run(0, text("%s pmuctl export --once", as_user(ALICE))).out, "secret");
}

SYSTEM_TEST(labels, of_an_owners_cgroup_are_for_admins)
{
    need_users();

    struct pmuc_conn *admin = start_broker("");

    assert_ok(pmuc_label_cgroup(admin, make_cgroup("a"), "name=secret"));

    const struct blocked_command stat = blocked_command_start(text(
        "sh -c 'echo $$ >%s/cgroup.procs && exec \"$@\"' - %s pmuctl stat --label hers -e " FAULTS,
        cgroup_directory("a"), as_user(ALICE)));
    const char *hers = process_run(0, text("%s pmuctl status --json", as_user(ALICE))).out;

    assert_contains(process_run(0, "pmuctl status").out, "pmuctl in secret");
    assert_contains(hers, "hers");
    assert_lacks(hers, "secret");
    blocked_command_finish(stat, 0);
}

SYSTEM_TEST(labels, show_in_status_stat_and_export)
{
    struct pmuc_conn *conn = start_broker("");
    const char *each = text("pmuctl stat -e cs --for-each-cgroup '%s/*'", cgroup_path(""));

    assert_ok(pmuc_label_cgroup(conn, make_cgroup("c0ffee"), POD));
    assert_ok(pmuc_label_cgroup(conn, make_cgroup("job"), "job=7\nlabel_job=8\nuser=\x1b\xff"));
    make_cgroup("c0ffee/inner");

    const char *status = process_run(0, text("sh -c 'echo $$ >%s/cgroup.procs && exec pmuctl stat "
                                             "-e cs -- pmuctl status'",
                                             cgroup_directory("c0ffee/inner")))
                             .out;
    assert_contains(status, "pmuctl in shop/cart-0/app (cart:2)");
    assert_contains(status, "  shop/cart-0/app (cart:2)\n");
    assert_contains(status, "/job (job=7 label_job=8 user=\\x1b\\xff)\n");
    assert_contains(process_run(0, "pmuctl status --json").out, "\"pod\": \"cart-0\"");

    const char *table = process_run(0, text("%s -- true", each)).err;
    assert_contains(table, " shop/cart-0/app");
    assert_lacks(table, "c0ffee");
    assert_contains(process_run(0, text("%s -x, -- true", each)).err, "/c0ffee,");

    const json_t *row =
        json_array_get(report_rows(process_run(0, text("%s -j -- true", each)).err, 2), 0);
    cr_assert_str_eq(report_string(json_object_get(row, "labels"), "image"), "cart:2");

    const char *metrics = process_run(0, "pmuctl export --once").out;
    assert_contains(metrics, "/c0ffee\",name=\"k8s_app\",image=\"cart:2\",container=\"app\","
                             "pod=\"cart-0\",namespace=\"shop\"} ");
    assert_contains(metrics, ",label_job=\"7\",label_label_job=\"8\",user=\"\\\\x1b\\\\xff\"} ");
}

/* Ids this high belong to no cgroup, so their labels are what a sweep drops. */
SYSTEM_TEST(labels, of_a_cgroup_that_no_lease_counts_survive_sweeps)
{
    struct pmuc_conn *conn = start_broker("");

    make_cgroup("a");
    assert_ok(pmuc_label_cgroup(conn, make_cgroup("a/uncounted"), "name=uncounted"));
    for (uint64_t n = 0; n < 600; n++)
        assert_ok(pmuc_label_cgroup(conn, (UINT64_C(1) << 50) + n, "name=gone"));
    client_reserve(conn, .events = FAULTS, .scope = PMUC_CGROUP,
                   .cgroup = cgroup_path("a/uncounted"));
    assert_contains(process_run(0, "pmuctl status").out, "cgroup uncounted via");
}
