/* SPDX-License-Identifier: MIT */
/* pmuctl's own messages, on stderr. A function that fails has already said why. */
#pragma once

/* Bad usage, a refusal or a failed broker; a command's own statuses stay distinct from it. */
enum {
    EXIT_ERROR = 125
};

/* Prints "pmuctl: " and the line, made safe for a terminal. */
__attribute__((format(printf, 1, 2))) void print_error(const char *format, ...);

/* The same, giving `result`. */
#define fail_with(result, ...) (print_error(__VA_ARGS__), (result))

/* Passes on a library call's result, printing its sentence if it failed. */
int print_if_failed(int result);
