/* SPDX-License-Identifier: MIT */
/*
 * The soak's clients whose results are known: one for each feature that the random clients do not
 * use. A visit lasts for some rounds of the soak, so restarts and crashes fall inside it.
 */
#ifndef TESTS_SOAK_VISITORS_H
#define TESTS_SOAK_VISITORS_H

#include "pmuclient.h"

/* The broker's configuration must have this. */
#define VISITORS_CONFIG "[metrics]\nsoak_faults = 2 * minor\\-faults + major\\-faults\n"

/* Call it after churn_start(). */
void visitors_start(struct pmuc_conn *conn);

/* Begins a visit of a random kind, or ends and checks the one that is under way. */
void visitors_step(void);
void visitors_end_all(void);

/* Asserts that each kind that the machine can have was served, and prints how often. */
void visitors_report(void);

#endif
