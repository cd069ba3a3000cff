/* SPDX-License-Identifier: MIT */
/*
 * daemon/restart lets leases outlive the process that serves them, through an upgrade or a crash.
 *
 * keeper.c keeps the descriptors open, and ring_holder.c the perf rings mapped. store.c saves what
 * the other layers report through daemon/base/saver.h, and restore.c rebuilds a broker from that.
 * The files named *_facts.c say what is saved of each object. This file takes one serving process
 * through its start, an upgrade and its stop.
 */
#pragma once

#include "daemon/restart/check.h"
#include "daemon/restart/state_file.h"
#include "daemon/restart/store.h"

struct restart {
    struct state_file file;
    char **argv;
    struct host host;

    /* The rest is restart.c's own. */
    struct store store;
    struct descriptors inherited;
    struct recovery recovery;
    bool is_first;       /* no process has served before this one */
    bool keeps_crashing; /* at the next fault with no known cause, leases will be given up */

    struct restarter restarter;
    struct check check;
    struct background_job checking;
    bool is_checking;
    int check_error;
    struct errmsg check_errmsg;
};

/* Creates the state file, with `host` and the settings. This is for the keeper's first start. */
int restart_prepare(struct restart *restart, const struct settings *settings,
                    struct errmsg *errmsg);

/* A serving process calls this before it opens anything. It gets `host` and the settings. */
int restart_begin(struct restart *restart, struct settings **settings, struct errmsg *errmsg);

/* Restores the leases and peers into a new server, and serves the request that was in flight. */
int restart_resume(struct restart *restart, struct server *server, struct errmsg *errmsg);

/* Exits after an error in one of the two functions above, and leaves every descriptor open. */
_Noreturn void restart_fail(struct restart *restart, const struct errmsg *errmsg);

/* Has the next process start the reload again, if this one crashes before the reload ends. */
void restart_begin_reload(struct restart *restart);

/* Call this when a reload ends. `settings` is NULL if the old ones stay. */
void restart_note_reload(struct restart *restart, const struct settings *settings);

/* Saves the detached holds, and stops saving anything else. Call this before freeing the server. */
void restart_stop(struct restart *restart);

/* Serves --check-state: reads a journal from `fd`, and gets the settings that are in force. */
int restart_read_settings(int fd, struct settings **settings, struct errmsg *errmsg);
