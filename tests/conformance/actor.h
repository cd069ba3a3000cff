/* SPDX-License-Identifier: MIT */
/*
 * The commands that an actor reads from its socket. An actor sends its pid when it starts, and
 * again after each command.
 */
#pragma once

enum {
    ACTORS_MAX = 8,
    ACTOR_FIRST_FD = 100, /* actor N listens on this descriptor plus N */
};

struct command {
    enum {
        COMMAND_WORK, /* use `argument` milliseconds of CPU time */
        COMMAND_FORK, /* fork a child, which becomes actor number `argument` */
        COMMAND_EXEC, /* execute `path` */
        COMMAND_EXIT, /* exit without answering */
    } verb;
    unsigned argument;
    char path[256];
};
