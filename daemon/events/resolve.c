/* SPDX-License-Identifier: MIT */
/*
 * Configured aliases are tried first, and then the other names in order of cost. Generic names,
 * sysfs events and raw codes are in memory, a tracepoint costs a read, and perf's tables and
 * libpfm4 are last.
 */
#include "daemon/events/resolve.h"

#include <ctype.h>
#include <fnmatch.h>

#include "daemon/base/cleanup.h"
#include "daemon/events/breakpoint.h"
#include "daemon/events/event_terms.h"
#include "daemon/events/generic.h"
#include "daemon/events/libpfm.h"
#include "daemon/events/modifiers.h"
#include "daemon/events/number.h"
#include "daemon/events/pmu_event.h"
#include "daemon/events/term_list.h"
#include "daemon/events/tracepoint.h"
#include "daemon/events/unknown.h"
#include "daemon/events/vendor.h"
#include "proto/tool_event.h"

enum {
    ALIAS_DEPTH_MAX = 8
};

/* The catalog to search, and the stack of aliases that are being expanded. */
struct lookup {
    const struct catalog *catalog;
    const struct event_alias *expanding[ALIAS_DEPTH_MAX];
    size_t depth;
};

/* As in a shell, an alias does not apply within itself, so "cycles = cycles:u" is no loop. */
static bool lookup_is_expanding(const struct lookup *lookup, const struct event_alias *alias)
{
    for (size_t i = 0; i < lookup->depth; i++)
        if (lookup->expanding[i] == alias)
            return true;
    return false;
}

/* NOLINTBEGIN(misc-no-recursion): ALIAS_DEPTH_MAX bounds it. */
static int resolve_text(struct event *event, const struct lookup *lookup, struct errmsg *errmsg);

/* The event keeps its own text and name, and takes its encodings and flags from the alias. */
static int resolve_alias(struct event *event, const struct event_alias *alias,
                         const struct lookup *lookup, struct errmsg *errmsg)
{
    struct lookup inner = *lookup;

    if (inner.depth == ALIAS_DEPTH_MAX)
        return errmsg_set(errmsg, -EINVAL, "aliases nest at most %d deep", ALIAS_DEPTH_MAX);
    if (!*alias->text || strlen(alias->text) > EVENT_NAME_MAX)
        return errmsg_set(errmsg, -EINVAL, "an alias stands for 1 to %d bytes", EVENT_NAME_MAX);
    inner.expanding[inner.depth++] = alias;

    AUTO(event_clear) struct event expanded = {.text = strdup(alias->text)};
    const int err = expanded.text ? resolve_text(&expanded, &inner, errmsg) : -ENOMEM;
    if (err == -ENOMEM)
        return errmsg_no_memory(errmsg);
    if (err)
        return errmsg_set(errmsg, err == -ENOENT ? -EINVAL : err, "'%s' stands for '%.96s': %s",
                          alias->name, alias->text, errmsg->text);
    free(event->parts);
    free(event->unit);
    event->parts = TAKE(expanded.parts);
    event->n_parts = expanded.n_parts;
    event->unit = TAKE(expanded.unit);
    event->scale = expanded.scale;
    event->pinned = expanded.pinned;
    event->has_levels = expanded.has_levels;
    event->raw = expanded.raw;
    event->is_weak = expanded.is_weak;
    event->wants_precision = expanded.wants_precision;
    event->sampling = expanded.sampling;
    event->names_pmu = expanded.names_pmu;
    return 0;
}

static int resolve_tool(struct event *event, enum tool_event tool, const struct catalog *catalog,
                        struct errmsg *errmsg)
{
    struct encoding encoding = encoding_dummy;

    encoding.config1 = tool;
    event->has_levels = true;

    const int err = event_add_generic(event, catalog, encoding, errmsg);
    return err ? err : event_set_unit(event, "ns", 1, errmsg);
}

/* Tries aliases, generic names, sysfs events and raw codes. -ENOENT comes with no message. */
static int resolve_word(struct event *event, const char *word, const struct lookup *lookup,
                        struct errmsg *errmsg)
{
    struct encoding encoding = {.type = PERF_TYPE_RAW};
    const struct event_alias *alias = catalog_find_alias(lookup->catalog, word);

