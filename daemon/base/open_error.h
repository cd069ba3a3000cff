/* SPDX-License-Identifier: MIT */
/* What an errno from perf_event_open means to a user. */
#pragma once

#include <stdbool.h>

#include "daemon/base/errmsg.h"

/* Returns whether the errno means that this machine cannot count the event. */
bool errno_is_unsupported(int error);

/* Writes the message for the errno, and returns the errno that the client should get. */
int errmsg_explain_open(int error, struct errmsg *errmsg);
