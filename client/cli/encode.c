/* SPDX-License-Identifier: MIT */
/* pmuctl encode: what an event list means to the kernel. */
#include <inttypes.h>
#include <stdlib.h>

#include "client/cli/commands.h"
#include "client/cli/common/alloc.h"
#include "client/cli/common/broker.h"
#include "client/cli/common/flags.h"
#include "client/cli/common/grid.h"
#include "client/cli/common/print_error.h"
#include "client/cli/common/text.h"

static int64_t encoding_type(const struct pmuc_encoding *encoding)
{
    return encoding->type == PMUC_TYPE_ABSENT ? -1 : (int64_t)encoding->type;
}

static void print_json_member(const char *before, const char *key, const char *value)
{
    printf("%s\"%s\": ", before, key);
    text_print_json(stdout, value);
}

static void encodings_print_json(const struct pmuc_snapshot *encodings)
{
    struct pmuc_encoding e;

    putchar('[');
    for (size_t i = 0; pmuc_snapshot_encoding(encodings, i, &e) == 1; i++) {
        print_json_member(i ? ",\n  {" : "\n  {", "name", e.name);
        print_json_member(", ", "pmu", e.pmu);
        print_json_member(", ", "kind", e.kind);
        printf(", \"type\": %" PRId64 ", \"config\": \"0x%" PRIx64 "\"", encoding_type(&e),
               e.config);
        printf(", \"config1\": \"0x%" PRIx64 "\", \"config2\": \"0x%" PRIx64 "\"", e.config1,
               e.config2);
        printf(", \"exclude_user\": %u, \"exclude_kernel\": %u, \"exclude_hv\": %u", e.exclude_user,
               e.exclude_kernel, e.exclude_hv);
        printf(", \"exclude_idle\": %u, \"exclude_host\": %u, \"exclude_guest\": %u",
               e.exclude_idle, e.exclude_host, e.exclude_guest);
        printf(", \"precise_ip\": %u, \"pinned\": %u, \"bp_type\": %u", e.precise, e.pinned,
               e.bp_type);
        printf(", \"event\": %u, \"group\": %u, \"scale\": %.17g", e.event, e.group, e.scale);
        print_json_member(", ", "unit", e.unit);
        putchar('}');
    }
    printf("\n]\n");
}

static void encodings_print(const struct pmuc_snapshot *encodings)
{
    static const char *const headings[] = {"EVENT",  "GROUP",   "PMU",     "TYPE",
                                           "CONFIG", "CONFIG1", "CONFIG2", "MODIFIERS"};
    struct grid grid = {.columns = COUNT_OF(headings)};
    struct pmuc_encoding e;

    for (size_t i = 0; i < grid.columns; i++)
        grid_add(&grid, "%s", headings[i]);
    for (size_t i = 0; pmuc_snapshot_encoding(encodings, i, &e) == 1; i++) {
        grid_add(&grid, "%s", e.name);
        grid_add(&grid, "%u", e.group);
        grid_add(&grid, "%s", *e.pmu ? e.pmu : "(absent)");
        grid_add(&grid, "%" PRId64, encoding_type(&e));
        grid_add(&grid, "0x%" PRIx64, e.config);
        grid_add(&grid, "0x%" PRIx64, e.config1);
        grid_add(&grid, "0x%" PRIx64, e.config2);
        grid_add(&grid, "%s%s%s%s%s%s%.*s%s", e.exclude_user ? "" : "u",
                 e.exclude_kernel ? "" : "k", e.exclude_hv ? "" : "h", e.exclude_idle ? "I" : "",
                 e.exclude_host ? "G" : "", e.exclude_guest ? "H" : "", (int)e.precise, "ppp",
                 e.pinned ? "D" : "");
    }
    grid_flush(&grid, stdout);
}

int encode_main(const char *socket, int argc, char **argv)
{
    bool json = false;
    const struct flag flags[] = {
        {"json", NULL, "print a JSON array", .on = &json},
        SOCKET_FLAG(&socket),
        {0},
    };
    const struct syntax syntax = {
        "pmuctl encode",
        "[FLAGS] EVENTS\n\nShows how each event is given to the kernel, and counts nothing.",
        (const struct flag *const[]){flags, NULL}};
    const char *events;
    const int parsed = flags_parse_around(&syntax, argc, argv, &events);

    if (parsed <= 0)
        return parsed == FLAGS_HELPED ? EXIT_SUCCESS : EXIT_ERROR;
    if (!events)
        return fail_with(EXIT_ERROR, "encode needs a list of events, such as cycles:u,cs");

    struct pmuc_snapshot *encodings = NULL;
    struct broker broker = {0};
    int result = broker_open_or_start(&broker, socket);
    if (result == 0)
        result = print_if_failed(pmuc_encode(broker.conn, events, &encodings));
    if (result == 0)
        (json ? encodings_print_json : encodings_print)(encodings);
    pmuc_snapshot_free(encodings);
    broker_close(&broker);
    return result < 0 ? EXIT_ERROR : EXIT_SUCCESS;
}
