/* SPDX-License-Identifier: MIT */
/* Giving a generic or raw event to one of a machine's core types. */
#pragma once

#include "daemon/events/catalog.h"

/* The encoding that counts on `core` alone. With one core type, that is `encoding` itself. */
struct encoding core_type_bind(const struct catalog *catalog, const struct source *core,
                               struct encoding encoding);
