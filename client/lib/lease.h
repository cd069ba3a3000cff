/* SPDX-License-Identifier: MIT */
/* Starting, stopping and freeing a lease. The public calls are declared in pmuclient.h. */
#pragma once

#include "client/lib/conn.h"

/* Unlinks the handle from its connection and frees it, without telling the broker. */
void lease_free(struct pmuc_lease *lease);
