/* SPDX-License-Identifier: MIT */
/* Directs a generic or raw event to one core type of a hybrid machine. */
#pragma once

#include "daemon/events/catalog.h"

/* Returns the encoding that counts only on `core`. It differs only on a hybrid machine. */
struct encoding core_type_bind(const struct catalog *catalog, const struct source *core,
                               struct encoding encoding);
