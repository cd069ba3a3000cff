/* SPDX-License-Identifier: MIT */
/* The terms that any event takes and that leave its encoding alone, such as name= and period=. */
#pragma once

#include "daemon/events/event.h"
#include "daemon/events/term_list.h"

/* Returns -ENOENT with no message for any other term. */
int event_apply_term(struct event *event, const struct term *term, struct errmsg *errmsg);
