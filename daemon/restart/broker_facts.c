/* SPDX-License-Identifier: MIT */
#include "daemon/restart/broker_facts.h"

/* A total that the saved state lacks starts at 0. */
static void counts_facts(struct facts *facts, uint64_t *counts, size_t n)
{
    n = facts_count(facts, n, n);
    for (size_t c = 0; c < n; c++)
        FACT(facts, counts[c]);
}

void broker_facts(struct facts *facts)
{
    struct broker *broker = facts->broker;
    struct totals *totals = &broker->totals;
    struct pools *pools = &broker->pools;
    struct cpuset online = broker->backend->online_cpus;

    FACTS(facts, broker, last_id, paranoid_group.is_required, paranoid_group.exists,
          paranoid_group.group, pools.rotation_was_short, outcomes.version);
    counts_facts(facts, totals->grants, COUNT_OF(totals->grants));
    counts_facts(facts, totals->refusals, COUNT_OF(totals->refusals));
    counts_facts(facts, totals->reclaims, COUNT_OF(totals->reclaims));
    counts_facts(facts, totals->health_changes, COUNT_OF(totals->health_changes));
    FACT(facts, online);

    const bool is_known = facts_if(facts, pools->debug_split_known);
    const bool is_split = facts_if(facts, pools->execute_pool);
    if (facts_are_loaded(facts)) {
        facts->recovery->cpus_have_changed |= !cpuset_equal(&online, &broker->backend->online_cpus);
        if (is_known && pools->watch_pool)
            facts_require(facts, pools_set_debug_split(pools, is_split) == 0);
    }
    facts->machine->backend(facts);
}

void labels_save(struct facts *facts, const struct labelled_cgroup *labelled)
{
    facts_borrow(facts, labelled->text);
}

void labels_load(struct facts *facts)
{
    const uint64_t id = saved_key_number(facts->record->key);
    const char *text = facts_borrow(facts, NULL);
    struct errmsg errmsg;

    facts_require(facts, text && broker_restore_labels(facts->broker, id, text, &errmsg) == 0);
}
