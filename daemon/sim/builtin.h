/* SPDX-License-Identifier: MIT */
/* The files of etc/machines are compiled in, so that their names work with nothing installed. */
#pragma once

#include "daemon/base/errmsg.h"

/* Returns the text of the built-in machine `name`, or NULL if there is no such machine. */
const char *builtin_find(const char *name);

/* Appends the names of all built-in machines to an error message. */
void builtin_append_names(struct errmsg *errmsg);
