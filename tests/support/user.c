/* SPDX-License-Identifier: MIT */
#include <grp.h>
#include <sys/prctl.h>

#include "tests/support/harness.h"

gid_t user_pmu_group(void)
{
    const struct group *pmu = getgrnam("pmu");

    return pmu ? pmu->gr_gid : NO_GROUP;
}

static bool groups_set(gid_t group)
{
    return setgroups(group == NO_GROUP ? 0 : 1, &group) == 0;
}

bool user_become(uid_t uid)
{
    /* Changing ids clears two flags that a program started by that user would have. */
    return groups_set(user_pmu_group()) && setgid(uid) == 0 && setuid(uid) == 0 &&
           prctl(PR_SET_DUMPABLE, 1) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0;
}

int user_connect(uid_t uid, gid_t group, struct pmuc_conn **conn)
{
    int death_signal = 0;

    prctl(PR_GET_PDEATHSIG, &death_signal);
    cr_assert(groups_set(group) && setegid(uid) == 0 && seteuid(uid) == 0);

    const int rc = pmuc_connect(broker_socket(), conn);

    cr_assert(seteuid(0) == 0 && setegid(0) == 0 && groups_set(NO_GROUP) &&
              prctl(PR_SET_DUMPABLE, 1) == 0 && prctl(PR_SET_PDEATHSIG, death_signal) == 0);
    return rc;
}

const char *as_user(uid_t uid)
{
    const gid_t pmu = user_pmu_group();

    return pmu == NO_GROUP ? text("confine -u %u", uid) : text("confine -u %u -g %u", uid, pmu);
}
