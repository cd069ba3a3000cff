/* SPDX-License-Identifier: MIT */
/* perf's --control: another program writes commands to a descriptor, and may read an "ack". */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum control_command {
    CONTROL_NONE,
    CONTROL_ENABLE,
    CONTROL_DISABLE,
    CONTROL_STOP,
    CONTROL_PING,
    CONTROL_EVLIST,
};

struct control {
    bool is_open; /* false without --control, and after the end of the input */
    bool owns_fds;
    int fd, ack_fd; /* `ack_fd` is -1 if no ack is wanted */
    char line[64];  /* a command that is still arriving; the rest of a longer one is dropped */
    size_t length;
    bool has_argument; /* the last command was followed by a word, as in "enable cycles" */
};

/* `text` is fd:CTL[,ACK] or fifo:CTL[,ACK]. Call control_close() whatever the result. */
int control_open(struct control *control, const char *text);
void control_close(struct control *control);

/* Returns the descriptor to poll, or -1. */
int control_fd(const struct control *control);

/* Returns the next whole command, or CONTROL_NONE at once. An unknown one gets a message. */
enum control_command control_next(struct control *control);

/* Tells the sender that its command has taken effect. */
void control_ack(const struct control *control);
