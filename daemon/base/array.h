/* SPDX-License-Identifier: MIT */
/* Arrays on the heap. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>

/* Points `array` at `n` zeroed items; NULL only when out of memory, even if `n` is 0. */
#define ARRAY_NEW(array, n) ((array) = calloc((n) > 0 ? (n) : 1, sizeof(__typeof__(*(array)))))

/*
 * Makes room for item `n` of an array that has only ever been grown this way, one item at a time.
 * False when out of memory, with the array as it was.
 */
#define ARRAY_GROW(array, n)                                                                       \
    ({                                                                                             \
        __typeof__(array) grown = (array);                                                         \
        if (((n) & ((n)-1)) == 0)                                                                  \
            grown = reallocarray(array, (n) ? 2 * (size_t)(n) : 1, sizeof(__typeof__(*grown)));    \
        if (grown)                                                                                 \
            (array) = grown;                                                                       \
        grown != NULL;                                                                             \
    })

#define ORDER_OF(a, b) (((a) > (b)) - ((a) < (b)))
