/* SPDX-License-Identifier: MIT */
/* Which of stat's flags go with --detach, and which with --collect. */
#pragma once

#include "client/cli/measure/target_options.h"

/* Says why and returns -EINVAL if a flag, or the command in `words`, cannot take effect. */
int detach_flags_check(const struct flags_given *given, const struct target_options *target,
                       char *const *words);
