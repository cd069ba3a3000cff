/* SPDX-License-Identifier: MIT */
#include "client/cli/top/screen.h"

#include <curses.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/cli/common/print_error.h"

enum {
    KEY_CONTROL_L = 12,
    HEIGHT_FOR_ALL_PANES = 6,
    HEIGHT_FOR_LEGEND = 12,
};

static SCREEN *terminal;

int screen_open(void)
{
    const char *type = getenv("TERM");

    setlocale(LC_CTYPE, "");
    terminal = newterm(NULL, stdout, stdin);
    if (!terminal || !tigetstr("cup")) {
        screen_close();
        return fail_with(-EINVAL,
                         "top cannot draw on a terminal of the type '%s'; set TERM, or use "
                         "'pmuctl status'",
                         type ? type : "");
    }
    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, TRUE);
    nodelay(stdscr, TRUE);
    set_escdelay(50);

    const char *no_colour = getenv("NO_COLOR");
    if (!(no_colour && *no_colour) && has_colors() && start_color() == OK &&
        use_default_colors() == OK)
        for (short colour = COLOR_RED; colour <= COLOR_CYAN; colour++)
            init_pair(colour, colour, -1);
    return 0;
}

void screen_close(void)
{
    if (!terminal)
        return;
    endwin();
    delscreen(terminal);
    terminal = NULL;
}

static const short mark_colours[UCHAR_MAX + 1] = {
    [MARK_PINNED] = COLOR_CYAN,
    [MARK_FLEXIBLE] = COLOR_GREEN,
    [MARK_SLICED] = COLOR_YELLOW,
    [MARK_OUTSIDE] = COLOR_RED,
};

static void line_draw(const struct line *line, int y)
{
    mvaddstr(y, 0, line->text);
    if (line->style == LINE_WARNING)
        mvchgat(y, 0, -1, A_BOLD, COLOR_RED, NULL);
    else if (line->style == LINE_DETAIL)
        mvchgat(y, 0, -1, A_DIM, 0, NULL);
    else if (line->style == LINE_HEADING)
        mvchgat(y, 0, -1, A_BOLD, 0, NULL);
    for (int i = 0; i < line->bar_length; i++)
        mvchgat(y, line->bar_column + i, 1, A_NORMAL,
                mark_colours[(unsigned char)line->text[line->bar_offset + (size_t)i]], NULL);
}

/* Draws from row `y` down, as much as fits, and empties the page. */
static void page_draw(struct page *page, int y)
{
    for (size_t i = 0; i < page->n_lines && y < LINES; i++)
        line_draw(&page->lines[i], y++);
    page_clear(page);
}

/* Gives each pane one row in turn, so that a long pane cannot hide a short one. */
static int screen_share_rows(struct screen *screen, const struct page *pages, int rows)
{
    const bool has_room = rows >= HEIGHT_FOR_ALL_PANES;

    memset(screen->heights, 0, sizeof screen->heights);
    for (int before = 0; rows != before;) {
        before = rows;
        for (enum pane p = 0; p < PANE_COUNT && rows > 0; p++) {
            if ((has_room || p == screen->focus) && (size_t)screen->heights[p] < pages[p].n_lines) {
                screen->heights[p]++;
                rows--;
            }
        }
    }
    return rows;
}

static void screen_draw_pane(struct screen *screen, enum pane pane, const struct page *page, int y)
{
    const long shown = screen->heights[pane] - 1, total = (long)page->n_lines - 1;
    const long first = MAX(MIN(screen->first_lines[pane], total - shown), 0);
    const bool has_focus = pane == screen->focus;
    char position[80];

    screen->first_lines[pane] = first;
    mvaddstr(y, 0, page->lines[0].text);
    int length = snprintf(position, sizeof position, has_focus ? " [%ld-%ld/%ld]" : " %ld-%ld/%ld ",
                          first + 1, first + shown, total);
    if (shown > 0 && shown < total && length <= COLS / 2)
        mvaddstr(y, COLS - length, position);
    mvchgat(y, 0, -1, has_focus ? A_REVERSE : A_BOLD | A_UNDERLINE, 0, NULL);
    for (int i = 1; i <= shown; i++)
        line_draw(&page->lines[first + i], y + i);
}

