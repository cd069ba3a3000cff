/* SPDX-License-Identifier: MIT */
/* Allocation that exits when memory runs out. The broker takes back an exiting process's leases. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* Grows `array`, which has `count` items, by one item with the given value. */
#define ARRAY_APPEND(array, count, ...)                                                            \
    ((array) = exit_if_null(reallocarray(array, (count) + 1, sizeof(__typeof__(*(array))))),       \
     (array)[count] = (__VA_ARGS__), (count)++)

__attribute__((returns_nonnull)) void *exit_if_null(void *memory);

/* The caller frees the result, or passes it to a function NAME_owned(), which takes it over. */
__attribute__((format(printf, 1, 2))) char *xasprintf(const char *format, ...);

/* Appends an item to a comma-separated list on the heap. `*list` may be NULL. */
#define comma_append(list, ...) comma_append_owned(list, xasprintf(__VA_ARGS__))
void comma_append_owned(char **list, char *item);

/* A stream of open_memstream(3). The struct must not move while `file` is open. */
struct memstream {
    FILE *file;
    char *text;
    size_t size;
};

void memstream_open(struct memstream *stream);

/* Returns the text, which the caller frees. */
char *memstream_close(struct memstream *stream);
