/* SPDX-License-Identifier: MIT */
/* The limits and the wildcards of the event list syntax. */
#pragma once

enum {
    EVENT_LIST_MAX = 1024,   /* events in a list */
    EVENT_ENCODE_MAX = 8192, /* events in a list that is only encoded */
    EVENT_GROUP_MAX = 32,    /* events in a {} group */
    EVENT_NAME_MAX = 512,    /* bytes in one event's text */
    EVENT_PATTERNS_MAX = 32, /* tracepoint patterns in a list */
};

/* A name with one of these characters is a shell pattern. */
#define EVENT_WILDCARDS "*?["

/* These characters end an event's first word. */
#define EVENT_WORD_ENDS ",{}/ \t\n\r"
