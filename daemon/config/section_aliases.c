/* SPDX-License-Identifier: MIT */
/* [aliases] */
#include <errno.h>
#include <string.h>
#include <strings.h>

#include "daemon/base/array.h"
#include "daemon/config/sections.h"
#include "daemon/config/value.h"

void event_alias_clear(struct event_alias *alias)
{
    free(alias->name);
    free(alias->text);
    free(alias->origin);
}

/* Drops an earlier file's alias of this name, and refuses a second one in the same file. */
static int loading_free_name(struct loading *loading, const char *name)
{
    struct settings *settings = loading->settings;

    for (size_t i = 0; i < settings->n_aliases; i++) {
        struct event_alias *alias = &settings->aliases[i];

        if (strcasecmp(alias->name, name) != 0)
            continue;
        if (i >= loading->n_earlier_aliases)
            return errmsg_set(loading->errmsg, -EINVAL,
                              "the alias '%s' is already at %s; remove one", name, alias->origin);
        event_alias_clear(alias);
        memmove(alias, alias + 1, (--settings->n_aliases - i) * sizeof *alias);
        loading->n_earlier_aliases--;
        break;
    }
    return 0;
}

static int set_alias(struct loading *loading, const char *name, char *value)
{
    struct settings *settings = loading->settings;
    int error = value_check_name(name, loading->errmsg);

    if (!error && !*value)
        error = errmsg_set(loading->errmsg, -EINVAL, "the alias '%s' names no event", name);
    if (!error)
        error = loading_free_name(loading, name);
    if (error)
        return error;
    if (settings->n_aliases == CONFIG_ITEMS_MAX)
        return errmsg_set(loading->errmsg, -E2BIG, "there are more than %d aliases; remove some",
                          CONFIG_ITEMS_MAX);
    if (!ARRAY_GROW(settings->aliases, settings->n_aliases))
        return errmsg_no_memory(loading->errmsg);

    struct event_alias *alias = &settings->aliases[settings->n_aliases++];
    alias->name = strdup(name);
    alias->text = strdup(value);
    alias->origin = loading_origin(loading, loading->line);
    return alias->name && alias->text && alias->origin ? 0 : errmsg_no_memory(loading->errmsg);
}

const struct section aliases_section = {.name = "aliases", .set_any = set_alias};