    event->bare_length = strlen(word);
    if (alias && !lookup_is_expanding(lookup, alias))
        return resolve_alias(event, alias, lookup, errmsg);
    if (generic_find(word, &encoding))
        return event_add_generic(event, lookup->catalog, encoding, errmsg);
    for (enum tool_event tool = TOOL_DURATION_TIME; tool < TOOL_EVENTS; tool++)
        if (strcmp(word, tool_events[tool].name) == 0)
            return resolve_tool(event, tool, lookup->catalog, errmsg);

    /* sysfs events come before raw codes, because a name like "read" is also the raw code 0xead. */
    int err = pmu_event_resolve_alias(event, word, &no_terms, lookup->catalog, errmsg);
    if (err != -ENOENT || tolower((unsigned char)word[0]) != 'r')
        return err;
    err = number_parse(word + 1, 16, &encoding.config);
    if (err == -ERANGE)
        return errmsg_set(errmsg, err, "a raw code has at most 16 hex digits");
    if (err)
        return -ENOENT;
    event->raw = true;
    return event_add_generic(event, lookup->catalog, encoding, errmsg);
}

/* Resolves perf's TYPE:CONFIG, as in "4:0x3c". -ENOENT comes with no message. */
static int resolve_numbers(struct event *event, const char *text, const struct catalog *catalog,
                           struct errmsg *errmsg)
{
    const char *at = text;
    uint64_t type, config;

    if (number_scan(&at, 10, &type) || *at++ != ':' || number_scan(&at, 10, &config) ||
        (*at && *at != ':'))
        return -ENOENT;

    const struct encoding encoding = {.type = (uint32_t)type, .config = config};
    const bool is_generic = type == PERF_TYPE_HARDWARE || type == PERF_TYPE_HW_CACHE;
    event->bare_length = (size_t)(at - text);
    event->raw = true;
    if (is_generic && config > UINT32_MAX)
        return errmsg_set(errmsg, -EINVAL, "to pick a core type, write PMU/EVENT/");
    if (type == PERF_TYPE_BREAKPOINT)
        return errmsg_set(errmsg, -EINVAL, "write a breakpoint as mem:ADDR[/LEN][:rwx]");
    if (is_generic || type == PERF_TYPE_RAW)
        return event_add_generic(event, catalog, encoding, errmsg);
    event->names_pmu = true;
    for (size_t i = 0; i < catalog_size(catalog); i++)
        if (catalog_at(catalog, i)->type == type)
            return event_add_part(event, catalog_at(catalog, i), encoding, errmsg);
    return errmsg_set(errmsg, -EINVAL, "no PMU of this machine has that type; write PMU/TERMS/");
}

/*
 * libpfm4 also reads a dot as its colon, but gives some of perf's names another code or only a part
 * of theirs. A name in perf's spelling therefore waits for the tables, and is never guessed.
 */
static bool name_needs_tables(const char *name, const struct catalog *catalog)
{
    const struct tables *tables = catalog_peek_tables(catalog);

    return tables && (tables->is_missing || tables->is_damaged || tables->is_foreign) &&
           strchr(name, '.') && islower((unsigned char)name[0]);
}

/* Resolves a name that has no slashes. Here -ENOENT does come with a message. */
static int resolve_name(struct event *event, const char *text, const struct lookup *lookup,
                        struct errmsg *errmsg)
{
    const char *first_word = strndupa(text, strcspn(text, ":"));
    const char *bare = strndupa(text, modifiers_start(text));
    const char *tracepoint = strndupa(text, tracepoint_match(text));
    const bool is_one_word = !strchr(bare, ':');
    int err = is_one_word ? resolve_word(event, bare, lookup, errmsg)
                          : resolve_numbers(event, text, lookup->catalog, errmsg);

    if (err != -ENOENT)
        return err;

