/* SPDX-License-Identifier: MIT */
#include "daemon/config/parser.h"

#include <assert.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/config/reader.h"

static const struct key *section_find_key(const struct section *section, const char *name)
{
    for (size_t k = 0; k < section->n_keys; k++)
        if (value_is(name, section->keys[k].name))
            return &section->keys[k];
    return NULL;
}

/* Appends the sections that do have a key of this name. Returns false if there is none. */
static bool parser_suggest_section(const struct parser *parser, const char *name)
{
    bool found = false;

    for (const struct section *const *section = parser->sections; *section; section++) {
        if (section_find_key(*section, name)) {
            errmsg_append(parser->errmsg, "%s[%s%s]", found ? " or " : "; it belongs in ",
                          (*section)->name, (*section)->is_named ? " NAME" : "");
            found = true;
        }
    }
    return found;
}

static int parser_refuse_key(const struct parser *parser, const char *name)
{
    const struct section *section = parser->current->section;
    const char *names[SECTION_KEYS_MAX];
    char what[64];

    snprintf(what, sizeof what, "a key of [%s%s]", section->name, section->is_named ? " NAME" : "");
    errmsg_write(parser->errmsg, "'%s' is not %s", name, what);
    if (parser_suggest_section(parser, name))
        return -EINVAL;
    for (size_t k = 0; k < section->n_keys; k++)
        names[k] = section->keys[k].name;
    return value_choose(name, names, section->n_keys, what, parser->errmsg);
}

static int parser_close_section(struct parser *parser)
{
    const struct section_state *state = parser->current;
    const unsigned line = parser->line;

    if (state && state->section->close) {
        parser->line = state->line;
        const int error = state->section->close(parser);
        if (error)
            return error;
    }
    parser->line = line;
    parser->current = NULL;
    return 0;
}

static int parser_enter_section(struct parser *parser, const struct section *section,
                                const char *name)
{
    for (size_t i = 0; i < parser->n_states; i++) {
        struct section_state *state = &parser->states[i];

        if (state->section != section || !value_is(state->name, name))
            continue;
        if (section->is_unique)
            return errmsg_set(parser->errmsg, -EINVAL,
                              "[%s %s] is already at %s:%u; merge the two, or rename one",
                              section->name, state->name, state->file->path, state->line);
        if (state->file == parser->file) {
            parser->current = state;
            return 0;
        }
    }
    if (parser->n_states == CONFIG_ITEMS_MAX)
        return errmsg_set(parser->errmsg, -E2BIG, "there are more than %d sections; merge some",
                          CONFIG_ITEMS_MAX);
    if (!ARRAY_GROW(parser->states, parser->n_states))
        return errmsg_no_memory(parser->errmsg);
    parser->current = &parser->states[parser->n_states++];
    *parser->current =
        (struct section_state){.section = section, .file = parser->file, .line = parser->line};
    snprintf(parser->current->name, sizeof parser->current->name, "%s", name);
    return 0;
}

static int parser_on_header(void *argument, char *header)
{
    struct parser *parser = argument;
    const char *kinds[SECTION_KINDS_MAX];
    size_t n_kinds = 0;
    char *name = header + strcspn(header, " :");
    int error = parser_close_section(parser);

    if (error)
        return error;
    if (*name)
        *name++ = '\0';
    name = value_unquote(text_trim(name));
    for (; parser->sections[n_kinds]; n_kinds++)
        kinds[n_kinds] = parser->sections[n_kinds]->name;
    const int kind = value_choose(header, kinds, n_kinds, "a section", parser->errmsg);
    if (kind < 0)
        return kind;

    const struct section *section = parser->sections[kind];
    if (section->is_named != (*name != '\0'))
        return errmsg_set(parser->errmsg, -EINVAL, "this section %s name; write [%s%s]",
                          section->is_named ? "needs a" : "takes no", section->name,
                          section->is_named ? " NAME" : "");
    error = *name ? value_check_name(name, parser->errmsg) : 0;
    if (!error)
        error = parser_enter_section(parser, section, name);
    parser->object = parser->settings;
    return error || !section->open ? error : section->open(parser);
}

static void store_integer(void *field, size_t size, int64_t number)
{
    assert(size == sizeof(bool) || size == sizeof(uint32_t) || size == sizeof(int64_t));
    if (size == sizeof(bool))
        *(bool *)field = number;
    else if (size == sizeof(uint32_t))
        *(uint32_t *)field = (uint32_t)number;
    else
        *(int64_t *)field = number;
}

