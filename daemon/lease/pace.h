/* SPDX-License-Identifier: MIT */
/* How long a pool's slices are: as short as the budget of CPU time allows. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct pool;

/* Times are nanoseconds. */
struct pace {
    /* From the plan. */
    size_t n_stakes; /* that take turns */
    bool switches;   /* false if the kernel rotates them all, and a slice's end is only a read */
    bool tasks_only;
    double budget; /* CPU time for each unit of time, if no other pool is sliced */
    double shortest;
    uint64_t newest; /* when the youngest of the stakes was opened */

    double cost; /* of a slice's end, on average, less that of the dear stakes */
    double debt; /* CPU time spent beyond the budget */
    uint64_t paid_at;
    unsigned charges;  /* that `cost` rests on, up to a few */
    bool gave_up;      /* on slicing faster than the kernel rotates */
    double cheap_part; /* of the budget: what the dear stakes leave */
    double slice;      /* before jitter */
    uint64_t random;
};

/* Takes in a new plan. */
void pace_survey(struct pool *pool);

/* Marks the bids that are to stay as they are in the next slice. */
void pace_freeze(struct pool *pool, uint64_t now);

/* A slice's end took this much CPU time and wall time; each stake's `spent` is its part. */
void pace_charge(struct pool *pool, uint64_t cpu_time, uint64_t wall_time, uint64_t now);

/* Chooses between the kernel's rotation and ours. True if that calls for a new plan. */
bool pace_reconsider(struct pool *pool);

/* When a slice that starts now should end; NEVER if nothing takes turns. */
uint64_t pace_next_end(struct pool *pool, uint64_t now);

uint64_t pace_nominal_slice(const struct pace *pace);
