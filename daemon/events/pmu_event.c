/* SPDX-License-Identifier: MIT */
#include "daemon/events/pmu_event.h"

#include <inttypes.h>

#include "daemon/base/cleanup.h"
#include "daemon/events/core_type.h"
#include "daemon/events/event_terms.h"
#include "daemon/events/generic.h"
#include "daemon/events/number.h"
#include "daemon/events/suggestions.h"
#include "daemon/events/usual_format.h"

/* The state of encoding one event's terms for one PMU. */
struct part_builder {
    struct event *event;
    const struct source *source; /* NULL if this machine lacks the PMU */
    const struct source *format; /* defines the terms; NULL if nothing does */
    const struct term_list *terms;
    const struct term *event_term; /* the term that names an event, if any */
    const struct alias *alias;
    bool is_generic;
    bool is_unknown; /* the encoding depends on the format of an absent uncore PMU */
    struct encoding encoding;
};

static int builder_explain_term(const struct part_builder *builder, const struct term *term,
                                struct errmsg *errmsg)
{
    struct suggestions suggestions = {.typed = term->key};

    if (!builder->format)
        return errmsg_set(errmsg, -ENODEV,
                          EVENT_NO_CORE_PMU ", so nothing defines the term '%s'; software events "
                                            "such as task-clock work",
                          term->key);

    const struct source_names *names = &builder->format->names;
    for (size_t i = 0; i < names->n_fields; i++)
        suggestions_offer(&suggestions, names->fields[i].name);
    for (size_t i = 0; !term->value && i < names->n_aliases; i++)
        suggestions_offer(&suggestions, names->aliases[i].name);
    errmsg_write(errmsg, "PMU %s has no %s '%s'", builder->format->name,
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
    const struct format_field *field = source_find_field(builder->format, term->key);
    uint64_t value = 1;

    const int err = term->value ? number_parse(term->value, 10, &value) : 0;
    if (builder->format == &usual_uncore_format && !err && (!field || value > field_max(field))) {
        builder->is_unknown = true;
        return 0;
    }
    if (!field)
        return builder_explain_term(builder, term, errmsg);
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
                             term->key, builder->format->name, builder->alias->name, term->key);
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

        if (name == term->key && (term->value || source_find_field(builder->format, name)))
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
    const bool is_field = source_find_field(builder->format, term->key) != NULL;
    uint64_t code;

    if (!is_field) {
        const int err = event_apply_term(builder->event, term, errmsg);

        if (err != -ENOENT)
            return err;
    }
    /* A generic event's config also says which PMU counts it. */
    if (builder->is_generic && !(is_field && source_find_field(builder->format, term->key)->word))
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

/* Applies the terms beside the event's name. */
static int builder_finish(struct part_builder *builder, struct errmsg *errmsg)
{
    const struct term_list *terms = builder->terms;
    int err = 0;

    for (size_t i = 0; !err && i < terms->n_terms; i++)
        if (&terms->terms[i] != builder->event_term)
            err = builder_apply(builder, &terms->terms[i], errmsg);
    if (!err && builder->alias)
        err = event_set_unit(builder->event, builder->alias->unit, builder->alias->scale, errmsg);
    if (builder->is_unknown)
        builder->encoding = (struct encoding){.type = builder->encoding.type};
    return err;
}

int pmu_event_add_alias(struct event *event, const struct source *source,
                        const struct source *format, const struct alias *alias,
                        const struct term_list *terms, struct errmsg *errmsg)
{
    struct part_builder builder = {
        .event = event, .source = source, .format = format, .terms = terms, .alias = alias};

    if (!format)
        return errmsg_set(errmsg, -ENODEV, EVENT_NO_CORE_PMU);
    builder.encoding.type = source ? source->type : format->type;

    int err = builder_store_alias(&builder, errmsg);
    if (err && !source_find_alias(format, alias->name))
        return errmsg_set(errmsg, err,
                          "it stands for %s, which this kernel's driver does not offer: %s",
                          alias->terms, errmsg->text);
    if (!err)
        err = builder_finish(&builder, errmsg);
    return err ? err : event_add_part(event, source, builder.encoding, errmsg);
}

static int add_part(struct event *event, const struct source *source, const struct term_list *terms,
                    const struct catalog *catalog, struct errmsg *errmsg)
{
    const char *cpuid = catalog_forced_cpuid(catalog);
    struct part_builder builder = {.event = event,
                                   .source = source,
                                   .format = source || !cpuid ? source : usual_core_format(cpuid),
                                   .terms = terms};

    builder.encoding.type = source ? source->type : PERF_TYPE_RAW;
    if (source && source->kind == SOURCE_PROBE)
        return event_add_part(event, source, builder.encoding, errmsg);
    if (source && source->kind == SOURCE_BREAKPOINT)
        return errmsg_set(errmsg, -EINVAL, "write a breakpoint as mem:ADDR[/LEN][:rwx]");

    int err = builder_find_event(&builder, errmsg);
    if (!err)
        err = builder_finish(&builder, errmsg);
    if (err)
        return err;
    event->raw |= !builder.event_term;
    if (builder.is_generic && source)
        builder.encoding = core_type_bind(catalog, source, builder.encoding);
    return event_add_part(event, source, builder.encoding, errmsg);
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

int pmu_event_resolve_alias(struct event *event, const char *name, const struct term_list *terms,
                            const struct catalog *catalog, struct errmsg *errmsg)
{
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
        const int err = pmu_event_add_alias(event, source, source, source_find_alias(source, name),
                                            terms, errmsg);
        if (err)
            return err;
    }
    return event->n_parts ? 0 : -ENOENT;
}
