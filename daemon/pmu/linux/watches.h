/* SPDX-License-Identifier: MIT */
/* Directory watches on one inotify descriptor. All users of a directory share one kernel watch. */
#pragma once

#include "daemon/base/list.h"
#include "daemon/base/table.h"

struct watch;

struct watch_user {
    struct watch *watch; /* NULL while not watching */
    struct list link;

    /* Called when the subdirectory `name` is created, changed or removed. The callback may start
     * and stop watches on other directories. */
    void (*notify)(struct watch_user *user, const char *name, bool was_removed);
};

struct watches {
    int fd;      /* readable when watches_dispatch() has work */
    int inotify; /* created when first needed, because it is slow to close */
    struct table by_number;
};

int watches_init(struct watches *watches);
void watches_clear(struct watches *watches);

/* Returns -ENOSPC or -EMFILE at the kernel's limits on inotify. */
int watch_start(struct watch_user *user, struct watches *watches, int dir);
void watch_stop(struct watch_user *user, struct watches *watches);

/* Delivers one batch of events, and returns false if there was none. Sets `*lost` if the kernel has
 * dropped events. Makes no system call while nothing is watched. */
bool watches_dispatch(struct watches *watches, bool *lost);
