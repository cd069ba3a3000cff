/* SPDX-License-Identifier: MIT */
/* pmuctl revoke: ends a lease. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "client/cli/broker.h"
#include "client/cli/commands.h"
#include "client/cli/complain.h"
#include "client/cli/flags.h"

int revoke_main(const char *socket, int argc, char **argv)
{
    const struct flag flags[] = {SOCKET_FLAG(&socket), {0}};
    const struct syntax syntax = {"pmuctl revoke",
                                  "[FLAGS] ID\n\nEnds a lease. Another user's needs admin rights.",
                                  (const struct flag *const[]){flags, NULL}};
    int first = flags_parse(&syntax, argc, argv);
    char *end;

    if (first <= 0)
        return first == FLAGS_HELPED ? EXIT_SUCCESS : EXIT_TROUBLE;
    if (argc - first != 1)
        return complain_and(EXIT_TROUBLE, "revoke takes one lease id; see 'pmuctl status'");

    errno = 0;
    uint64_t id = strtoull(argv[first], &end, 10);
    if (!isdigit((unsigned char)*argv[first]) || *end || errno)
        return complain_and(EXIT_TROUBLE, "'%s' is not a lease id; see 'pmuctl status'",
                            argv[first]);

    struct broker broker = {0};
    int result = broker_open_briefly(&broker, socket);
    if (result >= 0)
        result = complain_if_failed(pmuc_revoke(broker.conn, id));
    broker_close(&broker);
    return result < 0 ? EXIT_TROUBLE : EXIT_SUCCESS;
}
