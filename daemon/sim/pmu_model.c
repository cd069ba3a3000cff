/* SPDX-License-Identifier: MIT */
/* Parses an event's line in a machine file: its terms, then properties separated by spaces. */
#include "daemon/sim/pmu_model.h"

#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/events/generic.h"
#include "daemon/events/number.h"
#include "daemon/events/source.h"

struct event_parser {
    const struct pmu_model *pmu;
    struct named_event named;
    double scale;
    const char *unit_name;
};

/* Cuts "key=value" at the equals sign, and returns the value, or "" if there is none. */
static const char *word_split(char *word)
{
    char *equals = strchr(word, '=');

    if (!equals)
        return "";
    *equals = '\0';
    return equals + 1;
}

static int parser_encode(struct event_parser *parser, const char *terms, struct errmsg *errmsg)
{
    AUTO(free_memory) char *copy = strdup(terms);
    struct encoding encoding = {0};
    char *rest = copy;

    if (!copy)
        return errmsg_no_memory(errmsg);
    for (char *term; (term = strsep(&rest, ","));) {
        const char *text = word_split(term);
        const struct format_field *field = source_find_field(parser->pmu->source, term);
        uint64_t value = 1;

        if (!field)
            return errmsg_set(errmsg, -EINVAL, "no format.%s comes before this event", term);
        if (*text && (number_parse(text, 10, &value) < 0 || value > field_max(field)))
            return errmsg_set(errmsg, -EINVAL, "'%s' is not a number that fits in %s", text, term);
        field_store(field, value, &encoding);
    }
    parser->named.config = encoding.config;
    parser->named.config1 = encoding.config1;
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

static int parser_set_leader(struct event_parser *parser, const char *name, struct errmsg *errmsg)
{
    for (size_t r = 0; r < parser->pmu->n_events; r++) {
        if (strcmp(parser->pmu->events[r].name, name) == 0) {
            parser->named.has_leader = true;
            parser->named.leader = parser->pmu->events[r].config;
            return 0;
        }
    }
    return errmsg_set(errmsg, -EINVAL, "no event.%s comes before this event", name);
}

static int parser_set(struct event_parser *parser, char *key, struct errmsg *errmsg)
{
    const char *value = word_split(key);
    struct named_event *named = &parser->named;

    if (strcmp(key, "counters") == 0)
        return mask_parse(&named->general, value, parser->pmu->counters, errmsg);
    if (strcmp(key, "fixed") == 0)
        return mask_parse(&named->fixed, value, parser->pmu->fixed, errmsg);
    if (strcmp(key, "leader") == 0)
        return parser_set_leader(parser, value, errmsg);
    if (strcmp(key, "generic") == 0) {
        named->is_generic = true;
        if (!generic_find(value, &named->generic) || named->generic.type == PERF_TYPE_SOFTWARE)
            return errmsg_set(errmsg, -EINVAL, "'%s' is not a generic hardware event", value);
    } else if (strcmp(key, "rate") == 0) {
        if (number_parse(value, 10, &named->rate) < 0 || !named->rate || named->rate > RATE_MAX)
            return errmsg_set(errmsg, -EINVAL, "'%s' is not a rate from 1 to %d", value, RATE_MAX);
    } else if (strcmp(key, "scale") == 0) {
        if (number_parse_scale(value, &parser->scale) < 0)
            return errmsg_set(errmsg, -EINVAL, "'%s' is not a positive scale", value);
    } else if (strcmp(key, "unit") == 0) {
        parser->unit_name = value;
    } else if (strcmp(key, "pair") == 0 && !*value) {
        named->pair = true;
    } else if (strcmp(key, "register") == 0) {
        named->uses_register = true;
        if (*value && (value[1] || *value < '1' || *value > '9'))
            return errmsg_set(errmsg, -EINVAL, "'%s' is not a register's number from 1 to 9",
                              value);
        named->own_register = *value ? (unsigned)(*value - '0') : 0;
    } else {
        return errmsg_set(errmsg, -EINVAL,
                          "'%s' is not one of counters=, fixed=, leader=, generic=, rate=, scale=, "
                          "unit=, pair and register",
                          key);
    }
    return 0;
}

int pmu_model_add_event(struct pmu_model *pmu, const char *name, const char *text,
                        struct errmsg *errmsg)
{
    struct event_parser parser = {.pmu = pmu, .named.general = UINT64_MAX, .scale = 1};
    AUTO(free_memory) char *copy = strdup(text);
    char *rest = NULL;

    if (!copy || !ARRAY_GROW(pmu->events, pmu->n_events))
        return errmsg_no_memory(errmsg);
    const char *terms = strtok_r(copy, " \t", &rest);
    if (!terms || !*name || strlen(name) >= sizeof parser.named.name)
        return errmsg_set(errmsg, -EINVAL, "expected a line like event.cycles = event=0x3c");
    if (source_find_alias(pmu->source, name))
        return errmsg_set(errmsg, -EINVAL, "this PMU already has an event '%s'", name);
    snprintf(parser.named.name, sizeof parser.named.name, "%s", name);

    int error = parser_encode(&parser, terms, errmsg);
    for (char *word; !error && (word = strtok_r(NULL, " \t", &rest));)
        error = parser_set(&parser, word, errmsg);
    if (error)
        return error;
    if (parser.named.pair && parser.named.general != UINT64_MAX)
        return errmsg_set(errmsg, -EINVAL, "a pair may use any counters; leave out counters=");
    error = source_add_event(pmu->source, name, terms, parser.scale, parser.unit_name);
    if (error)
        return errmsg_set(errmsg, error, "cannot add '%s': %s", terms, strerror(-error));
    pmu->events[pmu->n_events++] = parser.named;
    return 0;
}
