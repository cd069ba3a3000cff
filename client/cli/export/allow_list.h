/* SPDX-License-Identifier: MIT */
/* Who may have the metrics. They hold other users' counts, and any local user can reach a port. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct allow_list {
    bool is_everyone;
    uid_t *uids;
    size_t n_uids;
};

/* Root, our own user, the accounts of the usual scrapers, and `names`: users or "all"; may be NULL.
 */
int allow_list_init(struct allow_list *list, char *names);
void allow_list_clear(struct allow_list *list);

/* A caller on another machine is let in: whoever chose the address to listen on has decided that.
 */
bool allow_list_has_caller(const struct allow_list *list, int fd);
