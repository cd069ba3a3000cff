/* SPDX-License-Identifier: MIT */
#include "client/cli/encode.h"

#include <float.h>
#include <inttypes.h>

#include "client/cli/common/command.h"
#include "client/cli/common/grid.h"

static int64_t encoding_type(const struct pmuc_encoding *encoding)
{
    return encoding->type == PMUC_TYPE_ABSENT ? -1 : (int64_t)encoding->type;
}

static json_t *json_hex(uint64_t value)
{
    return json_sprintf("0x%" PRIx64, value);
}

static json_t *encoding_to_json(const struct pmuc_encoding *e)
{
    return JSON_OBJECT_OF(
        {"name", json_text(e->name)}, {"pmu", json_text(e->pmu)}, {"kind", json_text(e->kind)},
        {"type", json_integer(encoding_type(e))}, {"config", json_hex(e->config)},
        {"config1", json_hex(e->config1)}, {"config2", json_hex(e->config2)},
        {"exclude_user", json_integer(e->exclude_user)},
        {"exclude_kernel", json_integer(e->exclude_kernel)},
        {"exclude_hv", json_integer(e->exclude_hv)},
        {"exclude_idle", json_integer(e->exclude_idle)},
        {"exclude_host", json_integer(e->exclude_host)},
        {"exclude_guest", json_integer(e->exclude_guest)}, {"precise_ip", json_integer(e->precise)},
        {"pinned", json_integer(e->pinned)}, {"bp_type", json_integer(e->bp_type)},
        {"event", json_integer(e->event)}, {"group", json_integer(e->group)},
        {"scale", json_real(e->scale)}, {"unit", json_text(e->unit)});
}

static void encodings_print_json(const struct command *command)
{
    json_t *array = json_array();
    struct pmuc_encoding e;

    for (size_t i = 0; pmuc_snapshot_encoding(command->snapshot, i, &e) == 1; i++)
        json_array_append_new(array, encoding_to_json(&e));
    json_print(array, DBL_DECIMAL_DIG);
}

static void encodings_print(const struct command *command)
{
    struct grid grid = GRID_WITH_HEADINGS("EVENT", "GROUP", "PMU", "TYPE", "CONFIG", "CONFIG1",
                                          "CONFIG2", "MODIFIERS");
    struct pmuc_encoding e;

    for (size_t i = 0; pmuc_snapshot_encoding(command->snapshot, i, &e) == 1; i++) {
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
    struct command command = {
        "pmuctl encode",
        "[FLAGS] EVENTS\n\nShows how each event is given to the kernel, and counts nothing.",
        .json_help = "print a JSON array",
        .takes_word = true,
        .word_missing = "encode needs a list of events, such as cycles:u,cs",
        .may_start_broker = true,
        .fetch = pmuc_encode,
        .print = encodings_print,
        .print_json = encodings_print_json,
        .socket = socket,
    };

    return command_run(&command, argc, argv);
}
