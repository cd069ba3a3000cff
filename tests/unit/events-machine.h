/* SPDX-License-Identifier: MIT */
/* A mock sysfs tree with its catalog, and assertions about parsing against it. */
#pragma once

#include "daemon/events/event_list.h"

struct mock_machine {
    char root[64];
    struct catalog *catalog;
    struct event_list list; /* of the latest parse */
    struct errmsg errmsg;
};

extern struct mock_machine mock;

/* Replaces the machine with "vm", "skx", "zen", "adl", "m2" or "biglittle". */
void mock_boot(const char *name);
void mock_reload(void);
void mock_destroy(void);

/* Writes a line to `path` under the root, with any directories that it needs. */
void mock_write(const char *path, const char *line);

int mock_try(const char *text);

/* Asserts that `text` parses and that each event's own text gives it again. Returns the first. */
const struct event *mock_parse(const char *text);

/* Returns "TYPE:CONFIG:CONFIG1:LEVELS" for each part of the latest list. */
const char *mock_describe(void);
void mock_expect(const char *text, const char *description);
void mock_refuses(const char *text, int code, const char *phrase);
