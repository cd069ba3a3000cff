/* SPDX-License-Identifier: MIT */
/* What an ordinary user may ask of a broker that runs as root. */
#include "tests/support/harness.h"

enum {
    USER = 65534
};

static pid_t roots_process;
static uint64_t roots_lease;

static struct pmuc_conn *connect_or_exit(void)
{
    struct pmuc_conn *conn;

    if (pmuc_connect(NULL, &conn) < 0)
        _exit(ENOTCONN);
    return conn;
}

static void broker_start_as_root(void)
{
    need_users();
    broker_start();
    roots_process = puppet_start().pid;
}

static int count_self(void)
{
    struct pmuc_lease *lease;
    struct pmuc_count count;
    int rc = pmuc_reserve(connect_or_exit(), &PMUC_REQUEST(.events = "task-clock"), &lease);

    if (rc < 0)
        return rc;
    loop_run(100000);
    rc = pmuc_read(lease, &count, 1);
    if (rc < 0)
        return rc;
    /* The name shows that the count leaves out the kernel. */
    if (strcmp(count.name, "task-clock:u") != 0)
        return -EBADMSG;
    return count.status == PMUC_EXACT && count.value > 0 ? 0 : -ENODATA;
}

SYSTEM_TEST(access, user_counts_their_own_process_in_user_mode)
{
    broker_start_as_root();
    assert_ok(process_call_as(USER, count_self));
}

static int count_roots_process(void)
{
    return client_ask(connect_or_exit(), .events = "task-clock:u", .pid = roots_process);
}

static int count_roots_thread(void)
{
    return client_ask(connect_or_exit(), .events = "task-clock:u", .pid = roots_process,
                      .scope = PMUC_THREAD);
}

SYSTEM_TEST(access, user_is_refused_another_users_process)
{
    broker_start_as_root();
    assert_returns(process_call_as(USER, count_roots_process), -EACCES);
    assert_returns(process_call_as(USER, count_roots_thread), -EACCES);
    assert_ok(process_call_as(0, count_roots_process));
}

static int count_cpus(void)
{
    return client_ask(connect_or_exit(), .events = "cpu-clock:u", .scope = PMUC_SYSTEM);
}

static int count_kernel(void)
{
    return client_ask(connect_or_exit(), .events = "page-faults:k");
}

SYSTEM_TEST(access, user_is_refused_cpu_scope_and_kernel_mode)
{
    need_cpu_scope();
    broker_start_as_root();
    assert_returns(process_call_as(USER, count_cpus), -EACCES);
    assert_returns(process_call_as(USER, count_kernel), -EACCES);
    assert_ok(process_call_as(0, count_cpus));
    assert_ok(process_call_as(0, count_kernel));
}

static int reload(void)
{
    return pmuc_reload(connect_or_exit());
}

static int revoke_roots_lease(void)
{
    return pmuc_revoke(connect_or_exit(), roots_lease);
}

SYSTEM_TEST(access, admin_requests_need_root)
{
    broker_start_as_root();

    struct pmuc_conn *conn = client_connect();

    roots_lease = pmuc_lease_id(client_reserve(conn, .events = "task-clock"));
    assert_returns(process_call_as(USER, reload), -EACCES);
    assert_returns(process_call_as(USER, revoke_roots_lease), -EACCES);
    cr_assert_eq(client_leases(conn), 1);
    assert_ok(process_call_as(0, reload));
    assert_ok(process_call_as(0, revoke_roots_lease));
    cr_assert_eq(client_leases(conn), 0);
}

static int find_a_lease(void)
{
    struct pmuc_snapshot *status;
    struct pmuc_lease_info info;
    int rc = pmuc_get_status(connect_or_exit(), &status);

    if (rc < 0)
        return rc;
    return pmuc_snapshot_lease(status, 0, &info) == 1 ? 0 : -ENOENT;
}

SYSTEM_TEST(access, status_hides_other_users_leases)
{
    broker_start_as_root();
    client_reserve(client_connect(), .events = "task-clock");
    assert_returns(process_call_as(USER, find_a_lease), -ENOENT);
    assert_ok(process_call_as(0, find_a_lease));
}
