/* SPDX-License-Identifier: MIT */
#include "daemon/config/section_aliases.h"

#include "daemon/base/array.h"

void event_alias_clear(struct event_alias *alias)
{
    free(alias->name);
    free(alias->text);
    free(alias->origin);
}

/* Drops an earlier file's alias of this name, and refuses a second one in the same file. */
static int drop_earlier_alias(struct parser *parser, const char *name)
{
    struct settings *settings = parser->settings;

    for (size_t i = 0; i < settings->n_aliases; i++) {
        struct event_alias *alias = &settings->aliases[i];

        if (strcasecmp(alias->name, name) != 0)
            continue;
        if (i >= parser->n_earlier_aliases)
            return errmsg_set(parser->errmsg, -EINVAL,
                              "the alias '%s' is already at %s; remove one", name, alias->origin);
        event_alias_clear(alias);
        memmove(alias, alias + 1, (--settings->n_aliases - i) * sizeof *alias);
        parser->n_earlier_aliases--;
        break;
    }
    return 0;
}

static int set_alias(struct parser *parser, const char *name, char *value)
{
    struct settings *settings = parser->settings;
    int error = value_check_name(name, parser->errmsg);

    if (!error && !*value)
        error = errmsg_set(parser->errmsg, -EINVAL, "the alias '%s' names no event", name);
    if (!error)
        error = drop_earlier_alias(parser, name);
    if (error)
        return error;
    if (settings->n_aliases == CONFIG_ITEMS_MAX)
        return errmsg_set(parser->errmsg, -E2BIG, "there are more than %d aliases; remove some",
                          CONFIG_ITEMS_MAX);
    if (!ARRAY_GROW(settings->aliases, settings->n_aliases))
        return errmsg_no_memory(parser->errmsg);

    struct event_alias *alias = &settings->aliases[settings->n_aliases++];
    alias->name = strdup(name);
    alias->text = strdup(value);
    alias->origin = parser_origin(parser, parser->line);
    return alias->name && alias->text && alias->origin ? 0 : errmsg_no_memory(parser->errmsg);
}

const struct section aliases_section = {.name = "aliases", .set_any = set_alias};
