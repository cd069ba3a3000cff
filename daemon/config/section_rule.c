/* SPDX-License-Identifier: MIT */
#include "daemon/config/section_rule.h"

#include <grp.h>
#include <pwd.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/events/suggestions.h"
#include "proto/request.h"

enum {
    N_RIGHTS = __builtin_popcount(RIGHTS_ALL),
    N_MATCHING_KEYS = 3,
    ACCOUNT_ENTRY_MIN = 4096,
    ACCOUNT_ENTRY_MAX = 64 << 20, /* a group's entry lists all of its members */
};

static struct rule *parser_rule(const struct parser *parser)
{
    return parser->object;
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

/* Returns -ENOENT if there is no such name. The calls are reentrant, for the reload thread. */
static int account_find(bool is_user, const char *name, id_t *id)
{
    struct passwd user, *found_user = NULL;
    struct group group, *found_group = NULL;
    int error = ERANGE;

    for (size_t size = ACCOUNT_ENTRY_MIN; error == ERANGE && size <= ACCOUNT_ENTRY_MAX; size *= 4) {
        AUTO(free_memory) char *buffer = malloc(size);

        if (!buffer)
            return -ENOMEM;
        error = is_user ? getpwnam_r(name, &user, buffer, size, &found_user)
                        : getgrnam_r(name, &group, buffer, size, &found_group);
    }
    if (error || (!found_user && !found_group))
        return error && error != ESRCH ? -error : -ENOENT;
    *id = found_user ? user.pw_uid : group.gr_gid;
    return 0;
}

static int add_account(struct parser *parser, struct id_list *list, bool is_user, const char *name)
{
    const char *noun = is_user ? "user" : "group";
    id_t id = 0;
    int error;

    if (strchr("@%!-", *name) || strpbrk(name, "*?=:"))
        return errmsg_set(parser->errmsg, -EINVAL,
                          "'%.80s' is not a %s's name or number; groups go in 'groups' with no "
                          "prefix, and [defaults] is for everyone",
                          name, noun);
    if (!name[strspn(name, "0123456789-")]) {
        int64_t number;

        error = value_integer(name, 0, UINT32_MAX - 1, &number, parser->errmsg);
        if (error)
            return error;
        id = (id_t)number;
    } else if (!parser->looks_up_names) {
        return 0;
    } else if ((error = account_find(is_user, name, &id)) == -ENOENT) {
        log_warning("%s:%u: there is no %s '%.80s', so that name matches nobody",
                    parser->file->path, parser->line, noun, name);
        return 0;
    } else if (error) {
        /* A failed lookup is an error: skipping the name would grant whatever the rule denies. */
        return errmsg_set(parser->errmsg, error, "cannot look up the %s '%.80s': %s", noun, name,
                          strerror(-error));
    }
    if (!ARRAY_GROW(list->ids, list->n))
        return errmsg_no_memory(parser->errmsg);
    list->ids[list->n++] = id;
    return 0;
}

static int add_user(struct parser *parser, char *name)
{
    parser_rule(parser)->has_users = true;
    return add_account(parser, &parser_rule(parser)->users, true, name);
}

static int add_group(struct parser *parser, char *name)
{
    parser_rule(parser)->has_groups = true;
    return add_account(parser, &parser_rule(parser)->groups, false, name);
}

static int add_cgroup(struct parser *parser, char *pattern)
{
    static const char mount[] = "/sys/fs/cgroup";
    size_t length = strlen(pattern);

    if (*pattern != '/' || text_after(pattern, mount))
        return errmsg_set(parser->errmsg, -EINVAL,
                          "'%.80s' is not a path from the root cgroup, such as /system.slice/*; "
                          "start with /, and leave out %s",
                          pattern, mount);
    if (strstr(pattern, " /"))
        return errmsg_set(parser->errmsg, -EINVAL, "put a comma between the paths in '%.80s'",
                          pattern);
    while (length > 1 && pattern[length - 1] == '/')
        length--;
    return word_list_add(&parser_rule(parser)->cgroups, pattern, length, parser->errmsg);
}

static unsigned right_mask_resolve(const struct right_mask *mask, const struct right_mask *opposite)
{
    return mask->all ? RIGHTS_ALL & ~opposite->named : mask->named;
}

/* A named right overrides "all" whichever comes first. This file overrides earlier files. */
static int add_right(struct parser *parser, struct right_mask *mask, const char *word)
{
    const struct right_mask *allowed = &parser->current->allowed,
                            *denied = &parser->current->denied;
    struct rule *rule = parser_rule(parser);
    const char *words[N_RIGHTS + 1] = {[N_RIGHTS] = "all"};

    for (unsigned bit = 0; bit < N_RIGHTS; bit++)
        words[bit] = right_name((enum right)(1U << bit));
    const int chosen = value_choose(word, words, COUNT_OF(words), "a right", parser->errmsg);
    if (chosen < 0)
        return chosen;
    if (chosen == N_RIGHTS)
        mask->all = true;
    else
        mask->named |= 1U << chosen;
    if ((allowed->named & denied->named) || (allowed->all && denied->all))
        return errmsg_set(parser->errmsg, -EINVAL,
                          "this section both allows and denies '%s'; remove one", words[chosen]);

    const unsigned allow = right_mask_resolve(allowed, denied),
                   deny = right_mask_resolve(denied, allowed);
    rule->allow = (rule->allow & ~deny) | allow;
    rule->deny = (rule->deny & ~allow) | deny;
    return 0;
}

static int add_allowed(struct parser *parser, char *word)
{
    return add_right(parser, &parser->current->allowed, word);
}

static int add_denied(struct parser *parser, char *word)
{
    return add_right(parser, &parser->current->denied, word);
}

static int add_readable(struct parser *parser, char *pattern)
{
    return word_list_add(&parser_rule(parser)->readable, pattern, strlen(pattern), parser->errmsg);
}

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

/* A key with a range takes only a number. Any other limit may also be "unlimited". */
static int set_limit(struct parser *parser, char *value)
{
    const struct key *key = parser->key;
    struct rule *rule = parser_rule(parser);

    rule->sets |= 1U << key->limit;
    return key->max
               ? value_integer(value, key->min, key->max, &rule->limits[key->limit], parser->errmsg)
               : quota_parse(key->limit, value, &rule->limits[key->limit], parser->errmsg);
}

static int defaults_open(struct parser *parser)
{
    parser->object = &parser->settings->defaults;
    return 0;
}

static int rule_open(struct parser *parser)
{
    struct settings *settings = parser->settings;

    if (!ARRAY_GROW(settings->rules, settings->n_rules))
        return errmsg_no_memory(parser->errmsg);
    parser->object = &settings->rules[settings->n_rules++];
    *parser_rule(parser) = (struct rule){0};
    return 0;
}

static int rule_close(struct parser *parser)
{
    const struct rule *rule = parser_rule(parser);

    if (rule->has_users || rule->has_groups || rule->cgroups.n)
        return 0;
    return errmsg_set(parser->errmsg, -EINVAL,
                      "[rule %s] needs users, groups or cgroups; for everyone, use [defaults]",
                      parser->current->name);
}

void rule_clear(struct rule *rule)
{
    free(rule->users.ids);
    free(rule->groups.ids);
    word_list_clear(&rule->cgroups);
    word_list_clear(&rule->readable);
}

/* The first N_MATCHING_KEYS keys say whom a rule matches. [defaults] has all the other keys. */
static const struct key keys[] = {
    {"users", KEY_LIST, .set = add_user},
    {"groups", KEY_LIST, .set = add_group},
    {"cgroups", KEY_LIST, .set = add_cgroup},
    {"allow", KEY_WORDS, .set = add_allowed},
    {"deny", KEY_WORDS, .set = add_denied},
    {"read_standing", KEY_WORDS, .set = add_readable},
    {"max_pinned", KEY_CUSTOM, .set = set_limit, .limit = LIMIT_PINNED},
    {"max_leases", KEY_CUSTOM, .set = set_limit, .limit = LIMIT_LEASES},
    {"max_connections", KEY_CUSTOM, .set = set_limit, .limit = LIMIT_CONNECTIONS},
    {"max_lease_time", KEY_CUSTOM, .set = set_limit, .limit = LIMIT_LEASE_TIME},
    {"max_descriptors", KEY_CUSTOM, .set = set_limit, .limit = LIMIT_DESCRIPTORS},
    {"max_memory", KEY_CUSTOM, .set = set_limit, .limit = LIMIT_MEMORY},
    {"max_sample_rate", KEY_CUSTOM, .set = set_limit, .limit = LIMIT_SAMPLE_RATE},
    {"max_priority", KEY_CUSTOM, .set = set_limit, .limit = LIMIT_PRIORITY, .min = INT32_MIN,
     .max = INT32_MAX},
    {"weight", KEY_CUSTOM, .set = set_limit, .limit = LIMIT_WEIGHT, .min = 1,
     .max = REQUEST_WEIGHT_MAX},
};
_Static_assert(COUNT_OF(keys) <= SECTION_KEYS_MAX, "raise SECTION_KEYS_MAX");

const struct section defaults_section = {
    .name = "defaults",
    .keys = keys + N_MATCHING_KEYS,
    .n_keys = COUNT_OF(keys) - N_MATCHING_KEYS,
    .open = defaults_open,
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
