/* SPDX-License-Identifier: MIT */
#include "daemon/options.h"

#include <fcntl.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/history/file.h"

enum {
    EXIT_USAGE = 2,
};

static const char usage[] =
    "Usage: pmubrokerd [OPTION]...\n"
    "Grant leases on this machine's performance counters. Stays in the foreground.\n"
    "\n"
    "  --config FILE    read FILE, not " CONFIG_DEFAULT_PATH "\n"
    "  --socket PATH    listen on PATH, not " PMUC_DEFAULT_SOCKET "\n"
    "  --state-dir PATH keep the history in PATH, not in " HISTORY_DIRECTORY " or, for\n"
    "                   another socket, beside that socket\n"
    "  --check-config   check the configuration and exit\n"
    "  --check-state    check that this binary can take over the state on stdin\n"
    "  --restore-rotation\n"
    "                   put back the rotation interval after a kill, and exit\n"
    "  --simulate NAME  serve a simulated machine: a file, or one of amd-zen,\n"
    "                   arm-server, cpus-256, hybrid and intel-server\n"
    "  --private FD     serve only the connected socket FD, with no configuration\n"
    "  --help, --version\n";

static const char *environment_text(const char *name)
{
    const char *text = getenv(name);

    return text && *text ? text : NULL;
}

static void options_find_tables(struct options *options)
{
    static const char name[] = "/events";
    const char *only = environment_text("PMUBROKER_EVENTS");
    char *beside = options->tables_beside;

    options->tables = (struct table_search){
        .directories = {only ? only : PMUBROKER_SYSCONFDIR "/pmubroker/events"},
        .cpuid = environment_text("PMUBROKER_CPUID"),
        .sysfs = options->machine ? NULL : "/sys",
    };
    if (only)
        return;
    if (readlink("/proc/self/exe", beside, sizeof options->tables_beside - sizeof name) > 0)
        memcpy(strrchr(beside, '/'), name, sizeof name);
    options->tables.directories[1] = *beside ? beside : options->tables.directories[0];
    options->tables.directories[2] = PMUBROKER_DATADIR "/pmubroker/events";
}

int options_parse(struct options *options, int argc, char **argv)
{
    static const struct option known[] = {
        {"config", required_argument, NULL, 'c'},
        {"socket", required_argument, NULL, 's'},
        {"state-dir", required_argument, NULL, 'd'},
        {"check-config", no_argument, NULL, 'k'},
        {"check-state", no_argument, NULL, 't'},
        {"simulate", required_argument, NULL, 'm'},
        {"private", required_argument, NULL, 'p'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {"restore-rotation", no_argument, NULL, 'r'},
        {0},
    };
    char *end;

    *options = (struct options){.socket = PMUC_DEFAULT_SOCKET, .private_fd = -1};
    for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        switch (option) {
        case 'c':
            options->config = optarg;
            break;
        case 's':
            options->socket = optarg;
            break;
        case 'd':
            options->state_directory = optarg;
            if (*optarg)
                break;
            fputs("pmubrokerd: --state-dir needs a directory\n", stderr);
            return EXIT_USAGE;
        case 'k':
            options->check_config = true;
            break;
        case 't':
            options->check_state = true;
            break;
        case 'r':
            options->restore_rotation = true;
            break;
        case 'm':
            options->machine = optarg;
            break;
        case 'p':
            options->private_fd = (int)strtol(optarg, &end, 10);
            if (end != optarg && !*end && fcntl(options->private_fd, F_GETFD) >= 0)
                break;
            fprintf(stderr, "pmubrokerd: '%s' is not an open descriptor\n", optarg);
            return EXIT_USAGE;
        case 'h':
            fputs(usage, stdout);
            return EXIT_SUCCESS;
        case 'V':
            puts("pmubrokerd " PMUBROKER_VERSION);
            return EXIT_SUCCESS;
        default:
            fputs("Try 'pmubrokerd --help'.\n", stderr);
            return EXIT_USAGE;
        }
    }
    if (options->restore_rotation && argc > 2) {
        fputs("pmubrokerd: --restore-rotation takes no other argument\n", stderr);
        return EXIT_USAGE;
    }
    options_find_tables(options);
    if (optind == argc)
        return -1;
    fprintf(stderr, "pmubrokerd: unexpected argument '%s'; try 'pmubrokerd --help'\n",
            argv[optind]);
    return EXIT_USAGE;
}

int options_load_config(const struct options *options, struct settings **config,
                        struct errmsg *errmsg)
{
    const char *fallback = options->private_fd < 0 ? CONFIG_DEFAULT_PATH : NULL;

    return config_load(config, options->config ? options->config : fallback, !options->config,
                       errmsg);
}
