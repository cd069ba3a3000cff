/* SPDX-License-Identifier: MIT */
/* Drops root, and every capability that the broker does not need. */
#pragma once

#include "daemon/base/errmsg.h"
#include "daemon/policy/settings.h"

#define DEFAULT_USER "pmubroker"

/*
 * If the broker is root, becomes the configured user and gives that user `directory` (or NULL).
 * Keeps only the capabilities that this kernel and these settings require. Capabilities belong to
 * a thread, so this must run before a second thread starts.
 */
int privilege_drop(const struct settings *settings, const char *directory, struct errmsg *errmsg);
