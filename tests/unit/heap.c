/* SPDX-License-Identifier: MIT */
#include "tests/unit/heap.h"

#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/list.h"

enum {
    BUCKETS = 16381,
};

void *__real_malloc(size_t size);
void __real_free(void *block);

static _Thread_local struct {
    long blocks;
    unsigned spared;
    bool armed, lasting, has_failed;
    bool is_tracked;
} heap;

struct tracked_block {
    struct list link;
    struct tracked_block *next; /* in its bucket */
    void *block;
    unsigned generation;
};

static struct {
    struct list all;
    struct tracked_block *buckets[BUCKETS];
    unsigned generation;
} tracked;

static void tracked_add(void *block)
{
    if (!heap.is_tracked || !block)
        return;

    struct tracked_block **bucket = &tracked.buckets[(uintptr_t)block % BUCKETS];
    struct tracked_block *entry = __real_malloc(sizeof *entry);
    if (!entry)
        abort();
    *entry =
        (struct tracked_block){.next = *bucket, .block = block, .generation = tracked.generation};
    list_append(&tracked.all, &entry->link);
    *bucket = entry;
}

static void tracked_remove(uintptr_t address)
{
    struct tracked_block **at = &tracked.buckets[address % BUCKETS];

    if (!heap.is_tracked)
        return;
    while (*at && (uintptr_t)(*at)->block != address)
        at = &(*at)->next;

    struct tracked_block *entry = *at;
    if (!entry)
        return;
    *at = entry->next;
    list_remove(&entry->link);
    __real_free(entry);
}

void heap_track(void)
{
    list_init(&tracked.all);
    heap.is_tracked = true;
}

void heap_abandon(void)
{
    tracked.generation++;
}

size_t heap_sweep(void)
{
    size_t n = 0;

    list_each_safe(entry, &tracked.all, struct tracked_block, link) {
        n += entry->generation == tracked.generation;
        free(entry->block);
    }
    heap.is_tracked = false;
    return n;
}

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

/* Each name here is also in HEAP_CALLS, in tests.mk. `replaced` is the block that the call frees.
 */
#define WRAP(type, name, replaced, parameters, ...)                                                \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        const uintptr_t before = (uintptr_t)(replaced);                                            \
        type block = heap_refuses() ? NULL : __real_##name(__VA_ARGS__);                           \
                                                                                                   \
        heap.blocks += block && !before;                                                           \
        if (block)                                                                                 \
            tracked_remove(before);                                                                \
        tracked_add(block);                                                                        \
        return block;                                                                              \
    }

WRAP(void *, malloc, NULL, (size_t size), size)
WRAP(void *, calloc, NULL, (size_t n, size_t size), n, size)
WRAP(void *, realloc, old, (void *old, size_t size), old, size)
WRAP(void *, reallocarray, old, (void *old, size_t n, size_t size), old, n, size)
WRAP(char *, strdup, NULL, (const char *text), text)
WRAP(char *, strndup, NULL, (const char *text, size_t n), text, n)

void __wrap_free(void *block)
{
    heap.blocks -= block != NULL;
    tracked_remove((uintptr_t)block);
    __real_free(block);
}

static int heap_print(char **text, const char *format, va_list arguments)
{
    const int length = heap_refuses() ? -1 : vasprintf(text, format, arguments);

    heap.blocks += length >= 0;
    tracked_add(length >= 0 ? *text : NULL);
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
