/* SPDX-License-Identifier: MIT */
#include "daemon/config/accounts.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>

#include "daemon/base/cleanup.h"

/* The buffer must be able to grow, because a group's entry lists all of its members. */
enum {
    ENTRY_MIN = 4096,
    ENTRY_MAX = 64 << 20,
};

int accounts_find(enum account_kind kind, const char *name, id_t *id)
{
    struct passwd user, *found_user = NULL;
    struct group group, *found_group = NULL;
    int error = ERANGE;

    for (size_t size = ENTRY_MIN; error == ERANGE && size <= ENTRY_MAX; size *= 4) {
        AUTO(free_memory) char *buffer = malloc(size);

        if (!buffer)
            return -ENOMEM;
        error = kind == ACCOUNT_USER ? getpwnam_r(name, &user, buffer, size, &found_user)
                                     : getgrnam_r(name, &group, buffer, size, &found_group);
    }
    if (error || (!found_user && !found_group))
        return error && error != ESRCH ? -error : -ENOENT;
    *id = found_user ? user.pw_uid : group.gr_gid;
    return 0;
}
