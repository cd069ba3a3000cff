/* SPDX-License-Identifier: MIT */
/* Structs cross the library's ABI with their size, since either side may be the newer one. */
#pragma once

#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "client/lib/error.h"

/* Copies the fields that both structs have, and zeroes those that only the destination has. */
static inline void sized_copy(void *to, size_t to_size, const void *from, size_t from_size)
{
    /* In the usual case the size is a constant, so the compiler can inline the copy. */
    if (to_size == from_size) {
        memcpy(to, from, from_size);
        return;
    }
    memset(to, 0, to_size);
    memcpy(to, from, to_size < from_size ? to_size : from_size);
}

/* Copies a caller's struct, unless it sets a field past ours. The message calls it `noun`. */
static inline int sized_import(void *ours, size_t our_size, const void *theirs, size_t their_size,
                               const char *noun)
{
    for (size_t i = our_size; i < their_size; i++)
        if (((const uint8_t *)theirs)[i] != 0)
            return error_set(-E2BIG,
                             "the %s sets a field that this library does not know; "
                             "upgrade libpmuclient",
                             noun);
    sized_copy(ours, our_size, theirs, their_size);
    return 0;
}
