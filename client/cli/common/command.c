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
        command->name, command->usage,
        (const struct flag *const[]){command->json_help ? flags : flags + 1, NULL}};
    const int parsed = command->takes_word ? flags_parse_around(&syntax, argc, argv, &command->word)
                                           : flags_parse_alone(&syntax, argc, argv);

    if (parsed > 0 && !command->word && command->word_missing)
        return fail_with(-EINVAL, "%s", command->word_missing);
    return parsed;
}

int command_run(struct command *command, int argc, char **argv)
{
    int result = command_parse(command, argc, argv);

    if (result <= 0)
        return flags_exit_status(result);
    result = command->connect(&command->broker, command->socket);
    if (result == 0)
        result = print_if_failed(
            command->fetch(command->broker.conn, command->word, &command->snapshot));
    if (result == 0)
        (command->json ? command->print_json : command->print)(command);
    pmuc_snapshot_free(command->snapshot);
    broker_close(&command->broker);
    return result < 0 ? EXIT_ERROR : EXIT_SUCCESS;
}
