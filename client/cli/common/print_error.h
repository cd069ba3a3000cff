/* SPDX-License-Identifier: MIT */
/* pmuctl's own messages, on stderr. */
#pragma once

/* The exit status for bad usage, a refusal or a failed broker. Child commands rarely use 125. */
enum {
    EXIT_ERROR = 125
};

/* Prints "pmuctl: " and the line, made safe for a terminal. */
__attribute__((format(printf, 1, 2))) void print_error(const char *format, ...);

/* Prints the message and yields `result`. */
#define fail_with(result, ...) (print_error(__VA_ARGS__), (result))

/* Returns a library call's `result`, after printing pmuc_last_error() if it is negative. */
int print_if_failed(int result);
