/* SPDX-License-Identifier: MIT */
#include "daemon/base/log.h"

#include <poll.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum {
    BURST = 100,
    LINES_PER_SECOND = 10,
    TEXT_MAX = 1000, /* an escaped line must fit PIPE_BUF, so that its write is atomic */
};

struct rate_limit {
    time_t refilled;
    long spent;
    unsigned long dropped;
};

static enum log_level log_level = LOG_LEVEL_ERROR;
static struct rate_limit limits[LOG_LEVEL_INFO + 1];

void log_set_level(enum log_level level)
{
    log_level = level;
}

static bool rate_limit_take(struct rate_limit *limit)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    limit->spent -= (now.tv_sec - limit->refilled) * LINES_PER_SECOND;
    limit->refilled = now.tv_sec;
    if (limit->spent < 0)
        limit->spent = 0;
    if (limit->spent >= BURST)
        return false;
    limit->spent++;
    return true;
}

/* The line is dropped if stderr is full, since a stalled reader must not block the broker. */
static bool log_write(const char *text)
{
    char line[4 * TEXT_MAX + 32];
    size_t used = (size_t)sprintf(line, "pmubrokerd: ");
    struct pollfd out = {.fd = STDERR_FILENO, .events = POLLOUT};

    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c < ' ' || *c > '~' || *c == '\\')
            used += (size_t)sprintf(line + used, "\\x%02x", *c);
        else
            line[used++] = (char)*c;
    }
    line[used++] = '\n';
    return poll(&out, 1, 0) == 1 && write(STDERR_FILENO, line, used) > 0;
}

void log_line(enum log_level level, const char *format, ...)
{
    struct rate_limit *limit = &limits[level];
    char text[TEXT_MAX];
    va_list args;

    if (level > log_level)
        return;
    if (!rate_limit_take(limit)) {
        limit->dropped++;
        return;
    }
    if (limit->dropped) {
        snprintf(text, sizeof text, "%lu lines were dropped from this log", limit->dropped);
        if (log_write(text))
            limit->dropped = 0;
    }
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (!log_write(text))
        limit->dropped++;
}
