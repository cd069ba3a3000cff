/* SPDX-License-Identifier: MIT */
/*
 * Arranges the CPU-wide flexible groups of each CPU class, so that the kernel can rotate them.
 *
 * The kernel keeps one list of flexible groups for the CPU and one for the running task. It
 * schedules the CPU's list first, until a group does not fit, and gives the task's list what is
 * left. Each list rotates by itself. A task therefore keeps counters of its own if the CPU's list
 * never takes more than a bound. There are two ways to keep that bound:
 *
 * - The CPU's packs are padded until no two fit together. The kernel then rotates both lists.
 * - The broker slices the CPU's groups within the bound. The kernel rotates only the task's list.
 *
 * Counters come whole, so either way can give a lease less than its share. If neither is fair
 * enough, the broker slices both lists together.
 */
#pragma once

struct plan;

/*
 * Call this once the units have their shares. It decides which CPU-wide demands rotate, and packs
 * their groups. Returns 1 if it has bounded some list, so that the tasks' shares are out of date.
 * Otherwise returns 0 or -ENOMEM.
 */
int plan_arrange_cpu_lists(struct plan *plan);
