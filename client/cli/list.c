/* SPDX-License-Identifier: MIT */
#include "client/cli/list.h"

#include <errno.h>
#include <string.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/command.h"
#include "client/cli/common/print_error.h"
#include "client/cli/common/text.h"

enum {
    NAME_WIDTH = 40, /* the few longer names overflow, instead of widening every line */
    KIND_WIDTH = 11,
};

struct list {
    const char *socket, *output, *unit;
    bool json, names_only, no_description, long_description, details, deprecated;
    const char **words;
    size_t n_words;

    json_t *array;
    size_t n_shown;
};

/* Flags may stand on either side of each word. Returns as flags_parse() does. */
static int list_parse(struct list *list, int argc, char **argv)
{
    bool ignored;
    const struct flag flags[] = {
        {"desc", NULL, "show descriptions, which is the default", .on = &ignored, .letter = 'd'},
        {"no-desc", NULL, "show no descriptions", .on = &list->no_description},
        {"long-desc", NULL, "show the longer descriptions", .on = &list->long_description,
         .letter = 'v'},
        {"details", NULL, "show events' terms and metrics' expressions", .on = &list->details},
        {"deprecated", NULL, "show deprecated events too", .on = &list->deprecated},
        {"unit", "PMU", "show only this PMU's names", .text = &list->unit},
        {"cputype", "TYPE", "the same, as in core or atom", .text = &list->unit},
        {"raw-dump", NULL, "print only the names, on one line", .on = &list->names_only},
        {"json", NULL, "print a JSON array", .on = &list->json, .letter = 'j'},
        {"output", "FILE", "write to FILE", .text = &list->output, .letter = 'o'},
        {"debug", NULL, NULL, .unsupported = "'pmuctl encode' shows what a name resolves to"},
        SOCKET_FLAG(&list->socket),
        {0},
    };
    const struct syntax syntax = {
        "pmuctl list",
        "[FLAGS] [PATTERN|KIND]...\n\nShows the names of events and metrics. PATTERN is a shell "
        "pattern or a piece\nof a name. KIND is hardware, software, cache, pmu, alias, libpfm, "
        "tracepoint,\nmetric or metricgroup.",
        {flags}};

    for (;;) {
        const int first = flags_parse(&syntax, argc, argv);

        if (first <= 0 || first >= argc)
            return first;
        ARRAY_APPEND(list->words, list->n_words, argv[first]);
        argc -= first;
        argv += first;
    }
}

/* As in perf, "atom" is cpu_atom and "imc" is uncore_imc. */
static bool pmu_is_called(const char *pmu, const char *unit)
{
    const char *second_word = strchr(pmu, '_');

    return strcasecmp(pmu, unit) == 0 || (second_word && strcasecmp(second_word + 1, unit) == 0);
}

static bool event_is_known(const struct pmuc_event_info *event)
{
    return event->countable == PMUC_COUNTABLE_YES || event->countable == PMUC_COUNTABLE_NO;
}

static json_t *event_to_json(const struct pmuc_event_info *event)
{
    json_t *countable = json_boolean(event->countable == PMUC_COUNTABLE_YES);

    return JSON_OBJECT_OF({"name", json_text(event->name)}, {"kind", json_text(event->kind)},
                          {"countable", event_is_known(event) ? countable : json_null()},
                          {"description", json_text(event->description)},
                          {"long_description", json_text(event->long_description)},
                          {"pmu", json_text(event->pmu)},
                          {"definition", json_text(event->definition)},
                          {"deprecated", json_boolean(event->deprecated)});
}

static void list_print_row(const struct list *list, const struct pmuc_event_info *event)
{
    const char *countable = event->countable == PMUC_COUNTABLE_YES ? "yes" : "no";
    const bool is_long =
        !*event->description || (list->long_description && *event->long_description);
    const char *description = list->no_description ? ""
                              : is_long            ? event->long_description
                                                   : event->description;

    if (!list->n_shown)
        printf("%-*s  %-*s  HERE%s\n", NAME_WIDTH, "EVENT", KIND_WIDTH, "KIND",
               list->no_description ? "" : "   DESCRIPTION");
    text_print(stdout, event->name, NAME_WIDTH);
    printf("  ");
    text_print(stdout, event->kind, KIND_WIDTH);
    printf("  %-*s", *description ? 7 : 0, event_is_known(event) ? countable : "maybe");
    text_print(stdout, description, 0);
    putchar('\n');
    if (!list->details || !*event->definition)
        return;

    const bool is_terms = strcmp(event->kind, "pmu") == 0;
    printf("    ");
    text_print(stdout, is_terms ? event->pmu : "", 0);
    printf("%s", is_terms ? "/" : "");
    text_print(stdout, event->definition, 0);
    puts(is_terms ? "/" : "");
}

static void list_show(struct list *list, const struct pmuc_event_info *event)
{
    if ((event->deprecated && !list->deprecated) ||
        (list->unit && !pmu_is_called(event->pmu, list->unit)))
        return;
    if (list->json) {
        json_array_append_new(list->array, event_to_json(event));
    } else if (list->names_only) {
        printf("%s", list->n_shown ? " " : "");
        text_print(stdout, event->name, 0);
    } else {
        list_print_row(list, event);
    }
    list->n_shown++;
}

static int list_fetch(struct list *list, struct pmuc_conn *conn, const char *word)
{
    struct pmuc_snapshot *snapshot;
    struct pmuc_event_info event;
    char *filter = xasprintf("all %s", word);
    const int error = print_if_failed(pmuc_list_events(conn, filter, &snapshot));

    free(filter);
    if (error)
        return error;
    for (size_t i = 0; pmuc_snapshot_event(snapshot, i, &event) == 1; i++) {
        if (strcmp(event.kind, "note") == 0)
            print_error("%s", event.description);
        else
            list_show(list, &event);
    }
    pmuc_snapshot_free(snapshot);
    return 0;
}

static int list_run(struct list *list)
{
    struct broker broker = {0};
    int error = broker_open_or_start(&broker, list->socket);

    if (!error && list->output && !freopen(list->output, "we", stdout))
        error = fail_with(-EINVAL, "cannot write %s: %s", list->output, strerror(errno));
    list->array = json_array();
    for (size_t w = 0; !error && (w == 0 || w < list->n_words); w++)
        error = list_fetch(list, broker.conn, list->n_words ? list->words[w] : "");
    broker_close(&broker);
    if (!error && list->json)
        json_print(json_incref(list->array), 0);
    else if (!error && !list->n_shown)
        print_error("no event matches; 'pmuctl list' shows them all");
    else if (!error && list->names_only)
        putchar('\n');
    json_decref(list->array);
    return error;
}

int list_main(const char *socket, int argc, char **argv)
{
    struct list list = {.socket = socket};
    const int parsed = list_parse(&list, argc, argv);
    const int status = parsed <= 0       ? flags_exit_status(parsed)
                       : list_run(&list) ? EXIT_ERROR
                                         : EXIT_SUCCESS;

    free(list.words);
    return status;
}
