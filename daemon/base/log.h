/* SPDX-License-Identifier: MIT */
/* The daemon's log: lines on stderr, safe against client text and against floods. */
#pragma once

#include "daemon/base/errmsg.h"

enum log_level {
    LOG_LEVEL_ERROR,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_INFO,
};

/* Lines above `level` are dropped. Until this is called, all but errors are. */
void log_set_level(enum log_level level);

/* Escapes all but printable ASCII. Each level has its own rate limit, and says what it dropped. */
void log_line(enum log_level level, const char *format, ...) PRINTF_LIKE(2, 3);

#define log_error(...) log_line(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_line(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_line(LOG_LEVEL_INFO, __VA_ARGS__)
