/* SPDX-License-Identifier: MIT */
#include "client/cli/common/grid.h"

#include <stdarg.h>
#include <stdlib.h>

#include "client/cli/common/print_error.h"
#include "client/cli/common/text.h"

void grid_add(struct grid *grid, const char *format, ...)
{
    va_list arguments;
    char *cell;

    va_start(arguments, format);
    if (vasprintf(&cell, format, arguments) < 0)
        cell = NULL;
    va_end(arguments);
    grid->cells = exit_if_null(reallocarray(grid->cells, grid->n_cells + 1, sizeof *grid->cells));
    grid->cells[grid->n_cells++] = exit_if_null(cell);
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
    *grid = (struct grid){.columns = grid->columns};
}
