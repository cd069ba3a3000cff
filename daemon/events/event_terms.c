/* SPDX-License-Identifier: MIT */
#include "daemon/events/event_terms.h"

#include <inttypes.h>

#include "daemon/base/cleanup.h"
#include "daemon/events/number.h"

static bool term_is(const struct term *term, const char *key)
{
    return strcasecmp(term->key, key) == 0;
}

/* As in perf, a term with no value is 1. */
static int term_number(const struct term *term, uint64_t most, uint64_t *number,
                       struct errmsg *errmsg)
{
    *number = 1;
    if (term->value && (number_parse(term->value, 10, number) || *number > most))
        return errmsg_set(errmsg, -EINVAL, "term '%s' takes a number up to %" PRIu64 ", not '%s'",
                          term->key, most, term->value);
    return 0;
}

static int term_call_graph(const struct term *term, enum call_graph *mode, struct errmsg *errmsg)
{
    static const char *const modes[] = {
        [CALL_GRAPH_NONE] = "no",
        [CALL_GRAPH_FP] = "fp",
        [CALL_GRAPH_DWARF] = "dwarf",
        [CALL_GRAPH_LBR] = "lbr",
    };

    for (*mode = CALL_GRAPH_NONE; term->value && *mode < COUNT_OF(modes); ++*mode)
        if (strcasecmp(term->value, modes[*mode]) == 0)
            return 0;
    return errmsg_set(errmsg, -EINVAL, "term 'call-graph' takes fp, dwarf, lbr or no");
}

static int sampling_apply_term(struct sampling_terms *sampling, const struct term *term,
                               struct errmsg *errmsg)
{
    uint64_t time;

    /* As in perf, the later of period and freq applies. */
    if (term_is(term, "period") || term_is(term, "freq")) {
        sampling->period = sampling->frequency = 0;
        return term_number(term, INT64_MAX,
                           term_is(term, "freq") ? &sampling->frequency : &sampling->period,
                           errmsg);
    }
    if (term_is(term, "call-graph"))
        return term_call_graph(term, &sampling->call_graph, errmsg);
    if (term_is(term, "stack-size"))
        return term_number(term, UINT16_MAX & ~7U, &sampling->stack_size, errmsg);
    if (term_is(term, "max-stack"))
        return term_number(term, UINT16_MAX, &sampling->max_stack, errmsg);
    /* Every sample has its time, so this term is only checked. */
    return term_is(term, "time") ? term_number(term, 1, &time, errmsg) : -ENOENT;
}

int event_apply_term(struct event *event, const struct term *term, struct errmsg *errmsg)
{
    static const char *const refused[] = {
        "nr",        "inherit",      "no-inherit", "branch_type",
        "overwrite", "no-overwrite", "aux-output", "aux-sample-size",
    };

    if (term_is(term, "name")) {
        if (!term->value)
            return errmsg_set(errmsg, -EINVAL, "term 'name' needs a value, as in name=misses");
        free(event->name);
        event->name = strdup(term->value);
        event->renamed = true;
        return event->name ? 0 : errmsg_no_memory(errmsg);
    }
    /* percore changes only how perf prints the counts, not the encoding. */
    if (term_is(term, "percore")) {
        event->per_core = !term->value || strcmp(term->value, "0") != 0;
        return 0;
    }
    /* perf labels the events of its metrics with this term. */
    if (term_is(term, "metric-id"))
        return 0;
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        if (term_is(term, refused[i]))
            return errmsg_set(errmsg, -EINVAL,
                              "term '%s' is not offered for one event; remove it, or use 'pmuctl "
                              "run -- perf record'",
                              term->key);
    return sampling_apply_term(&event->sampling, term, errmsg);
}

bool event_takes_term(const struct term *term)
{
    AUTO(event_clear) struct event scratch = {0};
    struct errmsg ignored;

    return event_apply_term(&scratch, term, &ignored) != -ENOENT;
}

int event_apply_terms(struct event *event, const struct term_list *terms, struct errmsg *errmsg)
{
    for (const struct term *term = terms->terms; term < terms->terms + terms->n_terms; term++) {
        const int err = event_apply_term(event, term, errmsg);

        if (err == -ENOENT)
            return errmsg_set(errmsg, -EINVAL,
                              "this kind of event takes no term '%s'; write PMU/TERM=VALUE/",
                              term->key);
        if (err)
            return err;
    }
    return 0;
}
