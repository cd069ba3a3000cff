/* SPDX-License-Identifier: MIT */
/* Answers perf_event_open: checks it as the kernel would, and has it served by proxy or natively.
 */
#pragma once

#include "client/cli/run/native.h"
#include "client/cli/run/proxy.h"

int open_serve(struct proxies *proxies, struct natives *natives, const struct call *call);
