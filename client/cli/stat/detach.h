/* SPDX-License-Identifier: MIT */
/* `stat --detach` and `stat --collect`. Each returns the exit status. */
#pragma once

#include "client/cli/stat/options.h"

int stat_detach(struct stat_options *options);
int stat_collect(struct stat_options *options);
