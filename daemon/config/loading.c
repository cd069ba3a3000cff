/* SPDX-License-Identifier: MIT */
#include "daemon/config/loading.h"

#include <errno.h>
#include <string.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/config/reader.h"
#include "daemon/config/sections.h"
#include "daemon/config/value.h"

static const struct section *const sections[] = {
    &broker_section, &pool_section,    &defaults_section,
    &rule_section,   &aliases_section, &lease_section,
};

const struct section *section_at(size_t index)
{
    return index < COUNT_OF(sections) ? sections[index] : NULL;
}

static const struct key *section_find_key(const struct section *section, const char *name)
{
    for (size_t k = 0; k < section->n_keys; k++)
        if (value_is(name, section->keys[k].name))
            return &section->keys[k];
    return NULL;
}

/* Says where a key belongs, if some section has it. */
static bool key_explain_place(const char *name, struct errmsg *errmsg)
{
    bool found = false;

    for (size_t s = 0; s < COUNT_OF(sections); s++) {
        if (section_find_key(sections[s], name)) {
            errmsg_append(errmsg, "%s[%s%s]", found ? " or " : "; it belongs in ",
                          sections[s]->name, sections[s]->is_named ? " NAME" : "");
            found = true;
        }
    }
    return found;
}

static int section_refuse_key(const struct section *section, const char *name,
                              struct errmsg *errmsg)
{
    const char *names[SECTION_KEYS_MAX];
    char what[64];

    snprintf(what, sizeof what, "a key of [%s%s]", section->name, section->is_named ? " NAME" : "");
    errmsg_write(errmsg, "'%s' is not %s", name, what);
    if (key_explain_place(name, errmsg))
        return -EINVAL;
    for (size_t k = 0; k < section->n_keys; k++)
        names[k] = section->keys[k].name;
    return value_choose(name, names, section->n_keys, what, errmsg);
}

static int loading_close(struct loading *loading)
{
    const struct visit *visit = loading->visit;
    const unsigned line = loading->line;

    if (visit && visit->section->close) {
        loading->line = visit->line;
        const int error = visit->section->close(loading);
        if (error)
            return error;
    }
    loading->line = line;
    loading->visit = NULL;
    return 0;
}

static int loading_enter(struct loading *loading, const struct section *section, const char *name)
{
    for (size_t i = 0; i < loading->n_visits; i++) {
        struct visit *visit = &loading->visits[i];

        if (visit->section != section || !value_is(visit->name, name))
            continue;
        if (section->is_unique)
            return errmsg_set(loading->errmsg, -EINVAL,
                              "[%s %s] is already at %s:%u; merge the two, or rename one",
                              section->name, visit->name, visit->file->path, visit->line);
        if (visit->file == loading->file) {
            loading->visit = visit;
            return 0;
        }
    }
    if (loading->n_visits == CONFIG_ITEMS_MAX)
        return errmsg_set(loading->errmsg, -E2BIG, "there are more than %d sections; merge some",
                          CONFIG_ITEMS_MAX);
    if (!ARRAY_GROW(loading->visits, loading->n_visits))
        return errmsg_no_memory(loading->errmsg);
    loading->visit = &loading->visits[loading->n_visits++];
    *loading->visit =
        (struct visit){.section = section, .file = loading->file, .line = loading->line};
    snprintf(loading->visit->name, sizeof loading->visit->name, "%s", name);
    return section->open ? section->open(loading) : 0;
}

static int loading_open(void *argument, char *header)
{
    struct loading *loading = argument;
    const char *kinds[COUNT_OF(sections)];
    char *name = header + strcspn(header, " :");
    int error = loading_close(loading);

    if (error)
        return error;
    if (*name)
        *name++ = '\0';
    name = value_unquote(value_trim(name));
    for (size_t s = 0; s < COUNT_OF(sections); s++)
        kinds[s] = sections[s]->name;
    const int kind = value_choose(header, kinds, COUNT_OF(kinds), "a section", loading->errmsg);
    if (kind < 0)
        return kind;

    const struct section *section = sections[kind];
    if (section->is_named != (*name != '\0'))
        return errmsg_set(loading->errmsg, -EINVAL, "this section %s name; write [%s%s]",
                          section->is_named ? "needs a" : "takes no", section->name,
                          section->is_named ? " NAME" : "");
    error = *name ? value_check_name(name, loading->errmsg) : 0;
    return error ? error : loading_enter(loading, section, name);
}

static int loading_assign(void *argument, const char *name, char *value)
{
    struct loading *loading = argument;
    struct errmsg *errmsg = loading->errmsg;

    if (!loading->visit) {
        errmsg_write(errmsg, "'%s' comes before any [section]", name);
        key_explain_place(name, errmsg);
        return -EINVAL;
    }
    const struct section *section = loading->visit->section;
    if (section->set_any)
        return section->set_any(loading, name, value_unquote(value));
    const struct key *key = section_find_key(section, name);
    if (!key)
        return section_refuse_key(section, name, errmsg);

    unsigned *first = &loading->visit->key_lines[key - section->keys];
    if (*first && !(key->flags & KEY_REPEATS))
        return errmsg_set(errmsg, -EINVAL, "%s is already set on line %u; remove one", key->name,
                          *first);
    if (!*first)
        *first = loading->line;
    if (!(key->flags & KEY_ITEMS))
        value = value_unquote(value);
    if (!*value && !(key->flags & KEY_MAY_BE_EMPTY))
        return errmsg_set(errmsg, -EINVAL, "%s has no value; give one, or remove the line",
                          key->name);

    loading->key = key;
    const int error = key->set(loading, value);
    if (error) {
        const struct errmsg cause = *errmsg;

        errmsg_write(errmsg, "%s: %s", key->name, cause.text);
    }
    return error;
}

int loading_read(struct loading *loading, const struct config_file *file)
{
    const struct reader_callbacks callbacks = {loading_open, loading_assign, loading};

    loading->file = file;
    loading->n_earlier_aliases = loading->settings->n_aliases;

    int error = reader_parse(file, &callbacks, &loading->line, loading->errmsg);
    if (!error)
        error = loading_close(loading);
    if (error) {
        const struct errmsg cause = *loading->errmsg;

        errmsg_write(loading->errmsg, "%s:%u: %s", file->path, loading->line, cause.text);
    }
    return error;
}

void loading_clear(struct loading *loading)
{
    free(TAKE(loading->visits));
    loading->n_visits = 0;
}

unsigned loading_key_line(const struct loading *loading, const char *name)
{
    const struct section *section = loading->visit->section;
    const struct key *key = section_find_key(section, name);

    return key ? loading->visit->key_lines[key - section->keys] : 0;
}

char *loading_origin(const struct loading *loading, unsigned line)
{
    char *origin;

    return asprintf(&origin, "%s:%u", loading->file->path, line) < 0 ? NULL : origin;
}
