/* SPDX-License-Identifier: MIT */
/* Splits a list into groups and events. Groups do not nest, so nothing here recurses. */
#include "daemon/events/event_list.h"

#include <fnmatch.h>
#include <stdio.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/events/breakpoint.h"
#include "daemon/events/modifiers.h"
#include "daemon/events/resolve.h"
#include "daemon/events/term_list.h"
#include "daemon/events/tracepoint.h"

enum {
    QUOTED_MAX = 96, /* a message quotes at most this many bytes of the client's text */
};

#define GROUP_NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

static const char blanks[] = " \t\n\r";

struct parser {
    const char *text;
    const char *at;
    struct event_list *list;
    const struct catalog *catalog;
    struct errmsg *errmsg;
    size_t most;
    bool skips_patterns;
    bool in_group;
    unsigned n_patterns;
    struct tracepoints tracepoints; /* loaded when the first pattern is met */
};

static int parser_fail(const struct parser *parser, int code, const char *problem)
{
    return errmsg_set(parser->errmsg, code, "bad event list at character %zu: %s",
                      (size_t)(parser->at - parser->text) + 1, problem);
}

/* Prefixes the error message with the event that it is about. */
static int parser_fail_event(const struct parser *parser, int code, const char *text)
{
    if (code != -ENOMEM)
        errmsg_write(parser->errmsg, "event '%.*s%s': %s", QUOTED_MAX, text,
                     strlen(text) > QUOTED_MAX ? "..." : "", parser->errmsg->text);
    return code;
}

static bool parser_take(struct parser *parser, char wanted)
{
    parser->at += strspn(parser->at, blanks);
    if (*parser->at != wanted)
        return false;
    parser->at++;
    return true;
}

/* Event names appear on other users' terminals, so they must be printable ASCII. */
static int parser_check_word(struct parser *parser, size_t length)
{
    if (length > EVENT_NAME_MAX) {
        errmsg_write(parser->errmsg, "an event is at most %d bytes long", EVENT_NAME_MAX);
        return parser_fail(parser, -E2BIG, parser->errmsg->text);
    }
    for (size_t i = 0; i < length; i++) {
        const unsigned char byte = (unsigned char)parser->at[i];

        if (byte < ' ' || byte > '~') {
            parser->at += i;
            return parser_fail(parser, -EINVAL, "only printable ASCII is allowed");
        }
    }
    return 0;
}

/* A comma between a PMU's slashes does not end the event. */
static int parser_measure_event(struct parser *parser, size_t *length)
{
    const char *end =
        parser->at + (breakpoint_match(parser->at) ? breakpoint_measure(parser->at)
                                                   : strcspn(parser->at, EVENT_WORD_ENDS));

    if (*end == '/') {
        const char *last_slash = term_list_end(end + 1);

        if (!last_slash) {
            parser->at = end;
            return parser_fail(parser, -EINVAL,
                               "this '/', or a quote after it, is not closed; write "
                               "PMU/TERM=VALUE/");
        }
        end = last_slash + 1 + strcspn(last_slash + 1, EVENT_WORD_ENDS);
    }
    *length = (size_t)(end - parser->at);
    if (*end == '{') {
        parser->at = end;
        return parser_fail(parser, -EINVAL, "a group must follow a comma, and groups do not nest");
    }
    if (*length == 0)
        return parser_fail(parser, -EINVAL, "expected an event, such as cycles");
    return parser_check_word(parser, *length);
}

static int parser_add(struct parser *parser, const char *text)
{
    struct event_list *list = parser->list;

    if (list->n_events == parser->most)
        return errmsg_set(parser->errmsg, -E2BIG, "a list has at most %zu events; split it",
                          parser->most);
    if (parser->in_group && list->n_events >= EVENT_GROUP_MAX &&
        list->events[list->n_events - EVENT_GROUP_MAX].group == list->n_groups)
        return errmsg_set(parser->errmsg, -E2BIG, "a group has at most %d events; split it",
                          EVENT_GROUP_MAX);
    if (!ARRAY_GROW(list->events, list->n_events))
        return errmsg_no_memory(parser->errmsg);

    struct event *event = &list->events[list->n_events++];
    *event = (struct event){.text = strdup(text), .group = list->n_groups};
    if (!event->text)
        return errmsg_no_memory(parser->errmsg);
    list->n_groups += !parser->in_group;
    const int err = event_resolve(event, parser->catalog, parser->errmsg);
    return err ? parser_fail_event(parser, err, text) : 0;
}

