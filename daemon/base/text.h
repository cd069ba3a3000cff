/* SPDX-License-Identifier: MIT */
/* String helpers. */
#pragma once

#include <ctype.h>
#include <string.h>

/* Cuts the spaces off both ends of `text` in place, and returns its new start. */
static inline char *text_trim(char *text)
{
    for (size_t n = strlen(text); n > 0 && text[n - 1] == ' '; n--)
        text[n - 1] = '\0';
    return text + strspn(text, " ");
}

/* Returns the rest of `text` if it starts with `prefix`, and otherwise NULL. */
static inline char *text_after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? (char *)text + strlen(prefix) : NULL;
}

static inline char *text_lower(char *text)
{
    for (char *at = text; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return text;
}

static inline const char *or_empty(const char *text)
{
    return text ? text : "";
}
