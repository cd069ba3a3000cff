/* SPDX-License-Identifier: MIT */
/* Users and groups, by name. */
#pragma once

#include <sys/types.h>

enum account_kind {
    ACCOUNT_USER,
    ACCOUNT_GROUP,
};

/* -ENOENT: there is none. Any other error: the database did not answer. */
int accounts_find(enum account_kind kind, const char *name, id_t *id);
