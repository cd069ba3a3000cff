/* SPDX-License-Identifier: MIT */
/* An exec drops a non-root process's capabilities, unless they are in its ambient set. */
#pragma once

#include <stdbool.h>

/* Puts the calling thread's permitted capabilities in its ambient set, or empties that set. */
int capabilities_pass_on(bool on);
