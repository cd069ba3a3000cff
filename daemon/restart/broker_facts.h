/* SPDX-License-Identifier: MIT */
/* The facts that belong to no one lease: the totals, the last id, the machine, cgroups' labels. */
#pragma once

#include "daemon/broker/labels.h"
#include "daemon/restart/recovery.h"

void broker_facts(struct facts *facts);

void labels_save(struct facts *facts, const struct labelled_cgroup *labelled);
void labels_load(struct facts *facts);
