/* SPDX-License-Identifier: MIT */
#include "client/cli/top/page.h"

#include <langinfo.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

/* One character of the input, as it is shown: itself, or an escape such as \x1b. */
struct glyph {
    char text[8];
    size_t source_size;
    int columns;
};

/* Zero-width characters are escaped too, which covers the marks that reverse or hide text. */
static struct glyph glyph_at(const char *text)
{
    struct glyph glyph = {.text = {*text}, .source_size = 1, .columns = 1};
    mbstate_t state = {0};
    wchar_t wide;

    if (*text >= ' ' && *text <= '~')
        return glyph;
    if (strcmp(nl_langinfo(CODESET), "UTF-8") == 0) {
        size_t size = mbrtowc(&wide, text, strnlen(text, 4), &state);

        if (size <= 4 && wcwidth(wide) > 0) {
            memcpy(glyph.text, text, size);
            glyph.source_size = size;
            glyph.columns = wcwidth(wide);
            return glyph;
        }
    }
    glyph.columns = snprintf(glyph.text, sizeof glyph.text, "\\x%02x", (unsigned char)*text);
    return glyph;
}

/* Returns how many bytes of `text` fit in `columns`. */
static size_t text_fitting(const char *text, int columns)
{
    size_t size = 0;

    while (text[size]) {
        struct glyph glyph = glyph_at(text + size);

        columns -= glyph.columns;
        if (columns < 0)
            break;
        size += glyph.source_size;
    }
    return size;
}

static void line_append(struct line *line, const char *text, size_t size)
{
    for (size_t at = 0; at < size;) {
        struct glyph glyph = glyph_at(text + at);
        size_t length = strlen(glyph.text);

        line->text = exit_if_null(realloc(line->text, line->size + length + 1));
        memcpy(line->text + line->size, glyph.text, length + 1);
        line->size += length;
        line->columns += glyph.columns;
        at += glyph.source_size;
    }
}

static void line_pad(struct line *line, int columns)
{
    while (line->columns < columns)
        line_append(line, " ", 1);
}

struct line *page_begin_line(struct page *page, enum line_style style)
{
    ARRAY_APPEND(page->lines, page->n_lines,
                 (struct line){.text = exit_if_null(strdup("")), .style = style});
    return &page->lines[page->n_lines - 1];
}

void page_add_cell_owned(struct page *page, int width, char *text)
{
    struct line *line = &page->lines[page->n_lines - 1];
    const int room = page->width - line->columns;

    if (width == CELL_REST || width > room)
        width = room;
    if (room > 0) {
        const int end = line->columns + width;
        const bool is_cut = text[text_fitting(text, width)] != '\0';

        line_append(line, text, text_fitting(text, width - is_cut));
        if (is_cut)
            line_append(line, ">", 1);
        line_pad(line, end + (end < page->width));
    }
    free(text);
}

void page_add_paragraph_owned(struct page *page, enum line_style style, int indent, char *text)
{
    for (const char *rest = text; *rest; rest += *rest == ' ') {
        size_t size = text_fitting(rest, page->width - indent), whole_words = size;

        if (size == 0)
            break;
        while (whole_words && rest[whole_words] && rest[whole_words] != ' ' &&
               rest[whole_words - 1] != ',')
            whole_words--;
        size = whole_words ? whole_words : size;

        struct line *line = page_begin_line(page, style);
        line_pad(line, indent);
        line_append(line, rest, size);
        rest += size;
    }
    free(text);
}

void page_clear(struct page *page)
{
    for (size_t i = 0; i < page->n_lines; i++)
        free(page->lines[i].text);
    free(page->lines);
    *page = (struct page){.width = page->width};
}
