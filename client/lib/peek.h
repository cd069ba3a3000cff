/* SPDX-License-Identifier: MIT */
/* The page that a lease shares with the broker, which pmuc_peek() reads. See proto/page.h. */
#pragma once

#include "client/lib/conn.h"

/* Creates the page, maps it for reading and passes it to the broker. */
int lease_map_page(struct pmuc_lease *lease);
void lease_unmap_page(struct pmuc_lease *lease);
