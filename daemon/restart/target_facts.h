/* SPDX-License-Identifier: MIT */
/*
 * The facts of the Linux backend's targets. A tracker, each of its families and each of its tasks
 * have records of their own, so that a fork costs one small record.
 */
#pragma once

#include "daemon/restart/recovery.h"

void linux_target_facts(struct facts *facts, struct target **target, bool is_followed);

/* Saves a record of the kind SAVED_TRACKER, SAVED_FAMILY or SAVED_TASK. */
void tracker_record_save(struct facts *facts, struct saved *saved);

/* Loads the tasks of the families that have been loaded. */
void tracked_tasks_load(struct facts *facts);
