/* SPDX-License-Identifier: MIT */
/* The terms that any event takes and that leave its encoding alone, such as name= and period=. */
#pragma once

#include "daemon/events/event.h"
#include "daemon/events/term_list.h"

/* Returns -ENOENT with no message for any other term. */
int event_apply_term(struct event *event, const struct term *term, struct errmsg *errmsg);

/* Returns whether event_apply_term() knows the term. */
bool event_takes_term(const struct term *term);

/* Applies every term, and refuses one that would change the encoding. */
int event_apply_terms(struct event *event, const struct term_list *terms, struct errmsg *errmsg);
