/* SPDX-License-Identifier: MIT */
/* A standing lease's rows, as series. */
#pragma once

#include "client/cli/export/exposition.h"
#include "pmuclient.h"

void rows_expose(const struct pmuc_snapshot *rows, const char *lease,
                 struct exposition *exposition);
