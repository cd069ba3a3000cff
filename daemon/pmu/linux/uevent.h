/* SPDX-License-Identifier: MIT */
/* The kernel's word that a CPU has gone offline or come online. */
#pragma once

#include <stdbool.h>

/* A socket that becomes readable for those two events alone, or a negative errno. */
int uevent_open(void);

/* True if there was anything to read. */
bool uevent_drain(int fd);
