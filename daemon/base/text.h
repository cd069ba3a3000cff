/* SPDX-License-Identifier: MIT */
/* String helpers that the parsers share. */
#pragma once

#include <string.h>

/* Cuts the spaces off both ends of `text` in place, and returns its new start. */
static inline char *text_trim(char *text)
{
    for (size_t n = strlen(text); n > 0 && text[n - 1] == ' '; n--)
        text[n - 1] = '\0';
    return text + strspn(text, " ");
}