    struct errmsg tracefs_errmsg;
    int tracefs_err = -ENOENT;
    if (*tracepoint) {
        event->bare_length = strlen(tracepoint);
        tracefs_err = tracepoint_resolve(event, tracepoint, lookup->catalog, &tracefs_errmsg);
        if (!tracefs_err)
            return 0;
    }
    if (is_one_word) {
        event->bare_length = strlen(bare);
        err = vendor_resolve(event, NULL, bare, &no_terms, lookup->catalog, errmsg);
        if (err != -ENOENT)
            return err;
    }
    if (!is_one_word || !name_needs_tables(bare, lookup->catalog))
        err = libpfm_resolve(event, text, lookup->catalog, errmsg);
    if (!err || err == -ENOMEM)
        return err;

    /* If the first word is an event, the rest is a bad modifier, which the caller will report. */
    if (!is_one_word) {
        int word_err = resolve_word(event, first_word, lookup, errmsg);

        if (word_err == -ENOENT && err == -ENOENT)
            word_err = vendor_resolve(event, NULL, first_word, &no_terms, lookup->catalog, errmsg);
        if (word_err != -ENOENT)
            return word_err;
    }
    if (err != -ENOENT)
        return err;
    /* A name that starts with a capital was more likely meant as libpfm4's EVENT:UMASK. */
    if (*tracepoint && !is_one_word && !isupper((unsigned char)text[0])) {
        *errmsg = tracefs_errmsg;
        if (tracefs_err == -ENOENT)
            tracepoint_suggest(tracepoint, lookup->catalog, errmsg);
        return tracefs_err;
    }
    if (catalog_find_alias(lookup->catalog, bare))
        return errmsg_set(errmsg, -EINVAL, "the aliases form a loop; end it with a real event");
    return unknown_explain_event(bare, lookup->catalog, errmsg);
}

/* Returns whether a term is left that only a PMU's format or events could define. */
static bool terms_need_pmu(const struct term_list *terms)
{
    for (size_t i = 0; i < terms->n_terms; i++)
        if (!event_takes_term(&terms->terms[i]))
            return true;
    return false;
}

/* Resolves a text like "uops_issued.any/cmask=1/". -ENOENT comes with no message. */
static int resolve_with_fields(struct event *event, const char *name, const struct term_list *terms,
                               const struct catalog *catalog, struct errmsg *errmsg)
{
    struct term_list with_name = *terms;
    struct encoding generic;

    if (!generic_find(name, &generic)) {
        const int err = pmu_event_resolve_alias(event, name, terms, catalog, errmsg);

        return err == -ENOENT ? vendor_resolve(event, NULL, name, terms, catalog, errmsg) : err;
    }
    if (generic.type == PERF_TYPE_SOFTWARE || terms->n_terms == TERM_LIST_MAX)
        return -ENOENT;
    with_name.terms[with_name.n_terms++] = (struct term){.key = name};
    return pmu_event_resolve(event, "cpu", &with_name, catalog, errmsg);
}

/* Resolves a text like "cycles/name=busy/", which has an event in the place of the PMU. */
static int resolve_with_terms(struct event *event, const char *name, const struct term_list *terms,
                              const struct lookup *lookup, struct errmsg *errmsg)
{
    int err = -ENOENT;

    event->names_pmu = false;
    if (terms_need_pmu(terms) && !catalog_find_alias(lookup->catalog, name))
        err = resolve_with_fields(event, name, terms, lookup->catalog, errmsg);
    if (err != -ENOENT)
        return err;
    err = resolve_name(event, name, lookup, errmsg);
    if ((err == -ENOENT || err == -ENXIO) && !strpbrk(name, ":.")) {
        err = unknown_explain_pmu(name, lookup->catalog, errmsg);
        /* AMD's and Arm's event names have no dot, and so look like the names of PMUs. */
        if (fnmatch("@(uncore|amd|arm|cpu|cstate|ibs|intel)_*", name, FNM_EXTMATCH) != 0)
            unknown_blame_tables(name, lookup->catalog, errmsg);
        return err;
    }
    if (!err && name[event->bare_length])
        err = errmsg_set(errmsg, -EINVAL, "modifiers go after the closing '/'");
    return err ? err : event_apply_terms(event, terms, errmsg);
}

