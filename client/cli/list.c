/* SPDX-License-Identifier: MIT */
/* pmuctl list: the names of events. */
#include <stdlib.h>

#include "client/cli/commands.h"
#include "client/cli/common/broker.h"
#include "client/cli/common/flags.h"
#include "client/cli/common/print_error.h"
#include "client/cli/common/text.h"

enum {
    NAME_WIDTH = 40, /* a few names are far longer, and should not widen every line */
    KIND_WIDTH = 10,
};

static const char *countable_say(enum pmuc_countable countable, const char *yes, const char *no,
                                 const char *unknown)
{
    if (countable == PMUC_COUNTABLE_YES)
        return yes;
    return countable == PMUC_COUNTABLE_NO ? no : unknown;
}

static void events_print_json(const struct pmuc_snapshot *events)
{
    struct pmuc_event_info event;

    putchar('[');
    for (size_t i = 0; pmuc_snapshot_event(events, i, &event) == 1; i++) {
        printf("%s\n  {\"name\": ", i ? "," : "");
        text_print_json(stdout, event.name);
        printf(", \"kind\": ");
        text_print_json(stdout, event.kind);
        printf(", \"countable\": %s, \"description\": ",
               countable_say(event.countable, "true", "false", "null"));
        text_print_json(stdout, event.description);
        putchar('}');
    }
    printf("\n]\n");
}

static void events_print(const struct pmuc_snapshot *events)
{
    struct pmuc_event_info event;
    size_t i = 0;

    for (; pmuc_snapshot_event(events, i, &event) == 1; i++) {
        if (i == 0)
            printf("%-*s  %-*s  HERE   DESCRIPTION\n", NAME_WIDTH, "EVENT", KIND_WIDTH, "KIND");
        text_print(stdout, event.name, NAME_WIDTH);
        printf("  ");
        text_print(stdout, event.kind, KIND_WIDTH);
        printf("  %-*s", *event.description ? 7 : 0,
               countable_say(event.countable, "yes", "no", "maybe"));
        text_print(stdout, event.description, 0);
        putchar('\n');
    }
    if (i == 0)
        print_error("no event matches; 'pmuctl list' shows them all");
}

int list_main(const char *socket, int argc, char **argv)
{
    bool json = false;
    const struct flag flags[] = {
        {"json", NULL, "print a JSON array", .on = &json},
        SOCKET_FLAG(&socket),
        {0},
    };
    const struct syntax syntax = {
        "pmuctl list",
        "[FLAGS] [PATTERN|KIND]\n\nShows the names of events. PATTERN is a shell pattern or a "
        "piece of a name.\nKIND is hardware, software, cache, pmu, alias, libpfm or tracepoint.",
        (const struct flag *const[]){flags, NULL}};
    const char *filter;
    const int parsed = flags_parse_around(&syntax, argc, argv, &filter);

    if (parsed <= 0)
        return parsed == FLAGS_HELPED ? EXIT_SUCCESS : EXIT_ERROR;

    struct pmuc_snapshot *events = NULL;
    struct broker broker = {0};
    int result = broker_open_or_start(&broker, socket);
    if (result == 0)
        result = print_if_failed(pmuc_list_events(broker.conn, filter, &events));
    if (result == 0)
        (json ? events_print_json : events_print)(events);
    pmuc_snapshot_free(events);
    broker_close(&broker);
    return result < 0 ? EXIT_ERROR : EXIT_SUCCESS;
}
