/* SPDX-License-Identifier: MIT */
#include "daemon/policy/quota.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/param.h>

#include "daemon/base/list.h"
#include "daemon/base/time.h"

/*
 * A request that takes less than this is not charged, because the event loop serves connections
 * round-robin. A user's slower requests get half of the event loop's time.
 */
#define FREE_TIME (200 * MICROSECOND)
#define BURST_TIME (500 * MILLISECOND)

static const struct {
    const char *key, *unit;
} limit_words[LIMITS] = {
    [LIMIT_PINNED] = {"max_pinned", "pinned counters"},
    [LIMIT_LEASES] = {"max_leases", "leases"},
    [LIMIT_CONNECTIONS] = {"max_connections", "connections"},
    [LIMIT_LEASE_TIME] = {"max_lease_time", ""},
    [LIMIT_DESCRIPTORS] = {"max_descriptors", "of the broker's descriptors"},
    [LIMIT_MEMORY] = {"max_memory", "bytes of the broker's memory"},
    [LIMIT_SAMPLE_RATE] = {"max_sample_rate", ""},
};

const char *limit_key(enum limit limit)
{
    return limit_words[limit].key;
}

void user_quotas_init(struct user_quotas *quotas)
{
    *quotas = (struct user_quotas){
        .descriptors.limit = SIZE_MAX,
        .user_descriptors = {.parent = &quotas->descriptors, .limit = SIZE_MAX},
    };
}

void user_quotas_limit_descriptors(struct user_quotas *quotas, size_t limit, size_t n_cpus)
{
    const size_t usable = limit - MIN(64 + n_cpus, limit / 2);

    quotas->descriptors.limit = usable;
    quotas->user_descriptors.limit = usable - usable / 8;
}

struct user_quota *user_quotas_take(struct user_quotas *quotas, const struct identity *identity)
{
    const uint64_t key = identity_account(identity) << 1 | identity->is_limited;
    struct table_entry *entry = table_find(&quotas->by_user, key);
    struct user_quota *quota =
        entry ? CONTAINER_OF(entry, struct user_quota, entry) : calloc(1, sizeof *quota);

    if (!quota)
        return NULL;
    if (quota->references++ == 0) {
        const struct cpu_debt *debt = &quotas->debts[(key >> 1) % CPU_DEBTS];

        table_add(&quotas->by_user, &quota->entry, key);
        quota->busy_until = debt->key == key ? debt->busy_until : 0;
        quota->budgets[LIMIT_DESCRIPTORS].parent =
            identity->is_limited ? &quotas->user_descriptors : &quotas->descriptors;
    }
    user_quota_follow(quota, identity);
    return quota;
}

void user_quotas_release(struct user_quotas *quotas, struct user_quota *quota)
{
    if (!quota || --quota->references)
        return;
    for (enum limit limit = 0; limit < LIMITS; limit++)
        assert(quota->budgets[limit].used == 0);
    assert(quota->queued == 0);
    struct cpu_debt *debt = &quotas->debts[(quota->entry.key >> 1) % CPU_DEBTS];
    if (quota->busy_until > debt->busy_until)
        *debt = (struct cpu_debt){quota->entry.key, quota->busy_until};
    table_remove(&quotas->by_user, &quota->entry);
    free(quota);
}

void user_quota_follow(struct user_quota *quota, const struct identity *identity)
{
    for (enum limit limit = 0; limit < LIMITS; limit++)
        quota->budgets[limit].limit =
            identity->is_limited ? (size_t)identity->limits[limit] : SIZE_MAX;

    /* One user gets at most 5/8 of the descriptors, plus 1/4 for shared groups. The other users
     * therefore keep at least 1/8. */
    struct budget *descriptors = &quota->budgets[LIMIT_DESCRIPTORS];
    if (identity->is_limited)
        descriptors->limit = MIN(descriptors->limit, descriptors->parent->limit / 8 * 5);
    quota->uid = identity->account & ACCOUNT_OF_CONTAINER ? identity->uid
                                                          : (uid_t)identity_account(identity);
}

size_t user_quota_shared_limit(const struct user_quota *quota)
{
    const struct budget *parent = quota->budgets[LIMIT_DESCRIPTORS].parent;

    return parent->parent ? parent->limit / 4 : SIZE_MAX;
}

int user_quota_charge(struct user_quota *quota, enum limit limit, size_t n, struct errmsg *errmsg)
{
    struct budget *own = &quota->budgets[limit];
    const struct budget *exceeded = n ? budget_take(own, n) : NULL;

    if (exceeded == own && errmsg)
        errmsg_write(errmsg,
                     "over quota: uid %u may have %zu %s (%s), has %zu and needs %zu more; release "
                     "some, or ask the admin to raise it",
                     quota->uid, own->limit, limit_words[limit].unit, limit_words[limit].key,
                     own->used, n);
    else if (exceeded && errmsg)
        errmsg_write(errmsg,
                     "the broker has run out of file descriptors; try later, or raise its limit");
    return !exceeded ? 0 : exceeded == own ? -EDQUOT : -EMFILE;
}

void user_quota_refund(struct user_quota *quota, enum limit limit, size_t n)
{
    budget_give_back(&quota->budgets[limit], n);
}

void user_quota_spend_time(struct user_quota *quota, uint64_t time, uint64_t now)
{
    if (time > FREE_TIME)
        quota->busy_until = MAX(quota->busy_until, now - time) + 2 * (time - FREE_TIME);
}

uint64_t user_quota_delay(const struct user_quota *quota, uint64_t now)
{
    return time_since(now + BURST_TIME, quota->busy_until);
}
