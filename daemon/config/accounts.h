/* SPDX-License-Identifier: MIT */
/* Looks up users and groups by name, in a way that is safe on the reload thread. */
#pragma once

#include <sys/types.h>

enum account_kind {
    ACCOUNT_USER,
    ACCOUNT_GROUP,
};

/* -ENOENT means that there is no such name. Any other error means that the lookup failed. */
int accounts_find(enum account_kind kind, const char *name, id_t *id);
