/* SPDX-License-Identifier: MIT */
/* The sentence that goes with a negative errno, written once where the cause is known. */
#pragma once

#include <errno.h>

#define PRINTF_LIKE(text, first) __attribute__((format(printf, text, first)))

struct errmsg {
    char text[1024];
};

void errmsg_write(struct errmsg *errmsg, const char *format, ...) PRINTF_LIKE(2, 3);
void errmsg_append(struct errmsg *errmsg, const char *format, ...) PRINTF_LIKE(2, 3);

/* Writes the sentence and yields `code`. A macro, so that the analyser sees the value. */
#define errmsg_set(errmsg, code, ...) (errmsg_write(errmsg, __VA_ARGS__), (code))

#define errmsg_no_memory(errmsg)                                                                   \
    errmsg_set(errmsg, -ENOMEM, "the broker is out of memory; try again")
