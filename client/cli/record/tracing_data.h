/* SPDX-License-Identifier: MIT */
/* The formats of the recorded tracepoints, in the layout of trace-cmd that perf.data embeds. */
#pragma once

#include "client/cli/record/blob.h"
#include "pmuclient.h"

/* Appends nothing unless some event has a format. */
void tracing_data_add(struct blob *out, const struct pmuc_encoding *events, size_t n_events);
