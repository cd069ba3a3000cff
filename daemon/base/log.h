/* SPDX-License-Identifier: MIT */
/* The daemon logs lines to stderr. Clients can neither forge lines nor flood the log. */
#pragma once

#include "daemon/base/errmsg.h"

enum log_level {
    LOG_LEVEL_ERROR,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_INFO,
};

/* Lines less severe than `level` are dropped. The initial level is LOG_LEVEL_ERROR. */
void log_set_level(enum log_level level);

/* Escapes all but printable ASCII. Each level has a rate limit, and reports how much it drops. */
void log_line(enum log_level level, const char *format, ...) PRINTF_LIKE(2, 3);

#define log_error(...) log_line(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_line(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_line(LOG_LEVEL_INFO, __VA_ARGS__)
