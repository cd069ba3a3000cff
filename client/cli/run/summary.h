/* SPDX-License-Identifier: MIT */
/* What `pmuctl run` tells the user, at once or at the command's exit, and the status that follows.
 */
#pragma once

#include <stdbool.h>

#include "client/cli/common/alloc.h"
#include "pmuclient.h"

struct summary {
    struct summary_row {
        char *event;
        struct pmuc_count sum;
    } * rows;
    size_t n_rows;
    char **told;
    size_t n_told;

    char *denial;           /* the last refusal by policy; NULL once policy allows that event */
    uint64_t denied_event;  /* the `present_event` of that refusal */
    uint64_t present_event; /* a key for the type and config of the open that is being served */
    bool went_on;           /* policy has allowed another event since that refusal */
    bool saw_open;
    bool was_busy;    /* an event found no room */
    bool is_doubtful; /* a count may be wrong for a reason that no row shows */
    bool has_failed;  /* the broker or the supervisor could not serve a call */
};

/* Prints a line, unless it has been printed before. */
#define summary_tell(summary, ...) summary_tell_owned(summary, xasprintf(__VA_ARGS__))
void summary_tell_owned(struct summary *summary, char *line);

/* Keeps a line for the exit, since a tool that is denied an event often asks for it in user mode.
 */
#define summary_deny(summary, ...) summary_deny_owned(summary, xasprintf(__VA_ARGS__))
void summary_deny_owned(struct summary *summary, char *line);

/*
 * Drops that line if it was about the present event. Otherwise the line is kept only for a command
 * that fails, since the denied event may have been a probe, as PAPI's for exclude_guest is.
 */
void summary_forgive(struct summary *summary);

/* Adds the last count that a tool read from one descriptor. */
void summary_add(struct summary *summary, const char *event, const struct pmuc_count *count);

/* Prints each count that was not exact. Returns whether there was any. */
bool summary_print(const struct summary *summary, bool command_failed);
