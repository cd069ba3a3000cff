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
    TEXT_MAX = 1000, /* escaped, a line still goes into a pipe in one write */
};

struct budget {
    time_t refilled;
    long spent;
    unsigned long dropped;
};

static enum log_level log_level = LOG_LEVEL_ERROR;
static struct budget budgets[LOG_LEVEL_INFO + 1];

void log_set_level(enum log_level level)
{
    log_level = level;
}

static bool budget_spend(struct budget *budget)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    budget->spent -= (now.tv_sec - budget->refilled) * LINES_PER_SECOND;
    budget->refilled = now.tv_sec;
    if (budget->spent < 0)
        budget->spent = 0;
    if (budget->spent >= BURST)
        return false;
    budget->spent++;
    return true;
}

/* A stalled reader of the log must not stall the broker. */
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
    struct budget *budget = &budgets[level];
    char text[TEXT_MAX];
    va_list args;

    if (level > log_level)
        return;
    if (!budget_spend(budget)) {
        budget->dropped++;
        return;
    }
    if (budget->dropped) {
        snprintf(text, sizeof text, "%lu lines were dropped from this log", budget->dropped);
        if (log_write(text))
            budget->dropped = 0;
    }
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (!log_write(text))
        budget->dropped++;
}