/* Adds each tracepoint that matches the first `length` bytes. The rest of `text` is modifiers. */
static int parser_expand(struct parser *parser, const char *text, size_t length)
{
    const size_t n_before = parser->list->n_events;
    const char *pattern = strndupa(text, length);
    int err = 0;

    if (++parser->n_patterns > EVENT_PATTERNS_MAX)
        return errmsg_set(parser->errmsg, -E2BIG, "a list has at most %d patterns; split it",
                          EVENT_PATTERNS_MAX);
    if (parser->n_patterns == 1)
        err = tracepoints_load(&parser->tracepoints, parser->catalog, parser->errmsg);
    if (err)
        return parser_fail_event(parser, err, text);
    for (size_t i = 0; !err && i < parser->tracepoints.count; i++) {
        const char *name = parser->tracepoints.names[i];
        char match[EVENT_NAME_MAX + 1];

        if (fnmatch(pattern, name, FNM_CASEFOLD) != 0)
            continue;
        if (snprintf(match, sizeof match, "%s%s", name, text + length) >= (int)sizeof match)
            return errmsg_set(parser->errmsg, -E2BIG, "an event is at most %d bytes long",
                              EVENT_NAME_MAX);
        err = parser_add(parser, match);
    }
    if (err || parser->list->n_events > n_before)
        return err;
    errmsg_write(parser->errmsg, "no tracepoint matches; see 'pmuctl list tracepoint'");
    return parser_fail_event(parser, -ENOENT, text);
}

static int parse_event(struct parser *parser)
{
    size_t length = 0;

    parser->at += strspn(parser->at, blanks);
    const int err = parser_measure_event(parser, &length);
    if (err)
        return err;
    const char *text = strndupa(parser->at, length);
    parser->at += length;

    const size_t pattern = tracepoint_match_pattern(text);
    if (!pattern)
        return parser_add(parser, text);
    return parser->skips_patterns ? parser_add(parser, "dummy")
                                  : parser_expand(parser, text, pattern);
}

static bool on_cores(const struct event *event)
{
    return event->parts[0].source && event->parts[0].source->kind == SOURCE_CORE;
}

static bool share_a_source(const struct event *a, const struct event *b)
{
    for (size_t i = 0; i < a->n_parts; i++)
        for (size_t j = 0; j < b->n_parts; j++)
            if (a->parts[i].source == b->parts[j].source)
                return true;
    return false;
}

/*
 * Refuses a group in which two core events have no core type in common. A group is split by core
 * type, so those two could never run together.
 */
static int group_check_cores(const struct event *events, size_t n_events, struct errmsg *errmsg)
{
    for (const struct event *event = events; event < events + n_events; event++)
        for (const struct event *earlier = events; on_cores(event) && earlier < event; earlier++)
            if (on_cores(earlier) && !share_a_source(earlier, event))
                return errmsg_set(errmsg, -EINVAL,
                                  "'%.*s' and '%.*s' count on different core types, so they cannot "
                                  "run together; make a group for each core type",
                                  QUOTED_MAX, earlier->text, QUOTED_MAX, event->text);
    return 0;
}

/* As in perf, the names in a weak group do not show its W. */
static void event_hide_weak(const struct event *event)
{
    if (event->renamed)
        return;
    char *const letters = event->name + event->bare_length;

    for (char *weak; (weak = strchr(letters, 'W'));)
        memmove(weak, weak + 1, strlen(weak));
    for (size_t n = strlen(letters); n > 0 && letters[n - 1] == ':'; n--)
        letters[n - 1] = '\0';
}

static int parse_group_modifiers(struct parser *parser, struct event *events, size_t n_events)
{
    const size_t length = *parser->at == ':' ? strcspn(parser->at, EVENT_WORD_ENDS) : 0;
    bool pinned = false;
    int err = parser_check_word(parser, length);

    if (err)
        return err;
    const char *letters = strndupa(parser->at, length);
    err = modifiers_check(letters, parser->errmsg);
    if (err)
        return parser_fail(parser, err, parser->errmsg->text);
    parser->at += length;

    for (size_t i = 0; i < n_events; i++)
        pinned |= events[i].pinned;
    for (size_t i = 0; i < n_events; i++) {
        err = modifiers_add(&events[i], letters, !events[i].renamed, parser->errmsg);
        if (!err && pinned)
            err = modifiers_add(&events[i], "D", false, parser->errmsg);
        if (err)
            return parser_fail_event(parser, err, events[i].text);
        event_hide_weak(&events[i]);
    }
    return 0;
}

