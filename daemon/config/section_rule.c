/* SPDX-License-Identifier: MIT */
/* [defaults] and [rule NAME] */
#include <errno.h>
#include <string.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/config/accounts.h"
#include "daemon/config/sections.h"
#include "daemon/config/value.h"
#include "daemon/events/suggestions.h"
#include "proto/request.h"

enum {
    N_RIGHTS = __builtin_popcount(RIGHTS_ALL),
    N_MATCHING_KEYS = 3,
};

typedef int item_adder(struct loading *loading, const char *item);

static struct rule *loading_rule(const struct loading *loading)
{
    struct settings *settings = loading->settings;

    return loading->visit->section == &defaults_section ? &settings->defaults
                                                        : &settings->rules[loading->visit->index];
}

static int loading_add_items(struct loading *loading, char *value, item_adder *add)
{
    struct items items = {0};
    char *item;
    int result;

    items.rest = value;
    while ((result = items_next(&items, &item, loading->errmsg)) > 0) {
        const int error = add(loading, item);

        if (error)
            return error;
    }
    return result;
}

/* For lists whose items hold no blank, so that "a b" in quotes is two. */
static int loading_add_words(struct loading *loading, char *value, item_adder *add)
{
    for (char *blank = strchr(value, ' '); blank; blank = strchr(blank, ' '))
        *blank = ',';
    return loading_add_items(loading, value, add);
}

static int word_list_add(struct word_list *list, const char *word, size_t length,
                         struct errmsg *errmsg)
{
    if (!ARRAY_GROW(list->words, list->n))
        return errmsg_no_memory(errmsg);
    list->words[list->n] = strndup(word, length);
    if (!list->words[list->n])
        return errmsg_no_memory(errmsg);
    list->n++;
    return 0;
}

static void word_list_clear(struct word_list *list)
{
    for (size_t i = 0; i < list->n; i++)
        free(list->words[i]);
    free(list->words);
}

/* ---- Whom a rule matches ---- */

static int loading_add_account(struct loading *loading, struct id_list *list,
                               enum account_kind kind, const char *name)
{
    const char *noun = kind == ACCOUNT_USER ? "user" : "group";
    id_t id = 0;
    int error;

    if (strchr("@%!-", *name) || strpbrk(name, "*?=:"))
        return errmsg_set(loading->errmsg, -EINVAL,
                          "'%.80s' is not a %s's name or number; groups go in 'groups' with no "
                          "prefix, and [defaults] is for everyone",
                          name, noun);
    if (!name[strspn(name, "0123456789-")]) {
        int64_t number;

        error = value_integer(name, 0, UINT32_MAX - 1, &number, loading->errmsg);
        if (error)
            return error;
        id = (id_t)number;
    } else if (!loading->looks_up_names) {
        return 0;
    } else if ((error = accounts_find(kind, name, &id)) == -ENOENT) {
        log_warning("%s:%u: there is no %s '%.80s', so that name matches nobody",
                    loading->file->path, loading->line, noun, name);
        return 0;
    } else if (error) {
        /* Going on would lift whatever the rule denies. */
        return errmsg_set(loading->errmsg, error, "cannot look up the %s '%.80s': %s", noun, name,
                          strerror(-error));
    }
    if (!ARRAY_GROW(list->ids, list->n))
        return errmsg_no_memory(loading->errmsg);
    list->ids[list->n++] = id;
    return 0;
}

static int add_user(struct loading *loading, const char *name)
{
    return loading_add_account(loading, &loading_rule(loading)->users, ACCOUNT_USER, name);
}

static int add_group(struct loading *loading, const char *name)
{
    return loading_add_account(loading, &loading_rule(loading)->groups, ACCOUNT_GROUP, name);
}

static int add_cgroup(struct loading *loading, const char *pattern)
{
    static const char mount[] = "/sys/fs/cgroup";
    size_t length = strlen(pattern);

    if (*pattern != '/' || strncmp(pattern, mount, strlen(mount)) == 0)
        return errmsg_set(loading->errmsg, -EINVAL,
                          "'%.80s' is not a path from the root cgroup, such as /system.slice/*; "
                          "start with /, and leave out %s",
                          pattern, mount);
    if (strstr(pattern, " /"))
        return errmsg_set(loading->errmsg, -EINVAL, "put a comma between the paths in '%.80s'",
                          pattern);
    while (length > 1 && pattern[length - 1] == '/')
        length--;
    return word_list_add(&loading_rule(loading)->cgroups, pattern, length, loading->errmsg);
}

static int set_users(struct loading *loading, char *value)
{
    loading_rule(loading)->has_users = true;
    return loading_add_items(loading, value, add_user);
}

static int set_groups(struct loading *loading, char *value)
{
    loading_rule(loading)->has_groups = true;
    return loading_add_items(loading, value, add_group);
}

static int set_cgroups(struct loading *loading, char *value)
{
    return loading_add_items(loading, value, add_cgroup);
}

/* ---- Rights ---- */

static unsigned verdict_rights(const struct verdict *verdict, const struct verdict *opposite)
{
    return verdict->all ? RIGHTS_ALL & ~opposite->named : verdict->named;
}

