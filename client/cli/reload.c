/* SPDX-License-Identifier: MIT */
/* pmuctl reload: has the broker read its configuration again. */
#include <stdlib.h>

#include "client/cli/commands.h"
#include "client/cli/common/broker.h"
#include "client/cli/common/flags.h"
#include "client/cli/common/print_error.h"

int reload_main(const char *socket, int argc, char **argv)
{
    const struct flag flags[] = {SOCKET_FLAG(&socket), {0}};
    const struct syntax syntax = {
        "pmuctl reload",
        "[FLAGS]\n\nHas the broker read its configuration again. Needs admin rights.",
        (const struct flag *const[]){flags, NULL}};
    const int parsed = flags_parse_alone(&syntax, argc, argv);

    if (parsed <= 0)
        return parsed == FLAGS_HELPED ? EXIT_SUCCESS : EXIT_ERROR;

    struct broker broker = {0};
    int result = broker_open_with_timeout(&broker, socket);
    if (result >= 0)
        result = print_if_failed(pmuc_reload(broker.conn));
    broker_close(&broker);
    return result < 0 ? EXIT_ERROR : EXIT_SUCCESS;
}
