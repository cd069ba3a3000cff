/* SPDX-License-Identifier: MIT */
/* Who may read the metrics. They hold other users' counts, and any local user can reach a port. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct allow_list {
    bool is_everyone;
    uid_t *uids; /* the owner of the list frees this */
    size_t n_uids;
};

/* Allows root, our own user, the usual scrapers' accounts, and `names` (users, "all" or NULL). */
int allow_list_init(struct allow_list *list, char *names);

/* A remote caller is always allowed: the admin chose that by listening on a public address. */
bool allow_list_has_caller(const struct allow_list *list, int fd);
