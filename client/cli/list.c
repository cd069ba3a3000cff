/* SPDX-License-Identifier: MIT */
#include "client/cli/list.h"

#include "client/cli/common/command.h"
#include "client/cli/common/print_error.h"
#include "client/cli/common/text.h"

enum {
    NAME_WIDTH = 40, /* the few longer names overflow, instead of widening every line */
    KIND_WIDTH = 10,
};

static bool event_is_known(const struct pmuc_event_info *event)
{
    return event->countable == PMUC_COUNTABLE_YES || event->countable == PMUC_COUNTABLE_NO;
}

static void events_print_json(const struct command *command)
{
    json_t *array = json_array();
    struct pmuc_event_info event;

    for (size_t i = 0; pmuc_snapshot_event(command->snapshot, i, &event) == 1; i++) {
        json_t *countable = json_boolean(event.countable == PMUC_COUNTABLE_YES);

        json_array_append_new(
            array, JSON_OBJECT_OF({"name", json_text(event.name)}, {"kind", json_text(event.kind)},
                                  {"countable", event_is_known(&event) ? countable : json_null()},
                                  {"description", json_text(event.description)}));
    }
    json_print(array, 0);
}

static void events_print(const struct command *command)
{
    struct pmuc_event_info event;
    size_t i = 0;

    for (; pmuc_snapshot_event(command->snapshot, i, &event) == 1; i++) {
        const char *countable = event.countable == PMUC_COUNTABLE_YES ? "yes" : "no";

        if (i == 0)
            printf("%-*s  %-*s  HERE   DESCRIPTION\n", NAME_WIDTH, "EVENT", KIND_WIDTH, "KIND");
        text_print(stdout, event.name, NAME_WIDTH);
        printf("  ");
        text_print(stdout, event.kind, KIND_WIDTH);
        printf("  %-*s", *event.description ? 7 : 0, event_is_known(&event) ? countable : "maybe");
        text_print(stdout, event.description, 0);
        putchar('\n');
    }
    if (i == 0)
        print_error("no event matches; 'pmuctl list' shows them all");
}

int list_main(const char *socket, int argc, char **argv)
{
    struct command command = {
        "pmuctl list",
        "[FLAGS] [PATTERN|KIND]\n\nShows the names of events. PATTERN is a shell pattern or a "
        "piece of a name.\nKIND is hardware, software, cache, pmu, alias, libpfm or tracepoint.",
        .json_help = "print a JSON array",
        .takes_word = true,
        .connect = broker_open_or_start,
        .fetch = pmuc_list_events,
        .print = events_print,
        .print_json = events_print_json,
        .socket = socket,
    };

    return command_run(&command, argc, argv);
}
