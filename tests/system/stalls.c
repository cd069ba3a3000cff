/* SPDX-License-Identifier: MIT */
/* One client cannot keep the broker from the rest. A stall here lasts past the test's deadline. */
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "tests/support/harness.h"
#include "tests/support/raw.h"

/* The last close() of the returned socket blocks until `listener` is closed. */
static int lingering_socket(int listener)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    const struct linger linger = {.l_onoff = 1, .l_linger = 1000};
    const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    socklen_t length = sizeof address;
    static const char zeros[65536];

    cr_assert(bind(listener, (struct sockaddr *)&address, length) == 0 &&
              getsockname(listener, (struct sockaddr *)&address, &length) == 0 &&
              listen(listener, 1) == 0 && connect(fd, (struct sockaddr *)&address, length) == 0);
    cr_assert_eq(setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger), 0);
    while (send(fd, zeros, sizeof zeros, MSG_DONTWAIT) > 0)
        continue;
    return fd;
}

SYSTEM_TEST(stalls, a_passed_descriptor_that_is_slow_to_close)
{
    broker_start();

    const int sender = raw_connect_and_greet();
    const int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const int passed = lingering_socket(listener);

    kill(broker_pid(), SIGSTOP);
    cr_assert_eq(raw_send(sender, raw_bare(WIRE_STATUS), passed, 1), 0);
    close(passed);
    kill(broker_pid(), SIGCONT);
    cr_assert_eq(raw_receive(sender), 0);
    cr_assert_eq(client_leases(client_connect()), 0);
    close(listener);
}

SYSTEM_TEST(stalls, one_user_leaves_descriptors_for_another)
{
    need_users();
    broker_start_under("confine -n 1024:1024", "", "");

    struct pmuc_conn *alice = client_connect_as(ALICE);
    const struct puppet hers = puppet_start_under(as_user(ALICE));
    const struct puppet his = puppet_start_under(as_user(BOB));
    const struct pmuc_request request =
        PMUC_REQUEST(.events = "faults:u,faults:u,faults:u", .pid = hers.pid);
    struct pmuc_lease *lease;
    int refusal = 0;

    for (int n = 0; n < 1024 && !refusal; n++)
        refusal = pmuc_reserve(alice, &request, &lease);
    assert_refused(refusal, -EDQUOT, "descriptors");
    client_reserve(client_connect_as(BOB), .events = "faults:u", .pid = his.pid);
}

SYSTEM_TEST(stalls, a_name_lookup_that_hangs_in_a_reload)
{
    need_mount_namespace();
    broker_start();
    text_to_file("broker.conf", "[rule late]\ngroups = late\nallow = kernel\n");
    cr_assert(mkfifo("group", 0644) == 0 && mount("group", "/etc/group", NULL, MS_BIND, NULL) == 0);
    kill(broker_pid(), SIGHUP);
    for (int client = 0; client < 3; client++)
        cr_assert_eq(client_leases(client_connect()), 0);

    /* This open returns only once the lookup has opened the other end. */
    const int group = open("group", O_WRONLY | O_CLOEXEC);

    cr_assert(group >= 0 && umount2("/etc/group", MNT_DETACH) == 0);
    close(group);
}

SYSTEM_TEST(stalls, forks_of_a_task_with_a_thousand_leases)
{
    /* An unprivileged broker locks a ring for each lease, which exceeds RLIMIT_MEMLOCK here. */
    need_root();
    need_counting();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    const struct puppet job = puppet_start();
    struct pmuc_lease *lease = NULL;

    for (int n = 0; n < 1000; n++)
        lease = client_reserve(conn, .events = FAULTS, .pid = job.pid);
    for (int n = 0; n < 100; n++)
        cr_assert_eq(puppet_do(job, "child-hit 0 1"), 0);

    const struct pmuc_count faults = client_read(lease, 0);

    assert_status(faults, PMUC_EXACT);
    cr_assert_geq(faults.value, 100);
}

SYSTEM_TEST(stalls, an_attach_to_a_server_that_starts_threads_and_children)
{
    const char *copies = FAULTS "," FAULTS "," FAULTS "," FAULTS;
    unsigned exact = 0;

    need_counting();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    const struct puppet server = puppet_start();

    cr_assert_eq(puppet_do(server, "idlers 200"), 0);
    for (int attach = 0; attach < 10; attach++) {
        struct pmuc_count rows[4];

        cr_assert_eq(puppet_do(server, "serve 0 1"), 0);

        struct pmuc_lease *lease =
            client_reserve(conn, .events = copies, .pid = server.pid, .flags = PMUC_STOPPED);

        cr_assert_eq(puppet_do(server, "serve"), 0);
        assert_ok(pmuc_start(lease));
        cr_assert_eq(puppet_do(server, "serve 0 1"), 0);
        cr_assert_eq(puppet_do(server, "nap 10"), 0);
        cr_assert_eq(puppet_do(server, "serve"), 0);
        process_await_sleep(server.pid);
        cr_assert_geq(pmuc_read(lease, rows, 4), 0);
        exact += rows[0].status == PMUC_EXACT;
        for (int r = 1; r < 4 && rows[0].status == PMUC_EXACT; r++)
            cr_assert_eq(rows[r].value, rows[0].value);
        assert_ok(pmuc_release(lease));
    }
    cr_assert_geq(exact, 5);
}
