/* SPDX-License-Identifier: MIT */
/* Which of stat's flags go with --detach, and which with --collect. */
#pragma once

#include "client/cli/stat/options.h"

/* Says why and returns -EINVAL if a flag, or the command in `words`, cannot take effect. */
int detach_flags_check(const struct stat_options *options, const struct flags_given *given,
                       char *const *words);
