/* SPDX-License-Identifier: MIT */
/* The facts that a lease keeps after it has ended: its rows, its cgroups' rows and its records. */
#pragma once

#include "daemon/restart/recovery.h"

void lease_results_facts(struct facts *facts, struct lease *lease);

/* These serve a MARK_FINAL_ROWS. The leases must have been loaded. */
void final_rows_save(struct facts *facts, struct saved_rows *rows);
void final_rows_load(struct facts *facts);

/* Serves a MARK_LAST_ROWS. */
void last_rows_facts(struct facts *facts, struct lease *lease);
