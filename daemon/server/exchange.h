/* SPDX-License-Identifier: MIT */
/*
 * The request that is being served, and the packet that is being sent. With a keeper this memory
 * outlives the serving process, so its layout is part of the saved state's format.
 *
 * recvmmsg and sendmmsg store `msg_len` before they return. No signal can therefore come between
 * the kernel's work on a packet and the note of that work.
 */
#pragma once

#include <stdint.h>
#include <sys/socket.h>

#include "proto/wire.h"

enum {
    PASSED_MAX = 253, /* the most descriptors that one packet can carry */
};

struct exchange {
    volatile uint64_t progress; /* 0 between turns; otherwise it differs from turn to turn */

    /* The request is unanswered while `received.msg_len` is not 0. */
    uint64_t peer; /* the sender's key */
    uint64_t serial;
    uint64_t faults; /* how often a process has crashed or hung on the request */
    struct mmsghdr received;

    /* The packet with the key `sending` has gone out if `sent.msg_len` is not 0. */
    uint64_t sending;
    struct mmsghdr sent;

    _Alignas(struct cmsghdr) char extras[CMSG_SPACE(sizeof(struct ucred)) +
                                         CMSG_SPACE(PASSED_MAX * sizeof(int))];
    uint8_t bytes[WIRE_PACKET_MAX];
};
