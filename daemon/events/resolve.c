/* SPDX-License-Identifier: MIT */
/*
 * The order is by cost: generic names, sysfs events and raw codes are in memory; a tracepoint is a
 * file to read; libpfm4 has to be started.
 */
#include "daemon/events/resolve.h"

#include <ctype.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <string.h>

#include "daemon/events/breakpoint.h"
#include "daemon/events/event.h"
#include "daemon/events/generic.h"
#include "daemon/events/libpfm.h"
#include "daemon/events/modifiers.h"
#include "daemon/events/number.h"
#include "daemon/events/pmu_event.h"
#include "daemon/events/term_list.h"
#include "daemon/events/tracepoint.h"
#include "daemon/events/unknown.h"

struct prefix {
    char text[EVENT_NAME_MAX + 1];
};

static const char *prefix_of(struct prefix *prefix, const char *text, size_t length)
{
    snprintf(prefix->text, sizeof prefix->text, "%.*s", (int)length, text);
    return prefix->text;
}

/* -ENOENT, with no sentence, if the word is none of ours. */
static int resolve_word(struct event *event, const char *word, const struct catalog *catalog,
                        struct fault *fault)
{
    struct encoding encoding = {.type = PERF_TYPE_RAW};

    event->bare_length = strlen(word);
    if (generic_find(word, &encoding))
        return event_add_generic(event, catalog, encoding, fault);

    /* Before raw codes, as "read" is both. */
    int err = pmu_event_resolve_alias(event, word, catalog, fault);
    if (err != -ENOENT || word[0] != 'r')
        return err;
    err = number_parse(word + 1, 16, &encoding.config);
    if (err == -ERANGE)
        return fault_set(fault, err, "a raw code has at most 16 hex digits");
    if (err)
        return -ENOENT;
    event->raw = true;
    return event_add_generic(event, catalog, encoding, fault);
}

/* A name with no terms. -ENOENT comes with a sentence. */
static int resolve_name(struct event *event, const char *text, const struct catalog *catalog,
                        struct fault *fault)
{
    const size_t first_word = strcspn(text, ":");
    const size_t bare = modifiers_start(text);
    const size_t tracepoint = tracepoint_match(text);
    struct prefix prefix;
    int err = -ENOENT;

    if (bare == first_word)
        err = resolve_word(event, prefix_of(&prefix, text, bare), catalog, fault);
    if (err != -ENOENT)
        return err;

    struct fault tracefs_fault;
    int tracefs_err = -ENOENT;
    if (tracepoint) {
        event->bare_length = tracepoint;
        tracefs_err = tracepoint_resolve(event, prefix_of(&prefix, text, tracepoint), catalog,
                                         &tracefs_fault);
        if (!tracefs_err)
            return 0;
    }
    err = libpfm_resolve(event, text, catalog, fault);
    if (!err || err == -ENOMEM)
        return err;

    /* If the first word is ours, what follows it is a bad modifier, for the caller to report. */
    if (bare != first_word) {
        const int word_err =
            resolve_word(event, prefix_of(&prefix, text, first_word), catalog, fault);

        if (word_err != -ENOENT)
            return word_err;
    }
    if (err != -ENOENT)
        return err;
    /* In capitals it was more likely meant as EVENT:UMASK. */
    if (tracepoint && bare != first_word && !isupper((unsigned char)text[0])) {
        *fault = tracefs_fault;
        return tracefs_err;
    }
    unknown_explain_event(prefix_of(&prefix, text, bare), catalog, fault);
    return -ENOENT;
}

/* As in "cycles/name=busy/", where an event stands in the place of the PMU. */
static int resolve_with_options(struct event *event, const char *name,
                                const struct term_list *terms, const struct catalog *catalog,
                                struct fault *fault)
{
    int err = resolve_name(event, name, catalog, fault);

    if (err == -ENOENT && !strchr(name, ':'))
        unknown_explain_pmu(name, catalog, fault);
    if (!err && name[event->bare_length])
        err = fault_set(fault, -EINVAL, "modifiers go after the closing '/'");
    for (size_t i = 0; !err && i < terms->n_terms; i++) {
        err = pmu_event_apply_option(event, &terms->terms[i], fault);
        if (err == -ENOENT)
            err = fault_set(fault, -EINVAL,
                            "'%s' is an event, and takes no term '%s'; write PMU/TERM=VALUE/", name,
                            terms->terms[i].key);
    }
    return err;
}

static int resolve_slashes(struct event *event, const char *slash, const struct catalog *catalog,
                           struct fault *fault)
{
    const char *end = term_list_end(slash + 1);
    struct term_list terms;
    struct prefix head;

    if (!end || slash == event->text)
        return fault_set(fault, -EINVAL, "write PMU/TERM=VALUE/, with a PMU and both slashes");
    int err = term_list_parse(&terms, slash + 1, (size_t)(end - slash - 1), fault);
    if (err)
        return err;
    prefix_of(&head, event->text, (size_t)(slash - event->text));
    err = pmu_event_resolve(event, head.text, &terms, catalog, fault);
    if (err == -ENOENT)
        err = resolve_with_options(event, head.text, &terms, catalog, fault);
    event->bare_length = (size_t)(end + 1 - event->text);
    return err;
}

static bool is_clock(const struct encoding *encoding)
{
    return encoding->type == PERF_TYPE_SOFTWARE && (encoding->config == PERF_COUNT_SW_CPU_CLOCK ||
                                                    encoding->config == PERF_COUNT_SW_TASK_CLOCK);
}

int event_resolve(struct event *event, const struct catalog *catalog, struct fault *fault)
{
    const char *slash = strchr(event->text, '/');
    int err;

    if (event->text[strlen(event->text) - 1] == ':')
        return modifiers_check(":", fault);
    if (breakpoint_match(event->text))
        err = breakpoint_resolve(event, catalog, fault);
    else if (slash)
        err = resolve_slashes(event, slash, catalog, fault);
    else
        err = resolve_name(event, event->text, catalog, fault);
    if (!err)
        err = modifiers_apply(event, event->text + event->bare_length, fault);
    if (err)
        return err;

    if (!event->name)
        event->name = strdup(event->text);
    if (!event->name)
        return fault_no_memory(fault);
    if (event->unit)
        return 0;
    return is_clock(&event->parts[0].encoding) ? event_set_unit(event, "msec", 1e-6, fault)
                                               : event_set_unit(event, "", 1, fault);
}
