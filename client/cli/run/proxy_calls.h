/* SPDX-License-Identifier: MIT */
/* Answers read, ioctl, close, dup, fcntl and prctl for proxied events, as the kernel would for its
 * own. */
#pragma once

#include "client/cli/run/proxy.h"

long proxies_serve(struct proxies *proxies, const struct call *call);
