/* SPDX-License-Identifier: MIT */
/* The conversation in tests/compat/v1.conversation, a step at a time. */
#ifndef TESTS_SUPPORT_RECORDING_H
#define TESTS_SUPPORT_RECORDING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct recorded_packet {
    uint8_t bytes[8192];
    size_t length;
};

enum step_kind {
    STEP_CONNECT = '+', /* after closing the last connection */
    STEP_REQUEST = '>',
    STEP_ANSWER = '<',
    STEP_STOP = '!', /* the broker is told to stop */
};

/* Zero the struct before the first step. */
struct step {
    enum step_kind kind;
    struct recorded_packet packet;
    unsigned line;
    const char *rest;
};

/* Returns false after the last step. */
bool step_next(struct step *step);

/* The little-endian number at `offset`. */
unsigned recorded_u16(const struct recorded_packet *packet, size_t offset);

/*
 * Whether `today` says all that `recorded` did: it may have more records and later tags, and other
 * times, counts, pids and sentences. This does not use proto/, so it cannot change along with it.
 */
bool recorded_is_kept(const struct recorded_packet *recorded, const struct recorded_packet *today);

/* Formats the packet for a failure message. */
const char *recorded_hex(const struct recorded_packet *packet);

#endif
