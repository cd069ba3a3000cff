/* SPDX-License-Identifier: MIT */
/* The sentence that tells a job's user why the plug-in could not do what they asked. */
#pragma once

struct reason {
    char text[1024];
};

/* Returns `error`. The text is cut to fit, and its control characters become spaces. */
int reason_set(struct reason *reason, int error, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
