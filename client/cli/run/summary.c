/* SPDX-License-Identifier: MIT */
#include "client/cli/run/summary.h"

#include <inttypes.h>
#include <string.h>

#include "client/cli/common/print_error.h"

/* A tool that fails on every CPU in turn must not bury its own output. */
enum {
    LINES_MAX = 8,
};

void summary_tell_owned(struct summary *summary, char *line)
{
    bool is_new = summary->n_told < LINES_MAX;

    for (size_t t = 0; is_new && t < summary->n_told; t++)
        is_new = strcmp(summary->told[t], line) != 0;
    if (!is_new) {
        free(line);
        return;
    }
    print_error("%s", line);
    ARRAY_APPEND(summary->told, summary->n_told, line);
    if (summary->n_told == LINES_MAX)
        print_error("further messages of this kind are left out");
}

void summary_deny_owned(struct summary *summary, char *line)
{
    free(summary->denial);
    summary->denial = line;
    summary->denied_event = summary->present_event;
    summary->went_on = false;
}

void summary_forgive(struct summary *summary)
{
    if (summary->denied_event == summary->present_event)
        summary_deny_owned(summary, NULL);
    summary->went_on = true;
}

void summary_add(struct summary *summary, const char *event, const struct pmuc_count *count)
{
    for (struct summary_row *row = summary->rows; row < summary->rows + summary->n_rows; row++) {
        if (strcmp(row->event, event) == 0) {
            pmuc_add(&row->sum, count);
            return;
        }
    }
    ARRAY_APPEND(summary->rows, summary->n_rows,
                 (struct summary_row){xasprintf("%s", event), *count});
}

/* Leaves out the modifiers for guest and host, which few users have chosen. */
static int event_shown_length(const char *event)
{
    size_t length = strlen(event);

    while (length && strchr("GH", event[length - 1]))
        length--;
    return (int)length;
}

static void summary_row_print(const struct summary_row *row)
{
    const struct pmuc_count *sum = &row->sum;
    const int length = event_shown_length(row->event);
    char *reasons = NULL;

    for (uint64_t left = sum->reasons; left; left &= left - 1)
        comma_append(&reasons, " %s", pmuc_gap_text((enum pmuc_gap)(left & -left)));
    if (sum->status == PMUC_SCALED)
        print_error("%.*s is an estimate: %" PRIu64 " +- %.0f, counted %.1f%% of the time", length,
                    row->event, sum->value, sum->error,
                    100 * (double)sum->running_ns / (double)sum->enabled_ns);
    else if (sum->status != PMUC_EXACT)
        print_error("%.*s is %s:%s", length, row->event, pmuc_status_name(sum->status),
                    reasons ? reasons : " it was never given a counter");
    free(reasons);
}

bool summary_print(const struct summary *summary, bool command_failed)
{
    bool is_inexact = summary->is_doubtful;

    if (summary->denial && (command_failed || !summary->went_on))
        print_error("%s", summary->denial);
    for (size_t r = 0; r < summary->n_rows; r++) {
        summary_row_print(&summary->rows[r]);
        is_inexact |= summary->rows[r].sum.status != PMUC_EXACT;
    }
    return is_inexact;
}