/* Parses `value` for a key that has a FIELD(), and stores the result in `object`. */
static int key_store(const struct key *key, void *object, char *value, struct errmsg *errmsg)
{
    void *field = (char *)object + key->offset;
    int64_t number = 0;
    int result;

    if (key->type == KEY_CPUS)
        return value_cpus(value, field, errmsg);
    if (key->type == KEY_PERCENT)
        value_cut_percent(value);
    if (key->type == KEY_INTEGER || key->type == KEY_PERCENT)
        result = value_integer(value, key->min, key->max, &number, errmsg);
    else if (key->type == KEY_CHOICE)
        number = result = value_choose(value, key->words, key->n_words, key->noun, errmsg);
    else
        number = result = value_bool(value, errmsg);
    if (result < 0)
        return result;
    if (key->type == KEY_FLAG)
        *(uint32_t *)field |= number ? key->flag : 0;
    else
        store_integer(field, key->size, key->type == KEY_NOT_BOOL ? !number : number);
    return 0;
}

/* Passes each item of a list to the key's `set`. Commas and unquoted blanks divide the items. */
static int parser_set_items(struct parser *parser, char *rest)
{
    char quote = '\0';
    bool is_empty = true;

    for (char *at = rest; parser->key->type == KEY_WORDS && (at = strchr(at, ' '));)
        *at = ',';
    for (char *item; *(item = rest + strspn(rest, ", "));) {
        if (!quote && strchr("\"'", *item)) {
            quote = *item;
            rest = item + 1;
            continue;
        }

        char *end = item + strcspn(item, (const char[]){',', (char)(quote ? quote : ' '), '\0'});
        const bool closes_quote = quote && *end == quote;
        rest = end + (*end != '\0');
        *end = '\0';
        if (!quote && strpbrk(item, "#;\"'"))
            return errmsg_set(parser->errmsg, -EINVAL,
                              "'%.80s' holds a #, a ; or a quote; divide a list with commas, and "
                              "put a blank before a comment",
                              item);
        if (closes_quote && !strchr(", ", *rest))
            return errmsg_set(parser->errmsg, -EINVAL,
                              "'%.80s' follows a closing quote; put a comma between", rest);
        if (closes_quote)
            quote = '\0';
        if (!*item)
            continue;
        is_empty = false;
        const int error = parser->key->set(parser, text_trim(item));
        if (error)
            return error;
    }
    return is_empty ? errmsg_set(parser->errmsg, -EINVAL, "the list is empty") : 0;
}

static int parser_on_key(void *argument, const char *name, char *value)
{
    struct parser *parser = argument;
    struct errmsg *errmsg = parser->errmsg;

    if (!parser->current) {
        errmsg_write(errmsg, "'%s' comes before any [section]", name);
        parser_suggest_section(parser, name);
        return -EINVAL;
    }
    const struct section *section = parser->current->section;
    if (section->set_any)
        return section->set_any(parser, name, value_unquote(value));
    const struct key *key = section_find_key(section, name);
    if (!key)
        return parser_refuse_key(parser, name);

    const bool is_list = key->type == KEY_LIST || key->type == KEY_WORDS;
    unsigned *first = &parser->current->key_lines[key - section->keys];
    if (*first && !is_list && !key->repeats)
        return errmsg_set(errmsg, -EINVAL, "%s is already set on line %u; remove one", key->name,
                          *first);
    if (!*first)
        *first = parser->line;
    if (!is_list)
        value = value_unquote(value);
    if (!*value && key->type != KEY_CPUS)
        return errmsg_set(errmsg, -EINVAL, "%s has no value; give one, or remove the line",
                          key->name);

    parser->key = key;
    int error = is_list    ? parser_set_items(parser, value)
                : key->set ? key->set(parser, value)
                           : key_store(key, parser->object, value, errmsg);
    if (!error && key->check)
        error = key->check(parser);
    return error ? errmsg_set(errmsg, error, "%s: %s", key->name, errmsg->text) : 0;
}

int parser_read(struct parser *parser, const struct file_list *list)
{
    const struct reader_callbacks callbacks = {parser_on_header, parser_on_key, parser};
    struct errmsg *errmsg = parser->errmsg;
    int error = 0;

    for (size_t i = 0; !error && i < list->n; i++) {
        parser->file = &list->files[i];
        parser->n_earlier_aliases = parser->settings->n_aliases;
        parser->n_earlier_metrics = parser->settings->n_metrics;
        error = reader_parse(parser->file, &callbacks, &parser->line, errmsg);
        if (!error)
            error = parser_close_section(parser);
    }
    if (error)
        errmsg_write(errmsg, "%s:%u: %s", parser->file->path, parser->line, errmsg->text);
    free(TAKE(parser->states));
    return error;
}

unsigned parser_key_line(const struct parser *parser, const char *name)
{
    const struct section *section = parser->current->section;
    const struct key *key = section_find_key(section, name);

    return key ? parser->current->key_lines[key - section->keys] : 0;
}

char *parser_origin(const struct parser *parser, unsigned line)
{
    char *origin;

    return asprintf(&origin, "%s:%u", parser->file->path, line) < 0 ? NULL : origin;
}
