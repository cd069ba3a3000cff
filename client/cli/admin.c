/* SPDX-License-Identifier: MIT */
#include "client/cli/admin.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "client/cli/common/command.h"
#include "client/cli/common/print_error.h"

/* A new binary may hang, and be given up, before the broker answers. */
#define RESTART_TIMEOUT_NS (120 * NS_PER_SECOND)

int revoke_main(const char *socket, int argc, char **argv)
{
    const struct flag flags[] = {SOCKET_FLAG(&socket), {0}};
    const struct syntax syntax = {
        "pmuctl revoke", "[FLAGS] ID\n\nEnds a lease. Another user's needs admin rights.", {flags}};
    int first = flags_parse(&syntax, argc, argv);
    char *end;

    if (first <= 0)
        return flags_exit_status(first);
    if (argc - first != 1)
        return fail_with(EXIT_ERROR, "revoke takes one lease id; see 'pmuctl status'");

    errno = 0;
    uint64_t id = strtoull(argv[first], &end, 10);
    if (!isdigit((unsigned char)*argv[first]) || *end || errno)
        return fail_with(EXIT_ERROR, "'%s' is not a lease id; see 'pmuctl status'", argv[first]);

    struct broker broker = {0};
    int result = broker_open(&broker, socket, COMMAND_TIMEOUT_NS);
    if (result >= 0)
        result = print_if_failed(pmuc_revoke(broker.conn, id));
    broker_close(&broker);
    return result < 0 ? EXIT_ERROR : EXIT_SUCCESS;
}

static int admin_run(struct command *command, int (*request)(struct pmuc_conn *conn),
                     uint64_t timeout_ns, int argc, char **argv)
{
    const int parsed = command_parse(command, argc, argv);

    if (parsed <= 0)
        return flags_exit_status(parsed);

    int result = broker_open(&command->broker, command->socket, timeout_ns);
    if (result >= 0)
        result = print_if_failed(request(command->broker.conn));
    broker_close(&command->broker);
    return result < 0 ? EXIT_ERROR : EXIT_SUCCESS;
}

int reload_main(const char *socket, int argc, char **argv)
{
    struct command command = {
        "pmuctl reload",
        "[FLAGS]\n\nHas the broker read its configuration again. Needs admin rights.",
        .socket = socket};

    return admin_run(&command, pmuc_reload, COMMAND_TIMEOUT_NS, argc, argv);
}

int restart_main(const char *socket, int argc, char **argv)
{
    struct command command = {
        "pmuctl restart",
        "[FLAGS]\n\nHas the broker execute the binary that is now installed, and keep every "
        "lease.\n"
        "If that binary cannot take over, the old one goes on serving. Needs admin rights.",
        .socket = socket};

    return admin_run(&command, pmuc_restart, RESTART_TIMEOUT_NS, argc, argv);
}
