/* SPDX-License-Identifier: MIT */
#include "client/cli/stat/detach_note.h"

#include <inttypes.h>
#include <string.h>

#include "client/cli/common/alloc.h"

#define FIRST_LINE "pmuctl stat\n"

enum {
    POSITION_MAX = UINT16_MAX, /* an event list has room for fewer events */
};

/* Ends the line with `text`, whose own newlines become spaces. */
static void line_end(FILE *out, const char *text)
{
    for (; *text; text++)
        fputc(*text == '\n' ? ' ' : *text, out);
    fputc('\n', out);
}

static bool part_is_rewritten(const struct split_part *part)
{
    for (size_t e = 0; e < part->n_positions; e++)
        if (part->positions[e] != e || part->rewritten[e].name || part->rewritten[e].per_core)
            return true;
    return false;
}

char *detach_note_write(const struct stat_options *options, const struct split_part *part)
{
    const size_t n_events = part_is_rewritten(part) ? part->n_positions : 0;
    struct memstream note;

    memstream_open(&note);
    fprintf(note.file, FIRST_LINE "started %jd\ntitle ", (intmax_t)time(NULL));
    line_end(note.file, options->title);
    if (options->per_cpu)
        fprintf(note.file, "aggr %d\n", options->aggr);
    if (options->metrics.only)
        fputs("metric-only\n", note.file);
    if (part->cgroup) {
        fputs("cgroup ", note.file);
        line_end(note.file, part->cgroup);
    }
    for (size_t e = 0; e < n_events; e++) {
        const struct rewritten *event = &part->rewritten[e];

        fprintf(note.file, "%s %" PRIu32 " ", event->per_core ? "percore" : "event",
                part->positions[e]);
        line_end(note.file, event->name ? event->name : "");
    }
    return memstream_close(&note);
}

static void part_read_event(struct split_part *part, const char *value, bool per_core)
{
    char *end;
    const unsigned long position = strtoul(value, &end, 10);
    size_t n = part->n_positions;

    if (*end != ' ' || position > POSITION_MAX)
        return;
    ARRAY_APPEND(part->rewritten, n,
                 (struct rewritten){NULL, end[1] ? xasprintf("%s", end + 1) : NULL, per_core});
    ARRAY_APPEND(part->positions, part->n_positions, (uint32_t)position);
}

static void detach_note_read_line(struct detach_note *note, const char *key, const char *value)
{
    struct split *split = &note->split;
    const unsigned long long number = strtoull(value, NULL, 10);

    if (strcmp(key, "started") == 0) {
        note->started = (time_t)number;
    } else if (strcmp(key, "title") == 0 && !note->title) {
        note->title = xasprintf("%s", value);
    } else if (strcmp(key, "aggr") == 0 && number <= AGGR_NODE) {
        note->per_cpu = true;
        note->aggr = (enum aggr_mode)number;
    } else if (strcmp(key, "metric-only") == 0) {
        note->metrics_only = true;
    } else if (strcmp(key, "cgroup") == 0 && !split->n_cgroups) {
        ARRAY_APPEND(split->cgroups, split->n_cgroups, xasprintf("%s", value));
        split->parts->cgroup = split->cgroups[0];
    } else if (strcmp(key, "event") == 0 || strcmp(key, "percore") == 0) {
        part_read_event(split->parts, value, strcmp(key, "percore") == 0);
    }
}

void detach_note_read(struct detach_note *note, const char *text)
{
    *note = (struct detach_note){.started = time(NULL)};
    ARRAY_APPEND(note->split.parts, note->split.n_parts, (struct split_part){0});
    if (strncmp(text, FIRST_LINE, strlen(FIRST_LINE)) != 0)
        return;

    char *lines = xasprintf("%s", text + strlen(FIRST_LINE));
    for (char *rest = lines; rest;) {
        char *value = strsep(&rest, "\n");
        const char *key = strsep(&value, " ");

        detach_note_read_line(note, key, value ? value : "");
    }
    free(lines);
}

void detach_note_clear(struct detach_note *note)
{
    free(note->title);
    split_clear(&note->split);
}
