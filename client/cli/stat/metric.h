/* SPDX-License-Identifier: MIT */
/* The figure that perf stat derives beside a count, such as instructions per cycle. */
#pragma once

#include "pmuclient.h"

struct metric {
    double value;
    const char *unit; /* "" if the row has no metric */
    int decimals;     /* as many as perf prints, except in JSON */
};

/* `rows` includes `row`, and was counted over `elapsed_ns`. Only exact and scaled rows are used. */
struct metric metric_derive(const struct pmuc_count *row, const struct pmuc_count *rows,
                            size_t n_rows, uint64_t elapsed_ns);
