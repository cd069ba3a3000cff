/* SPDX-License-Identifier: MIT */
/*
 * Decides when the kernel is to rotate the core PMUs' groups every millisecond. Short turns make
 * estimates much better, but cost each CPU that rotates 1,000 interrupts a second.
 */
#pragma once

#include "daemon/broker/state.h"

/* A CPU-wide lease of this age has been rotated so often that faster rotation gains it little. */
#define MONITOR_IS_LONG_LIVED_AFTER (10 * SECOND)

/* Shortens the rotation interval if some lease gains from that, and otherwise puts it back. */
void broker_adjust_rotation(struct broker *broker);
