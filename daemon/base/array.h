/* SPDX-License-Identifier: MIT */
/*
 * This directory has containers, time units, error messages and the log, for every layer to use. It
 * knows nothing of leases. This header allocates and grows arrays on the heap.
 */
#pragma once

#include <stdbool.h>
#include <stdlib.h>

/* Allocates `n` zeroed items. The result is NULL only when out of memory, even if `n` is 0. */
#define ARRAY_NEW(array, n) ((array) = calloc((n) > 0 ? (n) : 1, sizeof(__typeof__(*(array)))))

/*
 * Makes room for item `n`. The capacity is not stored, so the array must always grow this way, one
 * item at a time. Yields false when out of memory, and leaves the array as it was.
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

/* Yields -1, 0 or 1, as a qsort() comparator must. */
#define ORDER_OF(a, b) (((a) > (b)) - ((a) < (b)))
