/* SPDX-License-Identifier: MIT */
/* pmuctl hold: keeps counters empty for a tool that opens its own. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/cli/commands.h"
#include "client/cli/common/broker.h"
#include "client/cli/common/child.h"
#include "client/cli/common/print_error.h"
#include "client/cli/common/signals.h"
#include "client/cli/hold/options.h"

struct hold {
    const struct hold_options *options;
    struct broker broker;
    struct child child;
    struct pmuc_lease *lease;
    bool ended;
    bool outlives_us; /* it is to outlive this process */
};

static int hold_take_notices(struct hold *hold)
{
    struct pmuc_notice notice;
    int result;

    while ((result = pmuc_next_notice(hold->broker.conn, &notice)) > 0) {
        const bool tool_runs = hold->child.pid && !child_has_exited(&hold->child);

        hold->ended |= notice.type == PMUC_ENDED || notice.type == PMUC_REVOKED;
        /* An end is news only to a tool that is still relying on the hold. */
        if (notice.type != PMUC_ENDED || (tool_runs && hold->options->lease.time_limit_ns))
            print_error("hold %" PRIu64 ": %s", notice.lease, notice.message);
        /* A broker that is stopping revokes first. A round trip waits for it to hang up. */
        if (notice.type == PMUC_REVOKED)
            pmuc_read(hold->lease, NULL, 0);
    }
    if (result == -ECONNRESET)
        return fail_with(
            result, "hold %" PRIu64 " has gone with the broker%s; check pmubrokerd and hold again",
            pmuc_lease_id(hold->lease),
            hold->child.pid ? ", and the command runs on without it" : "");
    return print_if_failed(result);
}

static bool hold_is_over(const struct hold *hold)
{
    return hold->child.pid ? child_has_exited(&hold->child) : hold->ended || signals_caught();
}

static int hold_watch(struct hold *hold, int notice_fd)
{
    int result;

    while ((result = hold_take_notices(hold)) == 0 && !hold_is_over(hold))
        signals_sleep(notice_fd, NO_DEADLINE);
    return result;
}

/* A hold whose id nobody learns would be hard to end, so it stays only if the id gets out. */
static int hold_detach(struct hold *hold)
{
    printf("%" PRIu64 "\n", pmuc_lease_id(hold->lease));
    if (fflush(stdout) != 0)
        return EXIT_ERROR;
    if (hold->child.pid && child_release(&hold->child) < 0)
        return child_await(&hold->child);
    hold->child.pid = 0;
    hold->outlives_us = true;
    return EXIT_SUCCESS;
}

static int hold_run(struct hold *hold)
{
    const struct hold_options *options = hold->options;

    if (broker_open(&hold->broker, options->socket) < 0)
        return EXIT_ERROR;

    int notice_fd = print_if_failed(pmuc_fd(hold->broker.conn));
    if (notice_fd < 0 || (options->command && child_fork(&hold->child, options->command) < 0))
        return EXIT_ERROR;
    signals_catch(hold->child.pid);

    const struct pmuc_request request = hold_options_request(options, hold->child.pid);
    if (print_if_failed(pmuc_reserve(hold->broker.conn, &request, &hold->lease)) < 0)
        return EXIT_ERROR;
    if (options->detach)
        return hold_detach(hold);
    if (options->command && child_release(&hold->child) < 0)
        return child_await(&hold->child);
    hold->outlives_us = options->command && request.lifetime == PMUC_FAMILY;
    return hold_watch(hold, notice_fd) < 0 ? EXIT_ERROR : child_await(&hold->child);
}

int hold_main(const char *socket, int argc, char **argv)
{
    struct hold_options options;
    struct hold hold = {.options = &options};
    int result = hold_options_parse(&options, socket, argc, argv);
    int status = result < 0 ? EXIT_ERROR : result == FLAGS_HELPED ? EXIT_SUCCESS : hold_run(&hold);

    if (!hold.outlives_us)
        pmuc_release(hold.lease);
    broker_close(&hold.broker);
    /* After a failure the command may still be running; it is left to finish. */
    child_await(&hold.child);
    hold_options_clear(&options);
    return status;
}
