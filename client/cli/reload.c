/* SPDX-License-Identifier: MIT */
#include "client/cli/reload.h"

#include <stdlib.h>

#include "client/cli/common/command.h"
#include "client/cli/common/print_error.h"

int reload_main(const char *socket, int argc, char **argv)
{
    struct command command = {
        "pmuctl reload",
        "[FLAGS]\n\nHas the broker read its configuration again. Needs admin rights.",
        .socket = socket};
    const int parsed = command_parse(&command, argc, argv);

    if (parsed <= 0)
        return flags_exit_status(parsed);

    struct broker broker;
    int result = broker_open_with_timeout(&broker, command.socket);
    if (result >= 0)
        result = print_if_failed(pmuc_reload(broker.conn));
    broker_close(&broker);
    return result < 0 ? EXIT_ERROR : EXIT_SUCCESS;
}
