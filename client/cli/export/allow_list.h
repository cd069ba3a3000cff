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

/*
 * Returns 0 if the caller is allowed, -EACCES if not, and -EOPNOTSUPP if sock_diag does not work.
 * A remote caller is allowed: the admin chose that by listening on a public address.
 */
int allow_list_check_caller(const struct allow_list *list, int fd);