/* The caller has consumed the opening brace. */
static int parse_group(struct parser *parser)
{
    struct event_list *list = parser->list;
    const size_t first = list->n_events;
    int err;

    parser->in_group = true;
    do {
        err = parse_event(parser);
        if (err)
            return err;
    } while (parser_take(parser, ','));
    parser->in_group = false;
    list->n_groups++;
    if (!parser_take(parser, '}'))
        return parser_fail(parser, -EINVAL, "expected ',' or the '}' that ends the group");

    err = parse_group_modifiers(parser, &list->events[first], list->n_events - first);
    return err ? err
               : group_check_cores(&list->events[first], list->n_events - first, parser->errmsg);
}

/* perf lets a group have a name, as in "loads{a,b}". The name changes no count and no row. */
static bool parser_take_group(struct parser *parser)
{
    parser->at += strspn(parser->at, blanks);

    const size_t length = strspn(parser->at, GROUP_NAME_LETTERS);
    if (parser->at[length] == '{')
        parser->at += length;
    return parser_take(parser, '{');
}

static int parse_list(struct parser *parser)
{
    do {
        const int err = parser_take_group(parser) ? parse_group(parser) : parse_event(parser);

        if (err)
            return err;
    } while (parser_take(parser, ','));
    if (*parser->at == '}')
        return parser_fail(parser, -EINVAL, "this '}' has no '{'");
    return *parser->at ? parser_fail(parser, -EINVAL, "expected ',' between events") : 0;
}

static void event_exclude_guests(const struct event *event)
{
    for (struct event_part *part = event->parts; part < event->parts + event->n_parts; part++)
        if (part->source && part->source->excludes_guests)
            part->encoding.exclude |= EXCLUDE_GUEST;
}

static int parser_run(struct parser parser, struct event_list *list, const char *text,
                      const struct catalog *catalog, struct errmsg *errmsg)
{
    parser.text = parser.at = text;
    parser.list = list;
    parser.catalog = catalog;
    parser.errmsg = errmsg;
    *list = (struct event_list){0};
    const int err = parse_list(&parser);
    tracepoints_clear(&parser.tracepoints);
    if (err)
        event_list_clear(list);
    list->awaits_pmu = err == -ENXIO;
    for (size_t i = 0; i < list->n_events; i++)
        event_exclude_guests(&list->events[i]);
    return list->awaits_pmu ? -ENOENT : err;
}

int event_list_parse(struct event_list *list, const char *text, const struct catalog *catalog,
                     struct errmsg *errmsg)
{
    return parser_run((struct parser){.most = EVENT_LIST_MAX}, list, text, catalog, errmsg);
}

int event_list_parse_long(struct event_list *list, const char *text, const struct catalog *catalog,
                          struct errmsg *errmsg)
{
    return parser_run((struct parser){.most = EVENT_ENCODE_MAX}, list, text, catalog, errmsg);
}

int event_list_await_tables(const char *text, const struct catalog *catalog, struct errmsg *errmsg)
{
    const struct parser trial = {.most = EVENT_LIST_MAX, .skips_patterns = true};
    const struct tables *tables = catalog_peek_tables(catalog);
    AUTO(event_list_clear) struct event_list list = {0};

    if (tables && tables->is_whole)
        return 0;
    return parser_run(trial, &list, text, catalog, errmsg) == -EINPROGRESS ? -EINPROGRESS : 0;
}

void event_list_clear(struct event_list *list)
{
    for (size_t i = 0; i < list->n_events; i++)
        event_clear(&list->events[i]);
    free(list->events);
    *list = (struct event_list){0};
}

int event_narrow_to_user(struct event *event)
{
    const unsigned counted = EXCLUDE_LEVELS & ~(unsigned)event->parts[0].encoding.exclude;
    struct errmsg ignored;

    if (!event->has_levels)
        return modifiers_add(event, "u", true, &ignored);
    return counted == EXCLUDE_USER ? 0 : -EINVAL;
}
