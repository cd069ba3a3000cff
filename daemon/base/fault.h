/* SPDX-License-Identifier: MIT */
/* The sentence that goes with a negative errno, written once where the cause is known. */
#pragma once

#include <errno.h>

#define PRINTF_LIKE(text, first) __attribute__((format(printf, text, first)))

struct fault {
    char text[1024];
};

void fault_write(struct fault *fault, const char *format, ...) PRINTF_LIKE(2, 3);
void fault_append(struct fault *fault, const char *format, ...) PRINTF_LIKE(2, 3);

/* Writes the sentence and yields `code`. A macro, so that the analyser sees the value. */
#define fault_set(fault, code, ...) (fault_write(fault, __VA_ARGS__), (code))

#define fault_no_memory(fault) fault_set(fault, -ENOMEM, "the broker is out of memory; try again")
