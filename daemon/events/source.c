/* SPDX-License-Identifier: MIT */
#include "daemon/events/source.h"

#include <errno.h>
#include <fnmatch.h>
#include <math.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/text.h"
#include "daemon/events/number.h"
#include "daemon/events/term_list.h"

static const struct format_field whole_words[] = {
    {"config", 0, UINT64_MAX},
    {"config1", 1, UINT64_MAX},
    {"config2", 2, UINT64_MAX},
};

static void alias_clear(struct alias *alias)
{
    free(alias->name);
    free(alias->terms);
    free(alias->unit);
}

void source_free(struct source *source)
{
    for (size_t i = 0; i < source->names.n_aliases; i++)
        alias_clear(&source->names.aliases[i]);
    free(source->names.aliases);
    free(source->names.fields);
    free(source);
}

/* A field's bits are listed in the same syntax as CPUs are. */
static int field_parse(struct format_field *field, const char *text)
{
    for (size_t i = 0; i < COUNT_OF(whole_words); i++) {
        const char *rest = text_after(text, whole_words[i].name);
        struct cpuset bits;

        if (rest && *rest == ':' && cpuset_parse(&bits, rest + 1) == 0) {
            field->word = whole_words[i].word;
            field->mask = bits.words[0];
            return field->mask && cpuset_next(&bits, 63) < 0 ? 0 : -EINVAL;
        }
    }
    return -EINVAL;
}

int source_add_term(struct source *source, const char *name, const char *bits)
{
    struct source_names *names = &source->names;
    struct format_field field = {0};

    if (!*name || strlen(name) >= sizeof field.name || field_parse(&field, bits))
        return -EINVAL;
    snprintf(field.name, sizeof field.name, "%s", name);
    if (!ARRAY_GROW(names->fields, names->n_fields))
        return -ENOMEM;
    names->fields[names->n_fields++] = field;
    return 0;
}

static bool terms_are_numeric(const char *terms)
{
    struct term_list list;
    struct errmsg ignored;
    uint64_t number;

    if (term_list_parse(&list, terms, strlen(terms), &ignored))
        return false;
    for (size_t i = 0; i < list.n_terms; i++) {
        const char *value = list.terms[i].value;

        if (value && strcmp(value, "?") != 0 && number_parse(value, 10, &number))
            return false;
    }
    return list.n_terms > 0;
}

int source_add_event(struct source *source, const char *name, const char *terms, double scale,
                     const char *unit)
{
    struct source_names *names = &source->names;

    if (!*name || !terms_are_numeric(terms) || !isfinite(scale) || scale <= 0)
        return -EINVAL;
    if (!ARRAY_GROW(names->aliases, names->n_aliases))
        return -ENOMEM;

    struct alias alias = {strdup(name), strdup(terms), strdup(unit ? unit : ""), scale, false};
    if (!alias.name || !alias.terms || !alias.unit) {
        alias_clear(&alias);
        return -ENOMEM;
    }
    names->aliases[names->n_aliases++] = alias;
    return 0;
}

const struct format_field *source_find_field(const struct source *source, const char *name)
{
    for (size_t i = 0; source && i < source->names.n_fields; i++)
        if (strcasecmp(source->names.fields[i].name, name) == 0)
            return &source->names.fields[i];
    for (size_t i = 0; i < COUNT_OF(whole_words); i++)
        if (strcasecmp(whole_words[i].name, name) == 0)
            return &whole_words[i];
    return NULL;
}

const struct alias *source_find_alias(const struct source *source, const char *name)
{
    for (size_t i = 0; source && i < source->names.n_aliases; i++)
        if (strcasecmp(source->names.aliases[i].name, name) == 0)
            return &source->names.aliases[i];
    return NULL;
}

struct encoding source_encode_alias(const struct source *source, const struct alias *alias)
{
    struct encoding encoding = {.type = source->type};
    struct term_list list;
    struct errmsg ignored;

    term_list_parse(&list, alias->terms, strlen(alias->terms), &ignored);
    for (const struct term *term = list.terms; term < list.terms + list.n_terms; term++) {
        const struct format_field *field = source_find_field(source, term->key);
        uint64_t value = 1;

        if (field && (!term->value || number_parse(term->value, 10, &value) == 0))
            field_store(field, value, &encoding);
    }
    return encoding;
}

bool source_event_is_snapshot(const struct source *source, const struct encoding *encoding)
{
    for (size_t i = 0; i < source->names.n_aliases; i++) {
        const struct alias *alias = &source->names.aliases[i];

        if (alias->is_snapshot && source_encode_alias(source, alias).config == encoding->config)
            return true;
    }
    return false;
}

size_t source_family_length(const struct source *source)
{
    const char *suffix = strrchr(source->name, '_');

    /* Arm numbers boxes by their hex address. A digit is required, so that amd_df stays whole. */
    if (suffix && !suffix[1 + strspn(suffix + 1, "0123456789abcdef")] &&
        strpbrk(suffix, "0123456789"))
        return (size_t)(suffix - source->name);
    return strlen(source->name);
}

bool source_same_family(const struct source *a, const struct source *b)
{
    const size_t length = source_family_length(a);

    return length == source_family_length(b) && strncmp(a->name, b->name, length) == 0;
}

bool source_in_family(const struct source *source, const char *family)
{
    const char *short_name = text_after(source->name, "uncore_");
    const size_t own = source_family_length(source);
    size_t length = strlen(family);

    if (length > 1 && family[length - 1] == '*')
        length -= family[length - 2] == '_' ? 2 : 1;
    if (length == own && strncasecmp(source->name, family, length) == 0)
        return true;
    if (!short_name)
        return false;
    return strcasecmp(short_name, family) == 0 ||
           (length + strlen("uncore_") == own && strncasecmp(short_name, family, length) == 0);
}

bool source_matches(const struct source *source, const char *pattern)
{
    const char *short_name = text_after(source->name, "uncore_");

    return fnmatch(pattern, source->name, FNM_CASEFOLD) == 0 ||
           (short_name && fnmatch(pattern, short_name, FNM_CASEFOLD) == 0);
}

bool source_is_named(const struct source *source, const char *pmu)
{
    if (strcasecmp(pmu, "cpu") == 0)
        return source->kind == SOURCE_CORE;
    return source_in_family(source, pmu) || source_matches(source, pmu);
}

uint64_t field_max(const struct format_field *field)
{
    return UINT64_MAX >> (64 - __builtin_popcountll(field->mask));
}

void field_store(const struct format_field *field, uint64_t value, struct encoding *encoding)
{
    uint64_t *const words[] = {&encoding->config, &encoding->config1, &encoding->config2};
    uint64_t *word = words[field->word];

    *word &= ~field->mask;
    for (uint64_t rest = field->mask; rest && value; rest &= rest - 1, value >>= 1)
        if (value & 1)
            *word |= rest & -rest;
}

const char *source_kind_name(enum source_kind kind)
{
    static const char *const names[] = {
        [SOURCE_CORE] = "core",
        [SOURCE_UNCORE] = "uncore",
        [SOURCE_BREAKPOINT] = "debug",
        [SOURCE_SOFTWARE] = "software",
        [SOURCE_TRACEPOINT] = "tracepoint",
        [SOURCE_TRACE] = "trace",
        [SOURCE_IBS] = "ibs",
        [SOURCE_PROBE] = "other",
        [SOURCE_OTHER] = "other",
    };

    return names[kind];
}