/* Returns what may be a vendor's name in a term, as in NAME or event=NAME, or NULL. */
static const char *term_as_name(const struct term *term)
{
    if (term->value)
        return strcasecmp(term->key, "event") == 0 && !isdigit((unsigned char)term->value[0])
                   ? term->value
                   : NULL;
    return event_takes_term(term) || source_find_field(NULL, term->key) ? NULL : term->key;
}

/*
 * Resolves a text like "cpu/uops_issued.any,cmask=1/", after sysfs alone has given the error
 * `failure`. That error and its message stand unless the tables have one of the terms as a name.
 */
static int resolve_vendor_term(struct event *event, const char *pmu, const struct term_list *terms,
                               int failure, const struct catalog *catalog, struct errmsg *errmsg)
{
    for (size_t i = 0; i < terms->n_terms; i++) {
        const char *name = term_as_name(&terms->terms[i]);
        struct term_list rest = *terms;

        if (!name)
            continue;
        memmove(&rest.terms[i], &rest.terms[i + 1], (--rest.n_terms - i) * sizeof *rest.terms);
        free(TAKE(event->parts));
        free(TAKE(event->unit));
        event->n_parts = 0;
        event->raw = false;

        const int err = vendor_resolve(event, pmu, name, &rest, catalog, errmsg);
        if (err != -ENOENT)
            return err;
        if (failure != -ENOENT && unknown_blame_tables(name, catalog, errmsg))
            return -ENXIO;
    }
    return failure;
}

static int resolve_slashes(struct event *event, const char *slash, const struct lookup *lookup,
                           struct errmsg *errmsg)
{
    const char *end = term_list_end(slash + 1);
    const char *head = strndupa(event->text, (size_t)(slash - event->text));
    struct term_list terms;

    if (!end || slash == event->text)
        return errmsg_set(errmsg, -EINVAL, "write PMU/TERM=VALUE/, with a PMU and both slashes");
    int err = term_list_parse(&terms, slash + 1, (size_t)(end - slash - 1), errmsg);
    if (err)
        return err;
    err = pmu_event_resolve(event, head, &terms, lookup->catalog, errmsg);
    if (err == -ENOENT || err == -EINVAL || err == -ENODEV)
        err = resolve_vendor_term(event, head, &terms, err, lookup->catalog, errmsg);
    if (err == -ENOENT)
        err = resolve_with_terms(event, head, &terms, lookup, errmsg);
    event->bare_length = (size_t)(end + 1 - event->text);
    return err;
}

static bool is_clock(const struct encoding *encoding)
{
    return encoding->type == PERF_TYPE_SOFTWARE && (encoding->config == PERF_COUNT_SW_CPU_CLOCK ||
                                                    encoding->config == PERF_COUNT_SW_TASK_CLOCK);
}

static int resolve_text(struct event *event, const struct lookup *lookup, struct errmsg *errmsg)
{
    const char *slash = strchr(event->text, '/');
    int err;

    if (event->text[strlen(event->text) - 1] == ':')
        return modifiers_check(":", errmsg);
    if (breakpoint_match(event->text))
        err = breakpoint_resolve(event, lookup->catalog, errmsg);
    else if (slash)
        err = resolve_slashes(event, slash, lookup, errmsg);
    else
        err = resolve_name(event, event->text, lookup, errmsg);
    if (!err)
        err = modifiers_apply(event, event->text + event->bare_length, errmsg);
    if (err)
        return err;

    if (!event->name)
        event->name = strdup(event->text);
    if (!event->name)
        return errmsg_no_memory(errmsg);
    if (event->unit)
        return 0;
    return is_clock(&event->parts[0].encoding) ? event_set_unit(event, "msec", 1e-6, errmsg)
                                               : event_set_unit(event, "", 1, errmsg);
}
/* NOLINTEND(misc-no-recursion) */

int event_resolve(struct event *event, const struct catalog *catalog, struct errmsg *errmsg)
{
    return resolve_text(event, &(struct lookup){.catalog = catalog}, errmsg);
}
