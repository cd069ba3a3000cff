/* SPDX-License-Identifier: MIT */
/*
 * The message for the user that goes with a negative errno. The code that knows the cause of the
 * error writes it.
 */
#pragma once

#include <errno.h>

#define PRINTF_LIKE(text, first) __attribute__((format(printf, text, first)))

struct errmsg {
    char text[1024];
};

/* The old text may be an argument, so that a caller can add context to a cause. */
void errmsg_write(struct errmsg *errmsg, const char *format, ...) PRINTF_LIKE(2, 3);
void errmsg_append(struct errmsg *errmsg, const char *format, ...) PRINTF_LIKE(2, 3);

/* Writes the message and yields `code`. It is a macro so that clang's analyzer sees the value. */
#define errmsg_set(errmsg, code, ...) (errmsg_write(errmsg, __VA_ARGS__), (code))

#define errmsg_no_memory(errmsg)                                                                   \
    errmsg_set(errmsg, -ENOMEM, "the broker is out of memory; try again")
