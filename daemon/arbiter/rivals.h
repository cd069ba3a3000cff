/* SPDX-License-Identifier: MIT */
/* Finds which of a plan's units compete, the share that each is due, and who switches them. */
#pragma once

#include <stddef.h>

struct plan;

/* Gives each unit its share and its rivals. `n_groups` is the number of flexible groups to plan. */
int plan_share(struct plan *plan, size_t n_groups);

/* Marks the demands that the kernel may rotate. The broker slices the other contended ones. */
void plan_find_rotation(struct plan *plan);
