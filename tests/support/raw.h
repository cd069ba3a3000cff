/* SPDX-License-Identifier: MIT */
/*
 * The wire without the library, for what the library would never send. It reaches only the test's
 * own broker. Nothing here asserts, so a forked child may call it.
 */
#ifndef TESTS_SUPPORT_RAW_H
#define TESTS_SUPPORT_RAW_H

#include <stddef.h>
#include <stdint.h>

#include "proto/wire.h"

struct raw_packet {
    uint8_t bytes[64];
    size_t length;
};

/* A request with no record, and one with a handle. */
struct raw_packet raw_bare(enum wire_type type);
struct raw_packet raw_with_handle(enum wire_type type, uint64_t id);

/* Each returns a socket or a negative errno. `flags` go to socket(). */
int raw_connect(int flags);
int raw_connect_and_greet(void);

/* Sends `copies` of the descriptor `passed` along. 0 or a negative errno. */
int raw_send(int fd, struct raw_packet packet, int passed, size_t copies);

/* Reads a reply: 0, the negative errno that it holds, or -ECONNRESET if none came. */
int raw_receive(int fd);

int raw_call(int fd, struct raw_packet packet);

#endif
