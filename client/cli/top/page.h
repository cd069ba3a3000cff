/* SPDX-License-Identifier: MIT */
/* Lines of text that fit a terminal's width, with anything that could control it escaped. */
#pragma once

#include <stddef.h>

enum line_style {
    LINE_PLAIN,
    LINE_HEADING,
    LINE_DETAIL,
    LINE_WARNING,
};

struct line {
    char *text;
    size_t size;
    int columns;
    enum line_style style;
    int bar_column, bar_length; /* the position of the line's bar of counters, in columns */
    size_t bar_offset;          /* the start of that bar in `text`, in bytes */
};

/* Set `width`, and leave the rest zero. */
struct page {
    int width;
    struct line *lines;
    size_t n_lines;
};

/* The returned pointer is valid until the next line is begun. */
struct line *page_begin_line(struct page *page, enum line_style style);

enum {
    CELL_REST = 0
};

/* Adds a cell of `width` columns and a space to the last line. Truncated text ends in '>'. */
__attribute__((format(printf, 3, 4))) void page_add_cell(struct page *page, int width,
                                                         const char *format, ...);

/* Adds as many indented lines as the text needs. */
__attribute__((format(printf, 4, 5))) void
page_add_paragraph(struct page *page, enum line_style style, int indent, const char *format, ...);

void page_clear(struct page *page);
