/* SPDX-License-Identifier: MIT */
#include "daemon/policy/identity.h"

#include <stdlib.h>
#include <string.h>

bool identity_is_contained(const struct identity *identity)
{
    return identity->user_ns || !identity->shares_pids;
}

const char *identity_cgroup(const struct identity *identity)
{
    return identity->membership && identity->membership->cgroup ? identity->membership->cgroup : "";
}

/* Containers often run as the same uid, so an equal uid alone gives a container no access. */
bool identity_may_see(const struct identity *viewer, const struct identity *owner)
{
    if (viewer->rights & RIGHT_ADMIN)
        return true;
    return viewer->uid == owner->uid && !owner->is_root &&
           (!identity_is_contained(viewer) ||
            (identity_is_contained(owner) && viewer->user_ns == owner->user_ns &&
             strcmp(identity_cgroup(viewer), identity_cgroup(owner)) == 0));
}

void membership_take(struct membership *membership)
{
    if (membership)
        membership->references++;
}

void membership_release(struct membership *membership)
{
    if (!membership || --membership->references)
        return;
    free(membership->cgroup);
    free(membership);
}
