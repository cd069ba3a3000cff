/* SPDX-License-Identifier: MIT */
/* Giving up everything that the broker does not need. */
#pragma once

#include "daemon/base/errmsg.h"
#include "daemon/lease/settings.h"

#define DEFAULT_USER "pmubroker"

/*
 * Becomes the configured user if it is root, and keeps only the capabilities that this kernel and
 * these settings call for. Must come before any second thread. `directory`, unless it is NULL, is
 * given to that user.
 */
int privilege_drop(const struct settings *settings, const char *directory, struct errmsg *errmsg);
