/* SPDX-License-Identifier: MIT */
#include "daemon/config/section_aliases.h"

#include "daemon/base/array.h"

/* The keys of [aliases] or of [metrics]. */
struct definitions {
    struct event_alias **items;
    size_t *n;
    size_t *n_earlier; /* how many, at the front, came from earlier files */
    const char *noun;
};

void event_alias_clear(struct event_alias *alias)
{
    free(alias->name);
    free(alias->text);
    free(alias->origin);
}

/* Drops an earlier file's key of this name, and refuses a second one in the same file. */
static int definitions_drop_earlier(const struct definitions *list, const char *name,
                                    struct errmsg *errmsg)
{
    for (size_t i = 0; i < *list->n; i++) {
        struct event_alias *alias = &(*list->items)[i];

        if (strcasecmp(alias->name, name) != 0)
            continue;
        if (i >= *list->n_earlier)
            return errmsg_set(errmsg, -EINVAL, "the %s '%s' is already at %s; remove one",
                              list->noun, name, alias->origin);
        event_alias_clear(alias);
        memmove(alias, alias + 1, (--*list->n - i) * sizeof *alias);
        --*list->n_earlier;
        break;
    }
    return 0;
}

static int definitions_add(const struct definitions *list, struct parser *parser, const char *name,
                           const char *value)
{
    int error = value_check_name(name, parser->errmsg);

    if (!error && !*value)
        error = errmsg_set(parser->errmsg, -EINVAL, "%s has no value; give one, or remove the line",
                           name);
    if (!error)
        error = definitions_drop_earlier(list, name, parser->errmsg);
    if (error)
        return error;
    if (*list->n == CONFIG_ITEMS_MAX)
        return errmsg_set(parser->errmsg, -E2BIG, "there are more than %d %s; remove some",
                          CONFIG_ITEMS_MAX, parser->current->section->name);
    if (!ARRAY_GROW(*list->items, *list->n))
        return errmsg_no_memory(parser->errmsg);

    struct event_alias *alias = &(*list->items)[(*list->n)++];
    alias->name = strdup(name);
    alias->text = strdup(value);
    alias->origin = parser_origin(parser, parser->line);
    return alias->name && alias->text && alias->origin ? 0 : errmsg_no_memory(parser->errmsg);
}

static int set_alias(struct parser *parser, const char *name, char *value)
{
    const struct definitions list = {&parser->settings->aliases, &parser->settings->n_aliases,
                                     &parser->n_earlier_aliases, "alias"};

    return definitions_add(&list, parser, name, value);
}

static int set_metric(struct parser *parser, const char *name, char *value)
{
    const struct definitions list = {&parser->settings->metrics, &parser->settings->n_metrics,
                                     &parser->n_earlier_metrics, "metric"};

    return definitions_add(&list, parser, name, value);
}

const struct section aliases_section = {.name = "aliases", .set_any = set_alias};
const struct section metrics_section = {.name = "metrics", .set_any = set_metric};
