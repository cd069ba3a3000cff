/* SPDX-License-Identifier: MIT */
#include "daemon/lease/ledger.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "daemon/base/time.h"

/* Quick requests are free, since connections are served in turn. Slow ones get half the loop. */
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

void ledgers_init(struct ledgers *ledgers)
{
    *ledgers = (struct ledgers){
        .descriptors.limit = SIZE_MAX,
        .commons = {.parent = &ledgers->descriptors, .limit = SIZE_MAX},
    };
}

void ledgers_limit_descriptors(struct ledgers *ledgers, size_t limit, size_t n_cpus)
{
    const size_t usable = limit - MIN(64 + n_cpus, limit / 2);

    ledgers->descriptors.limit = usable;
    ledgers->commons.limit = usable - usable / 8;
}

struct ledger *ledgers_take(struct ledgers *ledgers, const struct identity *identity)
{
    const uint64_t key = identity_account(identity) << 1 | identity->is_limited;
    struct table_entry *entry = table_find(&ledgers->by_user, key);
    struct ledger *ledger =
        entry ? CONTAINER_OF(entry, struct ledger, entry) : calloc(1, sizeof *ledger);

    if (!ledger)
        return NULL;
    if (ledger->references++ == 0) {
        const struct debtor *debtor = &ledgers->debtors[(key >> 1) % DEBTORS];

        table_add(&ledgers->by_user, &ledger->entry, key);
        ledger->busy_until = debtor->key == key ? debtor->busy_until : 0;
        ledger->budgets[LIMIT_DESCRIPTORS].parent =
            identity->is_limited ? &ledgers->commons : &ledgers->descriptors;
    }
    ledger_follow(ledger, identity);
    return ledger;
}

void ledgers_release(struct ledgers *ledgers, struct ledger *ledger)
{
    if (!ledger || --ledger->references)
        return;
    for (enum limit limit = 0; limit < LIMITS; limit++)
        assert(ledger->budgets[limit].used == 0);
    assert(ledger->queued == 0);
    struct debtor *debtor = &ledgers->debtors[(ledger->entry.key >> 1) % DEBTORS];
    if (ledger->busy_until > debtor->busy_until)
        *debtor = (struct debtor){ledger->entry.key, ledger->busy_until};
    table_remove(&ledgers->by_user, &ledger->entry);
    free(ledger);
}

void ledger_follow(struct ledger *ledger, const struct identity *identity)
{
    for (enum limit limit = 0; limit < LIMITS; limit++)
        ledger->budgets[limit].limit =
            identity->is_limited ? (size_t)identity->limits[limit] : SIZE_MAX;

    /* With a quarter in shared groups besides, one user still leaves an eighth to the rest. */
    struct budget *descriptors = &ledger->budgets[LIMIT_DESCRIPTORS];
    if (identity->is_limited)
        descriptors->limit = MIN(descriptors->limit, descriptors->parent->limit / 8 * 5);
    ledger->uid = identity->account & ACCOUNT_OF_CONTAINER ? identity->uid
                                                           : (uid_t)identity_account(identity);
}

size_t ledger_shared_limit(const struct ledger *ledger)
{
    const struct budget *parent = ledger->budgets[LIMIT_DESCRIPTORS].parent;

    return parent->parent ? parent->limit / 4 : SIZE_MAX;
}

int ledger_charge(struct ledger *ledger, enum limit limit, size_t n, struct errmsg *errmsg)
{
    struct budget *own = &ledger->budgets[limit];
    const struct budget *short_one = n ? budget_take(own, n) : NULL;

    if (short_one == own && errmsg)
        errmsg_write(errmsg,
                     "over quota: uid %u may have %zu %s (%s), has %zu and needs %zu more; release "
                     "some, or ask the admin to raise it",
                     ledger->uid, own->limit, limit_words[limit].unit, limit_words[limit].key,
                     own->used, n);
    else if (short_one && errmsg)
        errmsg_write(errmsg,
                     "the broker has run out of file descriptors; try later, or raise its limit");
    return !short_one ? 0 : short_one == own ? -EDQUOT : -EMFILE;
}

void ledger_refund(struct ledger *ledger, enum limit limit, size_t n)
{
    budget_give_back(&ledger->budgets[limit], n);
}

void ledger_spend_time(struct ledger *ledger, uint64_t time, uint64_t now)
{
    if (time > FREE_TIME)
        ledger->busy_until = MAX(ledger->busy_until, now - time) + 2 * (time - FREE_TIME);
}

uint64_t ledger_delay(const struct ledger *ledger, uint64_t now)
{
    return time_since(now + BURST_TIME, ledger->busy_until);
}
