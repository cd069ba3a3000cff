/* SPDX-License-Identifier: MIT */
/* What top's three panes say. The first line of each is its heading. */
#pragma once

#include <stdbool.h>

#include "client/cli/common/status_view.h"
#include "client/cli/top/page.h"

enum pane {
    PANE_COUNTERS,
    PANE_LEASES,
    PANE_QUEUE,
    PANE_COUNT,
};

/* A counter in a bar. */
enum mark {
    MARK_PINNED = 'P',
    MARK_FLEXIBLE = 'f',
    MARK_IDLE = '.',
    MARK_HEADROOM = '-',
    MARK_OUTSIDE = 'x',
    MARK_SLICED = '+', /* after the bar */
};

/* Fills empty pages. The queue's stays empty if nothing waits. */
void panes_write(struct page pages[PANE_COUNT], const struct status_view *view, bool details);