/* A right's own word outranks "all", in either order, and this file outranks earlier ones. */
static int loading_add_right(struct loading *loading, struct verdict *verdict, const char *word)
{
    const struct verdict *allowed = &loading->visit->allowed, *denied = &loading->visit->denied;
    struct rule *rule = loading_rule(loading);
    const char *words[N_RIGHTS + 1] = {[N_RIGHTS] = "all"};

    for (unsigned bit = 0; bit < N_RIGHTS; bit++)
        words[bit] = right_name((enum right)(1U << bit));
    const int chosen = value_choose(word, words, COUNT_OF(words), "a right", loading->errmsg);
    if (chosen < 0)
        return chosen;
    if (chosen == N_RIGHTS)
        verdict->all = true;
    else
        verdict->named |= 1U << chosen;
    if ((allowed->named & denied->named) || (allowed->all && denied->all))
        return errmsg_set(loading->errmsg, -EINVAL,
                          "this section both allows and denies '%s'; remove one", words[chosen]);

    const unsigned allow = verdict_rights(allowed, denied), deny = verdict_rights(denied, allowed);
    rule->allow = (rule->allow & ~deny) | allow;
    rule->deny = (rule->deny & ~allow) | deny;
    return 0;
}

static int add_allowed(struct loading *loading, const char *word)
{
    return loading_add_right(loading, &loading->visit->allowed, word);
}

static int add_denied(struct loading *loading, const char *word)
{
    return loading_add_right(loading, &loading->visit->denied, word);
}

static int add_readable(struct loading *loading, const char *pattern)
{
    return word_list_add(&loading_rule(loading)->readable, pattern, strlen(pattern),
                         loading->errmsg);
}

static int set_allow(struct loading *loading, char *value)
{
    return loading_add_words(loading, value, add_allowed);
}

static int set_deny(struct loading *loading, char *value)
{
    return loading_add_words(loading, value, add_denied);
}

static int set_read_standing(struct loading *loading, char *value)
{
    return loading_add_words(loading, value, add_readable);
}

/* ---- Limits ---- */

static int quota_parse(enum limit limit, const char *text, int64_t *amount, struct errmsg *errmsg)
{
    struct suggestions suggestions = {.typed = text};
    int error;

    *amount = UNLIMITED;
    if (value_is(text, "unlimited"))
        return 0;
    if (limit == LIMIT_LEASE_TIME)
        error = value_duration(text, amount, errmsg);
    else if (limit == LIMIT_MEMORY)
        error = value_size(text, amount, errmsg);
    else
        error = value_integer(text, 0, INT32_MAX, amount, errmsg);
    if (!error && limit == LIMIT_LEASE_TIME && *amount == 0)
        error = errmsg_set(errmsg, -EINVAL, "a lease needs some time");
    if (!error)
        return 0;
    suggestions_offer(&suggestions, "unlimited");
    if (!suggestions_append(&suggestions, errmsg))
        errmsg_append(errmsg, "; for no limit, write 'unlimited'");
    return error;
}

static int set_limit(struct loading *loading, char *value)
{
    const enum limit limit = loading->key->limit;
    struct rule *rule = loading_rule(loading);
    int64_t *amount = &rule->limits[limit];

    rule->sets |= 1U << limit;
    if (limit == LIMIT_PRIORITY)
        return value_integer(value, INT32_MIN, INT32_MAX, amount, loading->errmsg);
    if (limit == LIMIT_WEIGHT)
        return value_integer(value, 1, REQUEST_WEIGHT_MAX, amount, loading->errmsg);
    return quota_parse(limit, value, amount, loading->errmsg);
}

/* ---- The sections ---- */

static int rule_open(struct loading *loading)
{
    struct settings *settings = loading->settings;

    if (!ARRAY_GROW(settings->rules, settings->n_rules))
        return errmsg_no_memory(loading->errmsg);
    loading->visit->index = settings->n_rules++;
    *loading_rule(loading) = (struct rule){0};
    return 0;
}

static int rule_close(struct loading *loading)
{
    const struct rule *rule = loading_rule(loading);

    if (rule->has_users || rule->has_groups || rule->cgroups.n)
        return 0;
    return errmsg_set(loading->errmsg, -EINVAL,
                      "[rule %s] needs users, groups or cgroups; for everyone, use [defaults]",
                      loading->visit->name);
}

void rule_clear(struct rule *rule)
{
    free(rule->users.ids);
    free(rule->groups.ids);
    word_list_clear(&rule->cgroups);
    word_list_clear(&rule->readable);
}

/* [defaults] has all but the first N_MATCHING_KEYS. */
static const struct key keys[] = {
    {"users", .set = set_users, .flags = KEY_LIST},
    {"groups", .set = set_groups, .flags = KEY_LIST},
    {"cgroups", .set = set_cgroups, .flags = KEY_LIST},
    {"allow", .set = set_allow, .flags = KEY_LIST},
    {"deny", .set = set_deny, .flags = KEY_LIST},
    {"read_standing", .set = set_read_standing, .flags = KEY_LIST},
    {"max_pinned", .set = set_limit, .limit = LIMIT_PINNED},
    {"max_leases", .set = set_limit, .limit = LIMIT_LEASES},
    {"max_connections", .set = set_limit, .limit = LIMIT_CONNECTIONS},
    {"max_lease_time", .set = set_limit, .limit = LIMIT_LEASE_TIME},
    {"max_descriptors", .set = set_limit, .limit = LIMIT_DESCRIPTORS},
    {"max_memory", .set = set_limit, .limit = LIMIT_MEMORY},
    {"max_sample_rate", .set = set_limit, .limit = LIMIT_SAMPLE_RATE},
    {"max_priority", .set = set_limit, .limit = LIMIT_PRIORITY},
    {"weight", .set = set_limit, .limit = LIMIT_WEIGHT},
};
_Static_assert(COUNT_OF(keys) <= SECTION_KEYS_MAX, "a visit has a line for each key");

const struct section defaults_section = {
    .name = "defaults",
    .keys = keys + N_MATCHING_KEYS,
    .n_keys = COUNT_OF(keys) - N_MATCHING_KEYS,
};

const struct section rule_section = {
    .name = "rule",
    .is_named = true,
    .is_unique = true,
    .keys = keys,
    .n_keys = COUNT_OF(keys),
    .open = rule_open,
    .close = rule_close,
};
