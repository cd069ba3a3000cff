/* SPDX-License-Identifier: MIT */
#pragma once

#include "pmuclient.h"

/* What a read has added up for one row. */
struct row_sum {
    struct pmuc_count count;
    uint64_t unseen; /* the time on CPUs where the counter never ran */
};
