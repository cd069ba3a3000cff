/* SPDX-License-Identifier: MIT */
/* top's terminal: the panes laid out and scrolled, and the keys. */
#pragma once

#include "client/cli/top/panes.h"
#include "client/cli/top/poller.h"

struct screen {
    enum pane focus;
    long first_lines[PANE_COUNT];
    int heights[PANE_COUNT]; /* each pane's rows as last drawn, heading included */
    bool details;
};

/* The broker's latest status, and whether the broker is answering. */
struct top_state {
    struct poll_result latest;
    struct status_view view;
    bool had_broker;
    uint64_t silent_seconds; /* the age of the last answer, if the next is overdue; else 0 */
};

/* Takes over the terminal until screen_close(). Returns 0 or -EINVAL. */
int screen_open(void);
void screen_close(void);

void screen_draw(struct screen *screen, const struct top_state *state);

/* Handles the keys that have been pressed. Returns false if the user quits. */
bool screen_read_keys(struct screen *screen);
