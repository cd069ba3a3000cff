/* SPDX-License-Identifier: MIT */
/*
 * common/ holds what any command of pmuctl may use: flag parsing, the connection to the broker, the
 * child process, and output that is safe for a terminal. It includes no other folder of pmuctl.
 * Throughout pmuctl a zeroed struct is valid and empty, and a function that fails has printed why.
 *
 * This header has the frame of a command that only asks the broker and prints the answer.
 */
#pragma once

#include "client/cli/common/broker.h"
#include "client/cli/common/flags.h"
#include "client/cli/common/json.h"
#include "proto/deadline.h"

#define COMMAND_TIMEOUT_NS (30 * NS_PER_SECOND)

struct command {
    const char *name, *usage; /* as in struct syntax */
    const char *json_help;    /* the help for --json; NULL if the command lacks that flag */
    bool takes_word;          /* the command takes one argument, with flags on either side */
    const char *word_missing; /* the message for a missing argument; NULL if it is optional */

    /* Only command_run() uses these. */
    bool may_start_broker; /* a private broker can answer if none is installed */
    int (*fetch)(struct pmuc_conn *conn, const char *word, struct pmuc_snapshot **snapshot);
    void (*print)(const struct command *command);
    void (*print_json)(const struct command *command);

    /* The caller presets `socket`, and the calls below fill in the rest. */
    const char *socket, *word;
    bool json;
    struct broker broker;
    struct pmuc_snapshot *snapshot;
};

/* Parses --json, --socket and the argument. Returns as flags_parse() does. */
int command_parse(struct command *command, int argc, char **argv);

/* Parses, connects, fetches and prints. Returns the exit status. */
int command_run(struct command *command, int argc, char **argv);
