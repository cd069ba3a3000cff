/* SPDX-License-Identifier: MIT */
/*
 * client/cli is pmuctl, which reaches the broker only through pmuclient.h. This file picks the
 * command. A small command is in a file beside this one, and a large one has a folder. Each has a
 * function NAME_main(), which takes the --socket given before the command, or NULL, and returns the
 * exit status. common/ serves every command, and measure/ serves stat and record.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/admin.h"
#include "client/cli/common/alloc.h"
#include "client/cli/common/flags.h"
#include "client/cli/common/json.h"
#include "client/cli/common/print_error.h"
#include "client/cli/doctor/doctor.h"
#include "client/cli/encode.h"
#include "client/cli/export/export.h"
#include "client/cli/history/history.h"
#include "client/cli/hold/hold.h"
#include "client/cli/list.h"
#include "client/cli/names/names.h"
#include "client/cli/record/record.h"
#include "client/cli/run/run.h"
#include "client/cli/stat/stat.h"
#include "client/cli/status.h"
#include "client/cli/top/top.h"
#include "pmuclient.h"

static const struct {
    const char *name;
    const char *help;
    int (*run)(const char *socket, int argc, char **argv);
} commands[] = {
    {"stat", "count events for a command, a process or CPUs", stat_main},
    {"record", "take samples into a file that perf report reads", record_main},
    {"run", "run perf, PAPI or any other tool through the broker", run_main},
    {"hold", "keep counters empty for a tool that opens its own", hold_main},
    {"status", "show the counters and who has them", status_main},
    {"top", "show the same, live", top_main},
    {"history", "show who had them earlier, and who was refused or preempted", history_main},
    {"doctor", "check that the counters work, and say what is in their way", doctor_main},
    {"list", "show the names of events", list_main},
    {"encode", "show what event names mean to the kernel", encode_main},
    {"export", "serve counts and the broker's figures to Prometheus", export_main},
    {"names", "tell the broker the names of containers", names_main},
    {"revoke", "end a lease", revoke_main},
    {"reload", "have the broker read its configuration again", reload_main},
    {"restart", "have the broker execute its new binary, and keep the leases", restart_main},
};

static void commands_print_help(void)
{
    printf("\nCommands:\n");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        printf("  %-10s%s\n", commands[i].name, commands[i].help);
    printf("\n'pmuctl COMMAND --help' lists a command's flags. Without --socket, the socket is\n"
           "$PMUBROKER_SOCKET, else " PMUC_DEFAULT_SOCKET ".\n");
}

static int commands_dispatch(int argc, char **argv)
{
    const char *socket = NULL;
    bool version = false;
    const struct flag flags[] = {
        SOCKET_FLAG(&socket),
        {"version", NULL, "show the version", .on = &version},
        {0},
    };
    const struct syntax syntax = {"pmuctl", "[FLAGS] COMMAND [ARGS]", {flags}};
    int first = flags_parse(&syntax, argc, argv);

    if (first < 0)
        return EXIT_ERROR;
    if (first == FLAGS_HELPED) {
        commands_print_help();
        return EXIT_SUCCESS;
    }
    if (version) {
        printf("pmuctl %s\n", PMUBROKER_VERSION);
        return EXIT_SUCCESS;
    }
    if (first >= argc)
        return fail_with(EXIT_ERROR, "no command given; see 'pmuctl --help'");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(argv[first], commands[i].name) == 0)
            return commands[i].run(socket, argc - first, argv + first);
    return fail_with(EXIT_ERROR, "unknown command '%s'; see 'pmuctl --help'", argv[first]);
}

/* Keeps descriptors 0 to 2 open, or the broker's socket could take one and receive our output. */
static void stdio_prepare(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY | O_CLOEXEC) < 0)
            exit(EXIT_ERROR);
    /* Write whole lines, so that the command's own output cannot land in the middle of one. */
    setvbuf(stderr, NULL, _IOLBF, 0);
}

int main(int argc, char **argv)
{
    stdio_prepare();
    json_init();

    int status = commands_dispatch(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout))
        return fail_with(EXIT_ERROR, "cannot write the output: %s", strerror(errno));
    return status;
}
