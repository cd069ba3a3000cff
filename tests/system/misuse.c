/* SPDX-License-Identifier: MIT */
/* A caller's mistakes get an error from the library, and leave its leases intact. */
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "tests/support/harness.h"

SYSTEM_TEST(misuse, null_arguments_are_refused)
{
    need_counting();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    const struct pmuc_request request = PMUC_REQUEST(.events = "cs");
    struct pmuc_lease *lease = client_reserve_request(conn, &request), *other;
    struct pmuc_snapshot *snapshot;
    struct pmuc_count count;
    struct pmuc_notice notice;

    assert_returns(pmuc_connect(NULL, NULL), -EINVAL);
    assert_returns(pmuc_reserve(NULL, &request, &other), -EINVAL);
    assert_returns(pmuc_reserve(conn, &request, NULL), -EINVAL);
    assert_returns(pmuc_adopt(conn, 1, NULL), -EINVAL);
    assert_returns(pmuc_attach(conn, "name", NULL), -EINVAL);
    assert_returns(pmuc_read_sized(lease, NULL, 1, sizeof count), -EINVAL);
    assert_returns(pmuc_peek_sized(NULL, &count, 1, NULL, sizeof count), -EINVAL);
    assert_returns(pmuc_read_all(lease, NULL), -EINVAL);
    assert_returns(pmuc_read_all(NULL, &snapshot), -EINVAL);
    assert_returns(pmuc_add_sized(NULL, &count, sizeof count), -EINVAL);
    assert_returns(pmuc_interval_sized(NULL, &count, &count, sizeof count), -EINVAL);
    assert_returns(pmuc_get_status(conn, NULL), -EINVAL);
    assert_returns(pmuc_fd(NULL), -EINVAL);
    assert_returns(pmuc_next_notice_sized(NULL, &notice, sizeof notice), -EINVAL);

    assert_ok(pmuc_get_status(conn, &snapshot));
    assert_returns(pmuc_snapshot_count_sized(snapshot, 0, NULL, 0), -EINVAL);
    assert_returns(pmuc_snapshot_pool_sized(snapshot, 0, NULL, 0), -EINVAL);
    assert_returns(pmuc_snapshot_lease_sized(snapshot, 0, NULL, 0), -EINVAL);
    assert_returns(pmuc_snapshot_total_sized(snapshot, 0, NULL, 0), -EINVAL);
    assert_returns(pmuc_snapshot_event_sized(snapshot, 0, NULL, 0), -EINVAL);
    assert_returns(pmuc_snapshot_encoding_sized(snapshot, 0, NULL, 0), -EINVAL);
    pmuc_snapshot_free(snapshot);

    cr_assert_eq(client_leases(conn), 1);
    assert_status(client_read(lease, 0), PMUC_EXACT);
}

SYSTEM_TEST(misuse, another_programs_socket_is_named_as_such)
{
    const struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = "stream"};
    const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct pmuc_conn *conn;

    assert_ok(bind(fd, (const struct sockaddr *)&address, sizeof address));
    assert_ok(listen(fd, 1));
    assert_returns(pmuc_connect(address.sun_path, &conn), -EPROTOTYPE);
    assert_contains(pmuc_last_error(), "some other program's socket");
    close(fd);
}

SYSTEM_TEST(misuse, running_out_of_descriptors_leaves_no_lease_behind)
{
    need_counting();
    broker_start();

    struct pmuc_conn *conn = client_connect(), *second;
    struct rlimit limit;

    assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
    assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}));

    const int connected = pmuc_connect(NULL, &second);
    const int watched = pmuc_fd(conn);
    const int paged = client_ask(conn, .events = "cs", .refresh_ns = 10000000);

    assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
    assert_returns(connected, -EMFILE);
    assert_returns(watched, -EMFILE);
    assert_returns(paged, -EMFILE);
    cr_assert_eq(client_leases(conn), 0);
    cr_assert_geq(pmuc_fd(conn), 0);
}
