/* SPDX-License-Identifier: MIT */
#include "daemon/config/accounts.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>

#include "daemon/base/cleanup.h"

/* A group's entry lists all of its members. */
enum {
    ENTRY_MIN = 4096,
    ENTRY_MAX = 64 << 20,
};

static int user_find(const char *name, char *buffer, size_t size, id_t *id)
{
    struct passwd entry, *found;
    const int error = getpwnam_r(name, &entry, buffer, size, &found);

    if (error || !found)
        return error ? -error : -ENOENT;
    *id = found->pw_uid;
    return 0;
}

static int group_find(const char *name, char *buffer, size_t size, id_t *id)
{
    struct group entry, *found;
    const int error = getgrnam_r(name, &entry, buffer, size, &found);

    if (error || !found)
        return error ? -error : -ENOENT;
    *id = found->gr_gid;
    return 0;
}

int accounts_find(enum account_kind kind, const char *name, id_t *id)
{
    int error = -ERANGE;

    for (size_t size = ENTRY_MIN; error == -ERANGE && size <= ENTRY_MAX; size *= 4) {
        AUTO(free_memory) char *buffer = malloc(size);

        if (!buffer)
            return -ENOMEM;
        error = (kind == ACCOUNT_USER ? user_find : group_find)(name, buffer, size, id);
    }
    return error == -ESRCH ? -ENOENT : error;
}
