/* SPDX-License-Identifier: MIT */
/* Who may have the metrics. They hold other users' counts, and any local user can reach a port. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct audience {
    bool is_everyone;
    uid_t *uids;
    size_t n_uids;
};

/* Root, our own user, the accounts of the usual scrapers, and `names`: users or "all"; may be NULL.
 */
int audience_init(struct audience *audience, char *names);
void audience_clear(struct audience *audience);

/* A caller on another machine is let in: whoever chose the address to listen on has decided that.
 */
bool audience_has_caller(const struct audience *audience, int fd);
