/* SPDX-License-Identifier: MIT */
/* Structs cross the library's ABI with their size, since either side may be the newer one. */
#pragma once

#include <stddef.h>
#include <string.h>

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
