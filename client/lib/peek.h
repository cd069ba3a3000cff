/* SPDX-License-Identifier: MIT */
/* A lease's shared page. */
#pragma once

#include "client/lib/conn.h"

/* Gives the broker a page to fill, and maps it. */
int lease_map_page(struct pmuc_lease *lease);
void lease_unmap_page(struct pmuc_lease *lease);
