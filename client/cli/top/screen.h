/* SPDX-License-Identifier: MIT */
/* top's terminal: the panes laid out and scrolled, and the keys. */
#pragma once

#include "client/cli/top/panes.h"
#include "client/cli/top/poller.h"

/* All zero is how it starts. */
struct screen {
    enum pane focus;
    long first_lines[PANE_COUNT];
    int heights[PANE_COUNT]; /* as last drawn, with the heading */
    bool details;
};

/* What there is to show. */
struct top_state {
    struct poll_result latest;
    struct status_view view;
    bool had_broker;
    uint64_t silent_seconds; /* since the last news, once the next is overdue; else 0 */
};

/* Takes over the terminal, until screen_close(). 0 or -EINVAL. */
int screen_open(void);
void screen_close(void);

void screen_draw(struct screen *screen, const struct top_state *state);

/* Acts on the keys that have been pressed. False if one says to quit. */
bool screen_read_keys(struct screen *screen);
