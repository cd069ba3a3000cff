/* SPDX-License-Identifier: MIT */
#include "client/cli/common/grid.h"

#include <stdlib.h>

#include "client/cli/common/text.h"

struct grid grid_new(const char *const *headings)
{
    struct grid grid = {0};

    for (; headings[grid.columns]; grid.columns++)
        grid_add(&grid, "%s", headings[grid.columns]);
    return grid;
}

void grid_flush(struct grid *grid, FILE *out)
{
    size_t *widths = exit_if_null(calloc(grid->columns, sizeof *widths));

    for (size_t i = 0; i < grid->n_cells; i++) {
        size_t width = text_width(grid->cells[i]);

        if (width > widths[i % grid->columns])
            widths[i % grid->columns] = width;
    }
    widths[grid->columns - 1] = 0;
    for (size_t i = 0; i < grid->n_cells; i++) {
        text_print(out, *grid->cells[i] ? grid->cells[i] : "-", widths[i % grid->columns]);
        fputs((i + 1) % grid->columns ? "  " : "\n", out);
        free(grid->cells[i]);
    }
    free(widths);
    free(grid->cells);
}
