/* SPDX-License-Identifier: MIT */
/*
 * perf's tool events, which no counter counts. The broker encodes one as a dummy event with its
 * number in config1. Its row is not supported, and has a note by which `pmuctl stat` knows it
 * under any name.
 */
#pragma once

#include <string.h>

#include "pmuclient.h"

enum tool_event {
    TOOL_NONE,
    TOOL_DURATION_TIME = 2, /* a dummy with config1 1 is a hybrid CPU's placeholder */
    TOOL_USER_TIME,
    TOOL_SYSTEM_TIME,
    TOOL_EVENTS,
};

static const struct {
    const char *name, *note;
} tool_events[TOOL_EVENTS] = {
    [TOOL_DURATION_TIME] = {"duration_time", "only pmuctl stat measures the length of a run"},
    [TOOL_USER_TIME] = {"user_time", "only pmuctl stat measures a command's time in user mode"},
    [TOOL_SYSTEM_TIME] = {"system_time",
                          "only pmuctl stat measures a command's time in the kernel"},
};

static inline enum tool_event tool_event_of_row(const struct pmuc_count *row)
{
    for (enum tool_event tool = TOOL_DURATION_TIME; *row->note && tool < TOOL_EVENTS; tool++)
        if (strcmp(row->note, tool_events[tool].note) == 0)
            return tool;
    return TOOL_NONE;
}
