/* SPDX-License-Identifier: MIT */
#include "daemon/policy/rules.h"

#include <fnmatch.h>

enum {
    BUILT_IN_RIGHTS = RIGHT_OWN_TASKS | RIGHT_RAW | RIGHT_HOLD,
};

static const int64_t built_in_limits[LIMITS] = {
    [LIMIT_PINNED] = UNLIMITED,     [LIMIT_LEASES] = 1024,       [LIMIT_CONNECTIONS] = 256,
    [LIMIT_LEASE_TIME] = UNLIMITED, [LIMIT_DESCRIPTORS] = 16384, [LIMIT_MEMORY] = 64 << 20,
    [LIMIT_PRIORITY] = 0,           [LIMIT_WEIGHT] = 1,          [LIMIT_SAMPLE_RATE] = 20000,
};

static bool identity_is_in_group(const struct identity *identity, gid_t group)
{
    for (size_t g = 0; identity->membership && g < identity->membership->n_groups; g++)
        if (identity->membership->groups[g] == group)
            return true;
    return identity->gid == group;
}

static bool rule_matches(const struct rule *rule, const struct identity *identity)
{
    const char *cgroup = identity->membership ? identity->membership->cgroup : NULL;
    bool user = !rule->has_users, group = !rule->has_groups, in_cgroup = !rule->cgroups.n;

    for (size_t i = 0; !user && i < rule->users.n; i++)
        user = rule->users.ids[i] == identity->uid;
    for (size_t i = 0; !group && i < rule->groups.n; i++)
        group = identity_is_in_group(identity, rule->groups.ids[i]);
    for (size_t i = 0; !in_cgroup && cgroup && i < rule->cgroups.n; i++)
        in_cgroup = strcmp(rule->cgroups.words[i], "/") == 0 ||
                    fnmatch(rule->cgroups.words[i], cgroup,
                            FNM_PATHNAME | FNM_LEADING_DIR | FNM_NOESCAPE) == 0;
    return user && group && in_cgroup;
}

static void rule_apply(const struct rule *rule, struct identity *identity)
{
    identity->rights = (identity->rights | rule->allow) & ~rule->deny;
    identity->group_rights &= ~(rule->allow | rule->deny);
    for (enum limit limit = 0; limit < LIMITS; limit++)
        if (rule->sets & 1U << limit)
            identity->limits[limit] = rule->limits[limit];
}

void rules_assign(const struct settings *settings, const struct paranoid_group *paranoid_group,
                  size_t n_cpus, struct identity *identity)
{
    const bool passes =
        !paranoid_group->is_required ||
        (paranoid_group->exists && identity_is_in_group(identity, paranoid_group->group));

    if (!identity->membership)
        return;
    identity->rights = passes ? BUILT_IN_RIGHTS : 0;
    identity->group_rights = passes ? 0 : BUILT_IN_RIGHTS;
    memcpy(identity->limits, built_in_limits, sizeof identity->limits);
    unsigned sets = settings->defaults.sets;

    rule_apply(&settings->defaults, identity);
    for (size_t r = 0; r < settings->n_rules; r++) {
        if (rule_matches(&settings->rules[r], identity)) {
            rule_apply(&settings->rules[r], identity);
            sets |= settings->rules[r].sets;
        }
    }
    /*
     * Sampling needs rings and events on each CPU, so the default limits are raised. They then fit
     * 64 MPI ranks or 256 threads.
     */
    if ((identity->rights & RIGHT_SAMPLING) && !(sets & 1U << LIMIT_DESCRIPTORS))
        identity->limits[LIMIT_DESCRIPTORS] += 1536 * (int64_t)n_cpus;
    if ((identity->rights & RIGHT_SAMPLING) && !(sets & 1U << LIMIT_MEMORY))
        identity->limits[LIMIT_MEMORY] = (1280 + 5 * (int64_t)n_cpus) << 20;

    const int64_t priority = identity->is_root ? INT32_MAX : identity->limits[LIMIT_PRIORITY];
    identity->max_priority = priority < INT32_MAX ? (int32_t)priority : INT32_MAX;
    identity->weight = (uint32_t)identity->limits[LIMIT_WEIGHT];
    identity->is_limited = !identity->is_root;
    if (identity->is_root)
        identity->rights = RIGHTS_ALL;
}

static bool rule_allows_reading(const struct rule *rule, const char *name)
{
    for (size_t i = 0; i < rule->readable.n; i++)
        if (fnmatch(rule->readable.words[i], name, 0) == 0)
            return true;
    return false;
}

bool rules_allow_reading(const struct settings *settings, const struct identity *identity,
                         const char *standing_name)
{
    for (size_t r = 0; r < settings->n_rules; r++)
        if (rule_matches(&settings->rules[r], identity) &&
            rule_allows_reading(&settings->rules[r], standing_name))
            return true;
    return (identity->rights & RIGHT_ADMIN) ||
           rule_allows_reading(&settings->defaults, standing_name);
}
