/* SPDX-License-Identifier: MIT */
/* The text of top's three panes. The first line of each pane is its heading. */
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

/* A pool's bar shows one of these characters for each counter. */
enum mark {
    MARK_PINNED = 'P',
    MARK_FLEXIBLE = 'f',
    MARK_IDLE = '.',
    MARK_HEADROOM = '-',
    MARK_OUTSIDE = 'x',
    MARK_SLICED = '+', /* follows the bar if flexible leases are multiplexed */
};

/* Fills the pages, which must be empty. The queue's page stays empty if nothing is queued. */
void panes_write(struct page pages[PANE_COUNT], const struct status_view *view, bool details);
