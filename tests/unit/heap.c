/* SPDX-License-Identifier: MIT */
#include "tests/unit/heap.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

static _Thread_local struct {
    long blocks;
    unsigned spared;
    bool armed, lasting, has_failed;
} heap;

long heap_blocks(void)
{
    return heap.blocks;
}

void heap_fail_after(unsigned allocations, bool lasting)
{
    heap.spared = allocations;
    heap.lasting = lasting;
    heap.armed = true;
    heap.has_failed = false;
}

bool heap_stop_failing(void)
{
    const bool has_failed = heap.has_failed;

    heap.armed = heap.has_failed = false;
    return has_failed;
}

static bool heap_refuses(void)
{
    if (!heap.armed || (!heap.has_failed && heap.spared-- > 0))
        return false;
    heap.armed = heap.lasting;
    heap.has_failed = true;
    errno = ENOMEM;
    return true;
}

/* Each name here is also in HEAP_CALLS, in tests.mk. */
#define WRAP(type, name, is_new, parameters, ...)                                                  \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        type block = heap_refuses() ? NULL : __real_##name(__VA_ARGS__);                           \
                                                                                                   \
        heap.blocks += block && (is_new);                                                          \
        return block;                                                                              \
    }

WRAP(void *, malloc, true, (size_t size), size)
WRAP(void *, calloc, true, (size_t n, size_t size), n, size)
WRAP(void *, realloc, !old, (void *old, size_t size), old, size)
WRAP(void *, reallocarray, !old, (void *old, size_t n, size_t size), old, n, size)
WRAP(char *, strdup, true, (const char *text), text)
WRAP(char *, strndup, true, (const char *text, size_t n), text, n)

void __real_free(void *block);

void __wrap_free(void *block)
{
    heap.blocks -= block != NULL;
    __real_free(block);
}

static int heap_print(char **text, const char *format, va_list arguments)
{
    const int length = heap_refuses() ? -1 : vasprintf(text, format, arguments);

    heap.blocks += length >= 0;
    return length;
}

int __wrap_asprintf(char **text, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    const int length = heap_print(text, format, arguments);
    va_end(arguments);
    return length;
}

/* What _FORTIFY_SOURCE makes of asprintf. */
int __wrap___asprintf_chk(char **text, int flag, const char *format, ...)
{
    va_list arguments;

    (void)flag;
    va_start(arguments, format);
    const int length = heap_print(text, format, arguments);
    va_end(arguments);
    return length;
}
