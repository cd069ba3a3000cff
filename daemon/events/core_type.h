/* SPDX-License-Identifier: MIT */
/* Directs a generic or raw event to one core type of a hybrid machine. */
#pragma once

#include "daemon/events/catalog.h"

/* Returns the encoding that counts only on `core`. Only a hybrid machine needs a changed one. */
struct encoding core_type_bind(const struct catalog *catalog, const struct source *core,
                               struct encoding encoding);
