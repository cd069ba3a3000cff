/* SPDX-License-Identifier: MIT */
#include "daemon/restart/settings_facts.h"

#include "daemon/restart/request_facts.h"

static void id_list_facts(struct facts *facts, struct id_list *list)
{
    FACTS_ARRAY(facts, list->ids, list->n, SIZE_MAX);
    for (size_t i = 0; i < list->n; i++)
        FACT(facts, list->ids[i]);
}

static void word_list_facts(struct facts *facts, struct word_list *list)
{
    FACTS_ARRAY(facts, list->words, list->n, SIZE_MAX);
    for (size_t w = 0; w < list->n; w++) {
        FACT(facts, list->words[w]);
        facts_require(facts, list->words[w]);
    }
}

static void rule_facts(struct facts *facts, struct rule *rule)
{
    FACTS(facts, rule, has_users, has_groups, allow, deny, sets);
    id_list_facts(facts, &rule->users);
    id_list_facts(facts, &rule->groups);
    word_list_facts(facts, &rule->cgroups);
    word_list_facts(facts, &rule->readable);
    for (enum limit limit = 0; limit < LIMITS; limit++)
        if (rule->sets >> limit & 1)
            FACT(facts, rule->limits[limit]);
}

static void pool_settings_facts(struct facts *facts, struct pool_settings *pool)
{
    facts_name(facts, pool->name, sizeof pool->name);
    FACTS(facts, pool, counters, flexible_reserve);
    FACTS_ARRAY(facts, pool->headroom, pool->n_headroom, SIZE_MAX);
    for (size_t h = 0; h < pool->n_headroom; h++)
        FACTS(facts, &pool->headroom[h], cpus, counters);
}

static void event_alias_facts(struct facts *facts, struct event_alias *alias)
{
    FACTS(facts, alias, name, text, origin);
    facts_require(facts, alias->name && alias->text);
}

void settings_facts(struct facts *facts, struct settings *settings)
{
    FACTS(facts, settings, excluded_cpus, slice_budget, rotation_interval, cgroup_method, user,
          no_tracepoints, kernel_breakpoints, enforces_ownership);
    facts_require(facts, settings->slice_budget > 0);
    FACTS_ARRAY(facts, settings->pools, settings->n_pools, SIZE_MAX);
    for (size_t p = 0; p < settings->n_pools; p++)
        pool_settings_facts(facts, &settings->pools[p]);
    rule_facts(facts, &settings->defaults);
    FACTS_ARRAY(facts, settings->rules, settings->n_rules, SIZE_MAX);
    for (size_t r = 0; r < settings->n_rules; r++)
        rule_facts(facts, &settings->rules[r]);
    FACTS_ARRAY(facts, settings->aliases, settings->n_aliases, SIZE_MAX);
    for (size_t a = 0; a < settings->n_aliases; a++)
        event_alias_facts(facts, &settings->aliases[a]);
    FACTS_ARRAY(facts, settings->metrics, settings->n_metrics, SIZE_MAX);
    for (size_t m = 0; m < settings->n_metrics; m++)
        event_alias_facts(facts, &settings->metrics[m]);
    FACTS_ARRAY(facts, settings->standing, settings->n_standing, SIZE_MAX);
    for (size_t s = 0; s < settings->n_standing; s++) {
        FACTS(facts, &settings->standing[s], origin, metrics);
        request_facts(facts, &settings->standing[s].request);
    }
}
