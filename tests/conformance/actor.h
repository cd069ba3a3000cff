/* SPDX-License-Identifier: MIT */
/* The orders that an actor takes on its socket. It answers each, and its start, with its pid. */
#pragma once

enum {
    ACTORS_MAX = 8,
    ACTOR_FIRST_FD = 100, /* actor N listens on this descriptor plus N */
};

struct order {
    enum {
        ORDER_WORK, /* for `argument` milliseconds */
        ORDER_FORK, /* actor number `argument` */
        ORDER_EXEC, /* `path` */
        ORDER_EXIT, /* with no answer */
    } verb;
    unsigned argument;
    char path[256];
};
