/* SPDX-License-Identifier: MIT */
/* Watches on directories, all on one inotify descriptor. Several watchers may share a watch. */
#pragma once

#include <stdbool.h>

#include "daemon/base/list.h"
#include "daemon/base/table.h"

struct watch;

struct watch_user {
    struct watch *watch; /* NULL while it is not watching */
    struct list link;

    /*
     * The subdirectory `name` has been made, changed or removed. This may start and stop the
     * watchers of other directories.
     */
    void (*notify)(struct watch_user *user, const char *name, bool was_removed);
};

struct watches {
    int fd;      /* readable when watches_dispatch() has work */
    int inotify; /* made when first needed, since it is slow to close */
    struct table by_number;
};

int watches_init(struct watches *watches);
void watches_clear(struct watches *watches);

/* -ENOSPC and -EMFILE are the kernel's limits on inotify. */
int watch_start(struct watch_user *user, struct watches *watches, int dir);
void watch_stop(struct watch_user *user, struct watches *watches);

/*
 * Passes on one batch of events; false if there was none. Sets `*lost` if the kernel has dropped
 * some. Makes no system call while nothing is watched.
 */
bool watches_dispatch(struct watches *watches, bool *lost);
