/* SPDX-License-Identifier: MIT */
/* Combines a request with each event's terms and modifiers, to say how the event is sampled. */
#pragma once

#include "daemon/events/event_list.h"
#include "daemon/pmu/sampler.h"

struct sample_format sample_format_of(const struct pmuc_request *request,
                                      const struct event_list *list, size_t index);

/* Refuses terms and modifiers that cannot be followed. */
int sample_formats_check(const struct pmuc_request *request, const struct event_list *list,
                         struct errmsg *errmsg);

/* Returns all the events' fields, and their largest stack size. It is zero without sampling. */
struct sample_format sample_formats_union(const struct pmuc_request *request,
                                          const struct event_list *list);

/* The fields of such a tracepoint are only the calling task's arguments or result. */
bool event_traces_system_call(const struct event *event);
