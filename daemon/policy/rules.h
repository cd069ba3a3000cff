/* SPDX-License-Identifier: MIT */
/* Applies the configuration's rules to a client's identity. */
#pragma once

#include "daemon/policy/identity.h"
#include "daemon/policy/settings.h"

#define PARANOID_GROUP "pmu"

/*
 * At kernel.perf_event_paranoid 3 the admin has forbidden unprivileged counting. Only members of
 * PARANOID_GROUP then get the built-in rights.
 */
struct paranoid_group {
    bool is_required;
    bool exists;
    gid_t group;
};

/* Fills in an identity's rights and limits. */
void rules_assign(const struct settings *settings, const struct paranoid_group *paranoid_group,
                  size_t n_cpus, struct identity *identity);

bool rules_allow_reading(const struct settings *settings, const struct identity *identity,
                         const char *standing_name);
