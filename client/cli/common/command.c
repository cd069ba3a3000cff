/* SPDX-License-Identifier: MIT */
#include "client/cli/common/command.h"

#include <errno.h>

#include "client/cli/common/print_error.h"

int command_parse(struct command *command, int argc, char **argv)
{
    const struct flag flags[] = {
        {"json", NULL, command->json_help, .on = &command->json},
        SOCKET_FLAG(&command->socket),
        {0},
    };
    const struct syntax syntax = {
        command->name, command->usage, {command->json_help ? flags : flags + 1}};

    if (!command->takes_word)
        return flags_parse_alone(&syntax, argc, argv);

    const int first = flags_parse(&syntax, argc, argv);
    if (first >= argc && command->word_missing)
        return fail_with(-EINVAL, "%s", command->word_missing);
    if (first <= 0 || first >= argc)
        return first;
    command->word = argv[first];

    const int next = flags_parse(&syntax, argc - first, argv + first);
    if (next > 0 && first + next < argc)
        return fail_with(-EINVAL, "'%s' is one word too many; see '%s --help'", argv[first + next],
                         command->name);
    return next;
}

int command_run(struct command *command, int argc, char **argv)
{
    int result = command_parse(command, argc, argv);

    if (result <= 0)
        return flags_exit_status(result);
    result = command->may_start_broker
                 ? broker_open_or_start(&command->broker, command->socket)
                 : broker_open(&command->broker, command->socket, COMMAND_TIMEOUT_NS);
    if (result == 0)
        result = print_if_failed(
            command->fetch(command->broker.conn, command->word, &command->snapshot));
    if (result == 0)
        (command->json ? command->print_json : command->print)(command);
    pmuc_snapshot_free(command->snapshot);
    broker_close(&command->broker);
    return result < 0 ? EXIT_ERROR : EXIT_SUCCESS;
}
