/* SPDX-License-Identifier: MIT */
/* One client cannot keep the broker from the rest. A stall here lasts past the test's deadline. */
#include <netinet/in.h>
#include <signal.h>
#include <sys/socket.h>

#include "tests/support/harness.h"
#include "tests/support/raw.h"

/* Its last close waits until `listener` is closed. */
static int lingering_socket(int listener)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    const struct linger linger = {.l_onoff = 1, .l_linger = 1000};
    const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    socklen_t length = sizeof address;
    static const char filler[65536];

    cr_assert(bind(listener, (struct sockaddr *)&address, length) == 0 &&
              getsockname(listener, (struct sockaddr *)&address, &length) == 0 &&
              listen(listener, 1) == 0 && connect(fd, (struct sockaddr *)&address, length) == 0);
    cr_assert_eq(setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger), 0);
    while (send(fd, filler, sizeof filler, MSG_DONTWAIT) > 0)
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
