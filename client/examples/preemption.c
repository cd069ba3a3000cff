/* SPDX-License-Identifier: MIT */
/*
 * An agent's event loop: pins counters on every CPU, yields them to whoever asks, and reports each
 * change until its standard input ends. Usage: preemption [EVENTS]
 */
#include <errno.h>
#include <pmuclient.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Returns 1 to go on, 0 once the lease has ended, or a negative errno. */
static int handle_notices(struct pmuc_conn *conn)
{
    struct pmuc_notice notice;
    int result;

    while ((result = pmuc_next_notice(conn, &notice)) == 1) {
        switch (notice.type) {
        case PMUC_PREEMPTED:
            printf("paused on CPUs %s\n", notice.cpus);
            break;
        case PMUC_RESUMED: /* the lease resumes by itself, with no new request */
            puts("counting");
            break;
        case PMUC_ENDED:
        case PMUC_REVOKED:
            puts(notice.message);
            return 0;
        default: /* later releases may add more */
            puts(notice.message);
        }
    }
    return result < 0 ? result : 1;
}

static int loop(struct pmuc_conn *conn)
{
    struct pollfd fds[] = {{.fd = pmuc_fd(conn), .events = POLLIN},
                           {.fd = STDIN_FILENO, .events = POLLIN}};
    int result = fds[0].fd < 0 ? fds[0].fd : 1;
    char input[256];

    while (result == 1) {
        fflush(stdout);
        if (poll(fds, 2, -1) < 0 && errno != EINTR)
            abort();
        result = handle_notices(conn);
        if (result == 1 && fds[1].revents && read(STDIN_FILENO, input, sizeof input) <= 0)
            result = 0;
    }
    return result;
}

int main(int argc, char **argv)
{
    const struct pmuc_request request =
        PMUC_REQUEST(.events = argc > 1 ? argv[1] : "cycles,instructions", .mode = PMUC_PINNED,
                     .scope = PMUC_SYSTEM, .flags = PMUC_PREEMPTIBLE | PMUC_WAIT);
    struct pmuc_conn *conn;
    struct pmuc_lease *lease;
    struct pmuc_count count;
    int result = pmuc_connect(NULL, &conn);

    if (result == 0)
        result = pmuc_reserve(conn, &request, &lease);
    if (result == 0) {
        puts("counting");
        result = loop(conn);
    }
    if (result == 0)
        result = pmuc_read(lease, &count, 1);
    if (result == 0)
        printf("%s is %s\n", count.name, pmuc_status_name(count.status));
    else
        fprintf(stderr, "preemption: %s\n", pmuc_last_error());
    pmuc_disconnect(conn);
    return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
