/* SPDX-License-Identifier: MIT */
/* The event lists that perf stat chooses by itself. Each function appends to `*events`. */
#pragma once

#include <stdbool.h>

/* With `is_this_machine`, the set includes what perf adds for this machine's core PMU. */
void event_sets_add_default(char **events, bool counts_cpus, bool is_this_machine);

bool event_sets_have_core_types(void);

/* `detail` is how often -d was given. */
void event_sets_add_detailed(char **events, unsigned detail);

/* The events of -T, which exist only with Intel's TSX. */
bool event_sets_have_transaction(void);
void event_sets_add_transaction(char **events);
