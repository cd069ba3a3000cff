/* SPDX-License-Identifier: MIT */
/* The debug registers' bed: the signal is one of the first slots. */
#pragma once

enum {
    WATCHED_SLOTS = 8,
};
