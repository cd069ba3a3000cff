/* SPDX-License-Identifier: MIT */
/*
 * Acting as an ordinary user; needs root. A user's group has the user's number, and unless a test
 * says otherwise the user is also in the group pmu, where there is one.
 */
#ifndef TESTS_SUPPORT_USER_H
#define TESTS_SUPPORT_USER_H

#include <stdbool.h>
#include <sys/types.h>

#include "pmuclient.h"

/* These users have names only in the guest. The tests need only their ids. */
enum {
    ALICE = 1000,
    BOB = 1001,
    CAROL = 1002,
};

#define NO_GROUP ((gid_t)-1)

gid_t user_pmu_group(void);

/* Changes user permanently, so call it in a forked child. */
bool user_become(uid_t uid);

/*
 * pmuc_connect() with the user's effective ids, which are what the socket reports. The test is root
 * again afterwards, so such a connection counts the user's puppets and not the test itself.
 */
int user_connect(uid_t uid, gid_t group, struct pmuc_conn **conn);

/* Returns a prefix that runs a command as that user. More of confine's flags may follow it. */
const char *as_user(uid_t uid);

#endif
