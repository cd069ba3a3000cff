/* SPDX-License-Identifier: MIT */
#include "daemon/events/pmu_event.h"

#include <fnmatch.h>
#include <inttypes.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/text.h"
#include "daemon/events/core_type.h"
#include "daemon/events/event_terms.h"
#include "daemon/events/generic.h"
#include "daemon/events/number.h"
#include "daemon/events/suggestions.h"

/* The state of encoding one event's terms for one PMU. */
struct part_builder {
    struct event *event;
    const struct source *source; /* NULL for "cpu" on a machine with no core PMU */
    const struct term_list *terms;
    const struct term *event_term; /* the term that names an event, if any */
    const struct alias *alias;
    bool is_generic;
    struct encoding encoding;
};

static int builder_explain_term(const struct part_builder *builder, const struct term *term,
                                struct errmsg *errmsg)
{
    struct suggestions suggestions = {.typed = term->key};

    if (!builder->source)
        return errmsg_set(errmsg, -ENODEV,
                          EVENT_NO_CORE_PMU ", so nothing defines the term '%s'; software events "
                                            "such as task-clock work",
                          term->key);

    const struct source_names *names = &builder->source->names;
    for (size_t i = 0; i < names->n_fields; i++)
        suggestions_offer(&suggestions, names->fields[i].name);
    for (size_t i = 0; !term->value && i < names->n_aliases; i++)
        suggestions_offer(&suggestions, names->aliases[i].name);
    errmsg_write(errmsg, "PMU %s has no %s '%s'", builder->source->name,
                 term->value ? "term" : "event or term", term->key);
    if (!suggestions_append(&suggestions, errmsg)) {
        errmsg_append(errmsg, "; its terms are ");
        for (size_t i = 0; i < names->n_fields; i++)
            errmsg_append(errmsg, "%s, ", names->fields[i].name);
        errmsg_append(errmsg, "config, config1, config2 and name");
    }
    return -EINVAL;
}

static int builder_store(struct part_builder *builder, const struct term *term,
                         struct errmsg *errmsg)
{
    const struct format_field *field = source_find_field(builder->source, term->key);
    uint64_t value = 1;

    if (!field)
        return builder_explain_term(builder, term, errmsg);
    const int err = term->value ? number_parse(term->value, 10, &value) : 0;
    if (err == -EINVAL)
        return errmsg_set(errmsg, err, "term '%s' takes a decimal or 0x number, not '%s'",
                          term->key, term->value);
    if (err || value > field_max(field))
        return errmsg_set(errmsg, -ERANGE, "%s is too big for term '%s'; its maximum is 0x%" PRIx64,
                          term->value, term->key, field_max(field));
    field_store(field, value, &builder->encoding);
    return 0;
}

static int builder_store_alias(struct part_builder *builder, struct errmsg *errmsg)
{
    struct term_list own;
    int err = term_list_parse(&own, builder->alias->terms, strlen(builder->alias->terms), errmsg);

    for (size_t i = 0; !err && i < own.n_terms; i++) {
        const struct term *term = &own.terms[i];

        if (!term->value || strcmp(term->value, "?") != 0)
            err = builder_store(builder, term, errmsg);
        else if (!term_list_find(builder->terms, term->key))
            err = errmsg_set(errmsg, -EINVAL, "term '%s' needs a value; write %s/%s,%s=N/",
                             term->key, builder->source->name, builder->alias->name, term->key);
    }
    return err;
}

/* Finds the term that names an event: a sysfs event, or on a core PMU a generic event. */
static int builder_find_event(struct part_builder *builder, struct errmsg *errmsg)
{
    const bool core = !builder->source || builder->source->kind == SOURCE_CORE;

    for (size_t i = 0; i < builder->terms->n_terms; i++) {
        const struct term *term = &builder->terms->terms[i];
        const char *name =
            term->value && strcasecmp(term->key, "event") == 0 ? term->value : term->key;
        struct encoding generic;

        if (name == term->key && (term->value || source_find_field(builder->source, name)))
            continue;
        const struct alias *alias = source_find_alias(builder->source, name);
        if (!alias && !(core && generic_find(name, &generic) && generic.type != PERF_TYPE_SOFTWARE))
            continue;
        if (builder->event_term)
            return errmsg_set(errmsg, -EINVAL, "'%s' is a second event; give each its own slashes",
                              name);
        builder->event_term = term;
        builder->alias = alias;
        builder->is_generic = !alias;
        if (!alias)
            builder->encoding = generic;
    }
    return builder->alias ? builder_store_alias(builder, errmsg) : 0;
}

static int builder_apply(struct part_builder *builder, const struct term *term,
                         struct errmsg *errmsg)
{
    const bool is_field = source_find_field(builder->source, term->key) != NULL;
    uint64_t code;

