/* SPDX-License-Identifier: MIT */
/* Printing text that someone else chose, such as another user's label or command name. */
#pragma once

#include <stdio.h>

/* Shows control characters and invalid UTF-8 as \xNN, and pads with spaces to `width`. */
void text_print(FILE *out, const char *text, size_t width);

/* Returns how many characters text_print() prints before padding. */
size_t text_width(const char *text);

/* Prints a JSON string with its quotes. A byte that is not valid UTF-8 becomes U+FFFD. */
void text_print_json(FILE *out, const char *text);

/* Prints control characters as \uNNNN, and a backslash before each character of `quoted`. */
void text_print_json_escaped(FILE *out, const char *text, const char *quoted);

/* Like text_print(), but quotes the text as in RFC 4180 if it holds `separator` or a quote. */
void text_print_csv(FILE *out, const char *text, const char *separator);
