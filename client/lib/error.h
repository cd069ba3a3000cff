/* SPDX-License-Identifier: MIT */
/* The sentence behind pmuc_last_error(). */
#pragma once

enum {
    ERROR_MAX = 2048
};

/* Sets this thread's sentence. */
__attribute__((format(printf, 1, 2))) void error_describe(const char *format, ...);

/* The same, giving `result`, a negative errno. A macro, so that analysers see the value. */
#define error_set(result, ...) (error_describe(__VA_ARGS__), (result))

/* For a failed system call: sets "cannot ACTION: REASON", and returns -errno. */
int error_from_errno(const char *action);

/* For a NULL that is not allowed: gives -EINVAL. */
#define error_null(what) error_set(-EINVAL, "%s must not be NULL", what)
