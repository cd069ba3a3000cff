/* SPDX-License-Identifier: MIT */
#include <errno.h>
#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/unit/client-fake.h"

#define CGROUP(...) (&PMUC_REQUEST(.events = "a", .scope = PMUC_CGROUP, __VA_ARGS__))

TestSuite(client_cgroup, .init = fake_connect, .fini = fake_close);

static void mount_need(const char *type, char point[PATH_MAX])
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    const struct mntent *entry;

    cr_assert_not_null(table);
    while ((entry = getmntent(table)) && strcmp(entry->mnt_type, type) != 0)
        continue;
    snprintf(point, PATH_MAX, "%s", entry ? entry->mnt_dir : "");
    endmntent(table);
    if (!*point)
        cr_skip_test("no %s file system is mounted", type);
}

static void assert_sends(const struct pmuc_request *request, ino_t inode)
{
    struct pmuc_lease *lease;

    fake_reply(RECORDS(HANDLE(1)));
    cr_assert_eq(pmuc_reserve(fake.conn, request, &lease), 0, "%s", pmuc_last_error());
    fake_receive(WIRE_RESERVE);
    cr_assert_eq(fake.record.request.scope, PMUC_CGROUP);
    cr_assert_eq(fake.fd_inode, inode);
}

Test(client_cgroup, a_cgroup_goes_as_its_directory)
{
    char point[PATH_MAX];
    struct stat top;

    mount_need("cgroup2", point);
    cr_assert_eq(stat(point, &top), 0);
    assert_sends(CGROUP(.cgroup = point), top.st_ino);
    assert_sends(CGROUP(.cgroup = "/"), top.st_ino);
    assert_sends(CGROUP(.cgroup = "."), top.st_ino);
    assert_sends(CGROUP(.cgroup_pattern = "a/*,b"), top.st_ino);
    cr_assert_str_eq(fake.record.request.cgroup_pattern, "a/*,b");
}

Test(client_cgroup, what_is_not_a_cgroup_is_refused)
{
    char point[PATH_MAX];
    char path[PATH_MAX + 16];
    struct pmuc_lease *lease;

    mount_need("cgroup2", point);
    snprintf(path, sizeof path, "%s/no/such", point);
    assert_failure(pmuc_reserve(fake.conn, CGROUP(.cgroup = "no/such"), &lease), ENOENT, path);
    assert_failure(pmuc_reserve(fake.conn, CGROUP(.cgroup = path), &lease), ENOENT, "no cgroup");
    assert_failure(pmuc_reserve(fake.conn, CGROUP(.cgroup = "/proc"), &lease), ENOENT, "no cgroup");
    assert_failure(pmuc_reserve(fake.conn, CGROUP(.cgroup = "cgroup.procs"), &lease), ENOENT,
                   "not a directory");
    assert_failure(pmuc_reserve(fake.conn, CGROUP(.cgroup = ".."), &lease), EINVAL, "leads out");
    cr_assert_not(fake_is_readable(fake.fd));
}

Test(client_cgroup, a_v1_cgroup_is_refused)
{
    char point[PATH_MAX];
    struct pmuc_lease *lease;

    mount_need("cgroup", point);
    assert_failure(pmuc_reserve(fake.conn, CGROUP(.cgroup = point), &lease), EINVAL, "v1 cgroup");
}

Test(client_cgroup, the_fields_must_suit_the_scope)
{
    struct pmuc_conn *conn = fake.conn;
    struct pmuc_lease *lease;

    assert_failure(pmuc_reserve(conn, &PMUC_REQUEST(.cgroup = "/"), &lease), EINVAL, "PMUC_CGROUP");
    assert_failure(pmuc_reserve(conn, &PMUC_REQUEST(.cgroup_pattern = "*"), &lease), EINVAL,
                   "PMUC_CGROUP");
    assert_failure(pmuc_reserve(conn, CGROUP(.cgroup = NULL), &lease), EINVAL, "names no cgroup");
    assert_failure(pmuc_reserve(conn, CGROUP(.cgroup = ""), &lease), EINVAL, "names no cgroup");
    assert_failure(pmuc_reserve(conn, CGROUP(.cgroup_pattern = ""), &lease), EINVAL, "empty");
    assert_failure(pmuc_reserve(conn, CGROUP(.cgroup = "/", .pid = 1), &lease), EINVAL, "no pid");
    cr_assert_not(fake_is_readable(fake.fd));
}

Test(client_cgroup, a_patterns_rows_come_and_go_and_outlive_the_lease)
{
    struct pmuc_snapshot *rows;
    struct pmuc_lease *lease;
    struct pmuc_count row;

    fake_reply(RECORDS(HANDLE(7), COUNT(.name = "a", .scale = 1, .cgroup = "*"),
                       COUNT(.name = "b", .unit = "msec", .scale = 2, .event = 1, .cgroup = "*")));
    cr_assert_eq(pmuc_attach(fake.conn, "all", &lease), 0);
    cr_assert_eq(pmuc_lease_rows(lease), 2);
    assert_failure(pmuc_read(lease, &row, 1), EINVAL, "pmuc_read_all");

    fake_reply(NO_RECORDS);
    cr_assert_eq(pmuc_read_all(lease, &rows), 0);
    cr_assert_eq(pmuc_snapshot_count(rows, 0, &row), 0);
    pmuc_snapshot_free(rows);

    fake_reply(RECORDS(COUNT(.value = 1), COUNT(.value = 2), COUNT(.value = 3)));
    assert_failure(pmuc_read_all(lease, &rows), EPROTO, "3 rows for a lease of 2");
    cr_assert_null(rows);

    fake_reply(RECORDS(COUNT(.cgroup = "x"), COUNT(.cgroup = "x"), COUNT(.cgroup = "y"),
                       COUNT(.value = 4, .cgroup = "y", .cgroup_id = 9, .flags = PMUC_ROW_FINAL)));
    cr_assert_eq(pmuc_read_all(lease, &rows), 0);
    fake_reply(NO_RECORDS);
    cr_assert_eq(pmuc_release(lease), 0);
    cr_assert_eq(pmuc_snapshot_count(rows, 4, &row), 0);
    cr_assert_eq(pmuc_snapshot_count(rows, 3, &row), 1);
    cr_assert_str_eq(row.name, "b");
    cr_assert_str_eq(row.unit, "msec");
    cr_assert_str_eq(row.cgroup, "y");
    cr_assert(row.value == 4 && row.scale == 2 && row.event == 1 && row.cgroup_id == 9);
    cr_assert_eq(row.flags, PMUC_ROW_FINAL);
    pmuc_snapshot_free(rows);
}

Test(client_cgroup, any_lease_can_be_read_whole)
{
    struct pmuc_lease *lease = fake_grant();
    struct pmuc_snapshot *rows;
    struct pmuc_count row;

    fake_reply(RECORDS(COUNT(.value = 1), COUNT(.value = 2)));
    cr_assert_eq(pmuc_read_all(lease, &rows), 0);
    cr_assert_eq(pmuc_snapshot_count(rows, 1, &row), 1);
    cr_assert_eq(row.value, 2);
    cr_assert_str_eq(row.note, "why");
    cr_assert_str_eq(row.cgroup, "");
    pmuc_snapshot_free(rows);

    fake_reply(RECORDS(COUNT(.value = 1), COUNT(.value = 2), COUNT(.value = 3), COUNT(.value = 4)));
    assert_failure(pmuc_read_all(lease, &rows), EPROTO, "4 rows for a lease of 2");
}
