/* SPDX-License-Identifier: MIT */
/* Answers WIRE_HISTORY with one page. */
#pragma once

#include "daemon/server/reply.h"

int history_reply(struct reply *reply, const struct record_query *query, struct errmsg *errmsg);
