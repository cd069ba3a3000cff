/* SPDX-License-Identifier: MIT */
/* The keeper and its serving process among signals, odd standard descriptors and repeated kills. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "tests/support/harness.h"
#include "tests/support/raw.h"

/* Repeats the signal until the serving process has exited. */
static void server_end_with(int number)
{
    struct pollfd exited = {(int)syscall(SYS_pidfd_open, broker_pid(), 0), POLLIN, 0};

    cr_assert_geq(exited.fd, 0);
    do
        syscall(SYS_pidfd_send_signal, exited.fd, number, NULL, 0);
    while (ppoll(&exited, 1, &(struct timespec){.tv_nsec = 20000}, NULL) == 0);
    close(exited.fd);
}

/* systemd and a terminal signal every process, and the keeper then passes its own signal on. */
SYSTEM_TEST(keeper, a_second_signal_does_not_cut_the_stop_short)
{
    need_counting();
    broker_start();

    struct pmuc_lease *lease = client_reserve(client_connect(), .events = "task-clock");
    struct pmuc_count count;

    server_end_with(SIGTERM);
    broker_stop();
    assert_returns(pmuc_read(lease, &count, 1), 0);
    cr_assert_eq(count.reasons, PMUC_GAP_REVOKED);
}

static void lease_outlive_server_under(const char *redirections)
{
    need_counting();
    broker_start_under(text("sh -c 'mkfifo log; exec %s; exec \"$@\"' sh", redirections), "", "");
    server_end_with(SIGKILL); /* frees the lowest descriptors for the lease */

    struct pmuc_lease *lease = client_reserve(client_connect(), .events = "task-clock");
    struct pmuc_count count;

    server_end_with(SIGKILL);
    assert_returns(pmuc_read(lease, &count, 1), 0);
    cr_assert_eq(count.status, PMUC_EXACT);
}

SYSTEM_TEST(keeper, outlives_the_reader_of_its_log)
{
    lease_outlive_server_under("3<>log 2>log 3<&-");
}

SYSTEM_TEST(keeper, needs_no_standard_descriptors)
{
    lease_outlive_server_under("<&- >&-");
}

/* Sends requests until the broker has a reply that does not fit. Returns how many. */
static size_t socket_fill(int fd)
{
    size_t sent = 0;

    cr_assert_eq(fcntl(fd, F_SETFL, O_NONBLOCK), 0);
    for (size_t before = SIZE_MAX; sent != before; process_await_sleep(broker_pid()))
        for (before = sent; raw_send(fd, raw_with_handle(WIRE_CANCEL, 1), -1, 0) == 0;)
            sent++;
    return sent;
}

SYSTEM_TEST(keeper, a_reply_that_waited_through_one_kill_is_not_repeated_after_another)
{
    broker_start();

    const int fd = raw_connect_and_greet();
    size_t unanswered = socket_fill(fd);

    process_suspend(broker_pid());
    while (recv(fd, NULL, 0, MSG_TRUNC) > 0)
        unanswered--;
    cr_assert_eq(fcntl(fd, F_SETFL, 0), 0);
    server_end_with(SIGKILL);
    for (; unanswered; unanswered--)
        assert_returns(raw_receive(fd), 0);
    server_end_with(SIGKILL);
    assert_returns(raw_call(fd, raw_with_handle(WIRE_READ, 1)), -ENOENT);
}
