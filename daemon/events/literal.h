/* SPDX-License-Identifier: MIT */
/* The facts about the machine that a metric's expression can name, such as #num_cpus. */
#pragma once

#include "daemon/events/catalog.h"

/*
 * `n_cpus` is the number of online CPUs, for a simulated machine. -ENOENT: there is no such
 * literal. The value is NaN if this machine does not tell it.
 */
int literal_find(const char *name, const struct catalog *catalog, unsigned n_cpus, double *value,
                 struct errmsg *errmsg);
