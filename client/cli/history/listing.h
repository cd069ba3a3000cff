/* SPDX-License-Identifier: MIT */
/* Prints the history in order of time, for people or as JSON. */
#pragma once

#include "pmuclient.h"

void listing_print(const struct pmuc_snapshot *history);
void listing_print_json(const struct pmuc_snapshot *history);
