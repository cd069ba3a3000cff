/* SPDX-License-Identifier: MIT */
/* The descriptors that a process has inherited. Those that no restored object claims are closed. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A zeroed struct is empty. */
struct descriptors {
    bool *is_unclaimed; /* by number */
    size_t n;
};

/* Adds every descriptor that this process has open, apart from the three standard ones. */
int descriptors_add_open(struct descriptors *descriptors);
int descriptors_add(struct descriptors *descriptors, int fd);
void descriptors_clear(struct descriptors *descriptors);

static inline bool descriptors_has(const struct descriptors *descriptors, int fd)
{
    return fd >= 0 && (size_t)fd < descriptors->n && descriptors->is_unclaimed[fd];
}

/* Returns false if the descriptor was not inherited, or has been claimed already. */
static inline bool descriptors_claim(struct descriptors *descriptors, int fd)
{
    const bool has = descriptors_has(descriptors, fd);

    if (has)
        descriptors->is_unclaimed[fd] = false;
    return has;
}

/*
 * Closes the unclaimed perf events, whose counters must be free at once. Returns the number of the
 * other unclaimed descriptors, which may close slowly, and lists them in `*rest` for the caller.
 */
size_t descriptors_close_events(struct descriptors *descriptors, int **rest);
