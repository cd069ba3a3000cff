/* SPDX-License-Identifier: MIT */
/* Structs cross the library's boundary with their size, since either side may be the newer. */
#pragma once

#include <stddef.h>
#include <string.h>

/* Copies what both sides know, and zeroes what only the destination does. */
static inline void sized_copy(void *to, size_t to_size, const void *from, size_t from_size)
{
    size_t common = to_size < from_size ? to_size : from_size;

    /* The usual case, in which the compiler knows the size. */
    if (to_size == from_size) {
        memcpy(to, from, from_size);
        return;
    }

    memcpy(to, from, common);
    memset((char *)to + common, 0, to_size - common);
}