static void screen_draw_panes(struct screen *screen, const struct status_view *view, int y,
                              int rows)
{
    struct page pages[PANE_COUNT] = {{.width = COLS}, {.width = COLS}, {.width = COLS}};

    panes_write(pages, view, screen->details);
    if (!pages[screen->focus].n_lines)
        screen->focus = PANE_COUNTERS;

    int spare = screen_share_rows(screen, pages, rows);
    for (enum pane p = 0; p < PANE_COUNT; p++) {
        if (screen->heights[p]) {
            screen_draw_pane(screen, p, &pages[p], y);
            y += screen->heights[p] + (spare-- > 0);
        }
        page_clear(&pages[p]);
    }
}

static void top_state_write_head(const struct top_state *state, struct page *page)
{
    const struct status_view *view = &state->view;
    const struct poll_result *latest = &state->latest;

    page_begin_line(page, latest->status && !state->silent_seconds ? LINE_HEADING : LINE_WARNING);
    if (state->silent_seconds) {
        page_add_cell(page, CELL_REST, "pmuctl top: the broker has not answered for %" PRIu64 " s",
                      state->silent_seconds);
    } else if (latest->status) {
        page_add_cell(page, CELL_REST, "pmuctl top: %zu granted, %zu queued%s%s", view->n_granted,
                      view->n_leases - view->n_granted,
                      *latest->machine ? "; simulated machine " : "", latest->machine);
    } else if (*latest->errmsg) {
        page_add_cell(page, CELL_REST, "pmuctl top: %s; waiting for it",
                      state->had_broker ? "the broker has gone" : "cannot reach the broker");
        page_begin_line(page, LINE_PLAIN);
        page_add_paragraph(page, LINE_PLAIN, 0, "%s", latest->errmsg);
    }
}

/* The size is read at each redraw, since it may also change while the process is stopped. */
static void screen_follow_size(void)
{
    struct winsize size;

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col &&
        is_term_resized(size.ws_row, size.ws_col)) {
        resize_term(size.ws_row, size.ws_col);
        clearok(curscr, TRUE);
    }
}

void screen_draw(struct screen *screen, const struct top_state *state)
{
    screen_follow_size();
    erase();

    struct page page = {.width = COLS};
    top_state_write_head(state, &page);
    page_draw(&page, 0);
    if (state->latest.status && LINES >= HEIGHT_FOR_LEGEND) {
        page_begin_line(&page, LINE_DETAIL);
        page_add_cell(
            &page, CELL_REST,
            "P pinned or held  f flexible  + oversubscribed  . idle  - headroom  x outside");
    }
    if (LINES > 3) {
        page_begin_line(&page, LINE_HEADING);
        page_add_cell(&page, CELL_REST,
                      "q quit  Tab next pane  Up Down PgUp PgDn Home End scroll  d details");
    }

    const int foot = LINES - (int)page.n_lines;
    page_draw(&page, foot);
    if (state->latest.status)
        screen_draw_panes(screen, &state->view, 1, foot - 1);
    refresh();
}

bool screen_read_keys(struct screen *screen)
{
    for (int key; (key = getch()) != ERR;) {
        long *first = &screen->first_lines[screen->focus];
        const long screenful = MAX(screen->heights[screen->focus] - 1, 1);

        if (key == 'q' || key == 'Q')
            return false;
        if (key == '\t')
            screen->focus = (screen->focus + 1) % PANE_COUNT;
        else if (key == KEY_DOWN || key == 'j')
            ++*first;
        else if (key == KEY_UP || key == 'k')
            --*first;
        else if (key == KEY_NPAGE || key == ' ')
            *first += screenful;
        else if (key == KEY_PPAGE)
            *first -= screenful;
        else if (key == KEY_HOME || key == 'g')
            *first = 0;
        else if (key == KEY_END || key == 'G')
            *first = INT_MAX;
        else if (key == 'd')
            screen->details = !screen->details;
        else if (key == KEY_CONTROL_L)
            clearok(curscr, TRUE);
    }
    return true;
}