    if (!is_field) {
        const int err = event_apply_term(builder->event, term, errmsg);

        if (err != -ENOENT)
            return err;
    }
    if (builder->is_generic)
        return errmsg_set(errmsg, -EINVAL,
                          "a generic event takes no term '%s'; give the event's own code instead",
                          term->key);
    builder->event->raw = true;
    if (!is_field && !term->value && strchr("rR", term->key[0]) &&
        number_parse(term->key + 1, 16, &code) == 0) {
        builder->encoding.config |= code;
        return 0;
    }
    return builder_store(builder, term, errmsg);
}

static int add_part(struct event *event, const struct source *source, const struct term_list *terms,
                    const struct catalog *catalog, struct errmsg *errmsg)
{
    struct part_builder builder = {.event = event, .source = source, .terms = terms};

    builder.encoding.type = source ? source->type : PERF_TYPE_RAW;
    if (source && source->kind == SOURCE_PROBE)
        return event_add_part(event, source, builder.encoding, errmsg);
    if (source && source->kind == SOURCE_BREAKPOINT)
        return errmsg_set(errmsg, -EINVAL, "write a breakpoint as mem:ADDR[/LEN][:rwx]");

    int err = builder_find_event(&builder, errmsg);
    for (size_t i = 0; !err && i < terms->n_terms; i++)
        if (&terms->terms[i] != builder.event_term)
            err = builder_apply(&builder, &terms->terms[i], errmsg);
    if (!err && builder.alias)
        err = event_set_unit(event, builder.alias->unit, builder.alias->scale, errmsg);
    if (err)
        return err;
    event->raw |= !builder.event_term;
    if (builder.is_generic && source)
        builder.encoding = core_type_bind(catalog, source, builder.encoding);
    return event_add_part(event, source, builder.encoding, errmsg);
}

/* As in perf, the pattern may leave out "uncore_". */
static bool source_matches(const struct source *source, const char *pattern)
{
    const char *short_name = text_after(source->name, "uncore_");

    return fnmatch(pattern, source->name, FNM_CASEFOLD) == 0 ||
           (short_name && fnmatch(pattern, short_name, FNM_CASEFOLD) == 0);
}

static int add_matching_parts(struct event *event, const char *pattern,
                              const struct term_list *terms, const struct catalog *catalog,
                              struct errmsg *errmsg)
{
    for (size_t i = 0; i < catalog_size(catalog); i++) {
        const struct source *source = catalog_at(catalog, i);
        const struct source *first = event->n_parts ? event->parts->source : source;

        if (!source_matches(source, pattern))
            continue;
        if (!source_same_family(first, source) &&
            (first->kind != SOURCE_CORE || source->kind != SOURCE_CORE))
            return errmsg_set(errmsg, -EINVAL,
                              "it matches unlike PMUs, %s and %s, whose sum would mean nothing; "
                              "narrow the pattern",
                              first->name, source->name);
        const int err = add_part(event, source, terms, catalog, errmsg);
        if (err)
            return err;
    }
    return event->n_parts ? 0 : -ENOENT;
}

int pmu_event_resolve(struct event *event, const char *pmu, const struct term_list *terms,
                      const struct catalog *catalog, struct errmsg *errmsg)
{
    const struct source *exact = catalog_find(catalog, pmu);
    const bool cores = strcasecmp(pmu, "cpu") == 0;

    event->names_pmu = !cores;
    if (exact || (cores && !catalog_find_kind(catalog, SOURCE_CORE)))
        return add_part(event, exact, terms, catalog, errmsg);
    for (size_t i = 0; i < catalog_size(catalog); i++) {
        const struct source *source = catalog_at(catalog, i);

        if (cores ? source->kind == SOURCE_CORE : source_in_family(source, pmu)) {
            const int err = add_part(event, source, terms, catalog, errmsg);

            if (err)
                return err;
        }
    }
    return event->n_parts ? 0 : add_matching_parts(event, pmu, terms, catalog, errmsg);
}

int pmu_event_resolve_alias(struct event *event, const char *name, const struct catalog *catalog,
                            struct errmsg *errmsg)
{
    const struct term_list terms = {.terms = {{.key = name}}, .n_terms = 1};
    bool on_core = false;

    for (size_t i = 0; i < catalog_size(catalog); i++)
        if (catalog_at(catalog, i)->kind == SOURCE_CORE)
            on_core |= source_find_alias(catalog_at(catalog, i), name) != NULL;
    for (size_t i = 0; i < catalog_size(catalog); i++) {
        const struct source *source = catalog_at(catalog, i);

        if ((on_core && source->kind != SOURCE_CORE) || !source_find_alias(source, name))
            continue;
        /* One name may not match unlike PMUs: a sum of core and package residency means nothing. */
        if (!on_core && event->n_parts && !source_same_family(event->parts[0].source, source))
            return errmsg_set(errmsg, -EINVAL,
                              "unlike PMUs have this event; write %s/%s/ or %s/%s/",
                              event->parts[0].source->name, name, source->name, name);
        const int err = add_part(event, source, &terms, catalog, errmsg);
        if (err)
            return err;
    }
    return event->n_parts ? 0 : -ENOENT;
}
