/* SPDX-License-Identifier: MIT */
/*
 * Keeps holds for the events that the kernel serves itself.
 *
 * The supervisor never learns how such a call ended, nor of the event's close. It finds out both
 * from the tool's descriptors: before a hold grows, and once a second.
 */
#pragma once

#include "client/cli/run/session.h"

struct native_hold;

struct natives {
    struct session *session;
    struct native_hold *holds;
};

/* Returns CALL_CONTINUES once the event has room, or the call's other answer. */
int natives_open(struct natives *natives, const struct call *call, struct site site,
                 const struct attr *attr);

/* Gives back the counters of closed events. */
void natives_collect(struct natives *natives);

bool natives_have_lease(const struct natives *natives, uint64_t id);
