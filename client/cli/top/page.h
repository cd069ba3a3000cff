/* SPDX-License-Identifier: MIT */
/* Lines of text that fit a terminal's width, with anything that could control it escaped. */
#pragma once

#include "client/cli/common/alloc.h"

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
#define page_add_cell(page, width, ...) page_add_cell_owned(page, width, xasprintf(__VA_ARGS__))
void page_add_cell_owned(struct page *page, int width, char *text);

/* Adds as many indented lines as the text needs. */
#define page_add_paragraph(page, style, indent, ...)                                               \
    page_add_paragraph_owned(page, style, indent, xasprintf(__VA_ARGS__))
void page_add_paragraph_owned(struct page *page, enum line_style style, int indent, char *text);

void page_clear(struct page *page);
