/* SPDX-License-Identifier: MIT */
/* The per-thread message that pmuc_last_error() returns. */
#pragma once

enum {
    ERROR_MAX = 2048
};

__attribute__((format(printf, 1, 2))) void error_describe(const char *format, ...);

/* Sets the message and yields `result`. It is a macro so that static analysers see the value. */
#define error_set(result, ...) (error_describe(__VA_ARGS__), (result))

/* Sets the message "cannot ACTION: REASON" from errno, and returns -errno. */
int error_from_errno(const char *action);

#define error_null(what) error_set(-EINVAL, "%s must not be NULL", what)
