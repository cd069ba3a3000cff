/* SPDX-License-Identifier: MIT */
/* An event's line in a machine file: its terms, then properties separated by spaces. */
#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/events/generic.h"
#include "daemon/events/number.h"
#include "daemon/events/source.h"
#include "daemon/sim/machine.h"

struct draft {
    const struct unit *unit;
    struct rule rule;
    double scale;
    const char *measure;
};

/* Cuts "key=value" in two, and gives the value. */
static const char *word_split(char *word)
{
    char *equals = strchr(word, '=');

    if (!equals)
        return "";
    *equals = '\0';
    return equals + 1;
}

static int draft_encode(struct draft *draft, const char *terms, struct errmsg *errmsg)
{
    AUTO(free_memory) char *copy = strdup(terms);
    struct encoding encoding = {0};
    char *rest = copy;

    if (!copy)
        return errmsg_no_memory(errmsg);
    for (char *term; (term = strsep(&rest, ","));) {
        const char *text = word_split(term);
        const struct format_field *field = source_find_field(draft->unit->source, term);
        uint64_t value = 1;

        if (!field)
            return errmsg_set(errmsg, -EINVAL, "no format.%s comes before this event", term);
        if (*text && (number_parse(text, 10, &value) < 0 || value > field_max(field)))
            return errmsg_set(errmsg, -EINVAL, "'%s' is not a number that fits in %s", text, term);
        field_store(field, value, &encoding);
    }
    draft->rule.config = encoding.config;
    draft->rule.config1 = encoding.config1;
    return 0;
}

static int mask_parse(uint64_t *mask, const char *text, unsigned limit, struct errmsg *errmsg)
{
    struct cpuset set = {0};

    if (strcmp(text, "none") != 0 &&
        (!*text || cpuset_parse(&set, text) < 0 || cpuset_next(&set, (int)limit - 1) >= 0))
        return errmsg_set(errmsg, -EINVAL,
                          "'%s' is not 'none' or a list of counters below %u, the number given "
                          "before this event",
                          text, limit);
    *mask = set.words[0];
    return 0;
}

static int draft_set_leader(struct draft *draft, const char *name, struct errmsg *errmsg)
{
    for (size_t r = 0; r < draft->unit->n_rules; r++) {
        if (strcmp(draft->unit->rules[r].name, name) == 0) {
            draft->rule.has_leader = true;
            draft->rule.leader = draft->unit->rules[r].config;
            return 0;
        }
    }
    return errmsg_set(errmsg, -EINVAL, "no event.%s comes before this event", name);
}

static int draft_set(struct draft *draft, char *key, struct errmsg *errmsg)
{
    const char *value = word_split(key);
    struct rule *rule = &draft->rule;

    if (strcmp(key, "counters") == 0)
        return mask_parse(&rule->general, value, draft->unit->counters, errmsg);
    if (strcmp(key, "fixed") == 0)
        return mask_parse(&rule->fixed, value, draft->unit->fixed, errmsg);
    if (strcmp(key, "leader") == 0)
        return draft_set_leader(draft, value, errmsg);
    if (strcmp(key, "generic") == 0) {
        rule->is_generic = true;
        if (!generic_find(value, &rule->generic) || rule->generic.type == PERF_TYPE_SOFTWARE)
            return errmsg_set(errmsg, -EINVAL, "'%s' is not a generic hardware event", value);
    } else if (strcmp(key, "rate") == 0) {
        if (number_parse(value, 10, &rule->rate) < 0 || !rule->rate || rule->rate > RATE_MAX)
            return errmsg_set(errmsg, -EINVAL, "'%s' is not a rate from 1 to %d", value, RATE_MAX);
    } else if (strcmp(key, "scale") == 0) {
        if (number_parse_scale(value, &draft->scale) < 0)
            return errmsg_set(errmsg, -EINVAL, "'%s' is not a positive scale", value);
    } else if (strcmp(key, "unit") == 0) {
        draft->measure = value;
    } else if (strcmp(key, "pair") == 0 && !*value) {
        rule->pair = true;
    } else if (strcmp(key, "register") == 0) {
        rule->uses_register = true;
        if (*value && (value[1] || *value < '1' || *value > '9'))
            return errmsg_set(errmsg, -EINVAL, "'%s' is not a register's number from 1 to 9",
                              value);
        rule->own_register = *value ? (unsigned)(*value - '0') : 0;
    } else {
        return errmsg_set(errmsg, -EINVAL,
                          "'%s' is not one of counters=, fixed=, leader=, generic=, rate=, scale=, "
                          "unit=, pair and register",
                          key);
    }
    return 0;
}

int unit_add_rule(struct unit *unit, const char *name, const char *text, struct errmsg *errmsg)
{
    struct draft draft = {.unit = unit, .rule.general = UINT64_MAX, .scale = 1};
    AUTO(free_memory) char *copy = strdup(text);
    char *rest = NULL;

    if (!copy || !ARRAY_GROW(unit->rules, unit->n_rules))
        return errmsg_no_memory(errmsg);
    const char *terms = strtok_r(copy, " \t", &rest);
    if (!terms || !*name || strlen(name) >= sizeof draft.rule.name)
        return errmsg_set(errmsg, -EINVAL, "expected a line like event.cycles = event=0x3c");
    if (source_find_alias(unit->source, name))
        return errmsg_set(errmsg, -EINVAL, "this PMU already has an event '%s'", name);
    snprintf(draft.rule.name, sizeof draft.rule.name, "%s", name);

    int error = draft_encode(&draft, terms, errmsg);
    for (char *word; !error && (word = strtok_r(NULL, " \t", &rest));)
        error = draft_set(&draft, word, errmsg);
    if (error)
        return error;
    if (draft.rule.pair && draft.rule.general != UINT64_MAX)
        return errmsg_set(errmsg, -EINVAL, "a pair may use any counters; leave out counters=");
    error = source_add_event(unit->source, name, terms, draft.scale, draft.measure);
    if (error)
        return errmsg_set(errmsg, error, "cannot add '%s': %s", terms, strerror(-error));
    unit->rules[unit->n_rules++] = draft.rule;
    return 0;
}
