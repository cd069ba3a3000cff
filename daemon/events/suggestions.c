/* SPDX-License-Identifier: MIT */
#include "daemon/events/suggestions.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

/* perf, PAPI and libpfm4 differ in case and separators, so neither counts as a mistake. */
static int fold(char c)
{
    return c == '_' || c == '.' || c == ':' ? '-' : tolower((unsigned char)c);
}

/*
 * This is the Levenshtein distance, except that swapping two neighbours is one edit. It gives up
 * once the distance must be over `most`, because a server's tables have thousands of long names.
 */
static size_t edit_distance(const char *a, size_t n_a, const char *b, size_t n_b, size_t most)
{
    size_t rows[3][SUGGESTION_LENGTH + 1] = {0};

    for (; n_a > 0 && n_b > 0 && fold(*a) == fold(*b); n_a--, n_b--) {
        a++;
        b++;
    }
    for (size_t j = 0; j <= n_b; j++)
        rows[0][j] = j;
    for (size_t i = 1; i <= n_a; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i + 2) % 3];
        const size_t *two_above = rows[(i + 1) % 3];
        size_t least = i;

        row[0] = i;
        for (size_t j = 1; j <= n_b; j++) {
            const size_t replaced = above[j - 1] + (fold(a[i - 1]) != fold(b[j - 1]));

            row[j] = MIN(replaced, MIN(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                row[j] = MIN(row[j], two_above[j - 2] + 1);
            least = MIN(least, row[j]);
        }
        if (least > most)
            return least;
    }
    return rows[n_a % 3][n_b];
}

void suggestions_offer(struct suggestions *suggestions, const char *name)
{
    const size_t n_typed = strlen(suggestions->typed);
    const size_t n_name = strlen(name);
    const size_t near = MIN(1 + n_typed / 5, 5);
    size_t distance = SUGGESTION_LENGTH;

    if (n_typed > SUGGESTION_LENGTH || n_name > SUGGESTION_LENGTH)
        return;
    if (n_name <= n_typed + near && n_typed <= n_name + near)
        distance = edit_distance(suggestions->typed, n_typed, name, n_name, near);
    if (distance > near) {
        /* A name that merely contains the typed text ranks after every near miss. */
        if (n_typed < 4 || !strcasestr(name, suggestions->typed))
            return;
        distance = near + 1;
    }
    if (suggestions->n_names == 0 || distance < suggestions->distance) {
        suggestions->n_names = 0;
        suggestions->distance = distance;
    }
    if (distance > suggestions->distance || suggestions->n_names == SUGGESTIONS_MAX)
        return;
    for (size_t i = 0; i < suggestions->n_names; i++)
        if (strcasecmp(suggestions->names[i], name) == 0)
            return;
    memcpy(suggestions->names[suggestions->n_names++], name, n_name + 1);
}

bool suggestions_append(const struct suggestions *suggestions, struct errmsg *errmsg)
{
    for (size_t i = 0; i < suggestions->n_names; i++) {
        const bool last = i + 1 == suggestions->n_names;
        const char *separator = last ? " or " : ", ";

        errmsg_append(errmsg, "%s'%s'%s", i ? separator : "; did you mean ", suggestions->names[i],
                      last ? "?" : "");
    }
    return suggestions->n_names > 0;
}
