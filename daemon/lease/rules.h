/* SPDX-License-Identifier: MIT */
/* From who a client is to what it may do. */
#pragma once

#include "daemon/lease/client.h"
#include "daemon/lease/settings.h"

#define GATE_GROUP "pmu"

/* Where an admin has forbidden unprivileged counting, installing the broker must not allow it. */
struct gate {
    bool is_closed;
    bool has_group;
    gid_t group;
};

/* Fills in an identity's rights and limits. */
void rules_assign(const struct settings *settings, const struct gate *gate, size_t n_cpus,
                  struct identity *identity);

bool rules_allow_reading(const struct settings *settings, const struct identity *identity,
                         const char *standing_name);

/* Both accept NULL. */
struct membership *membership_take(struct membership *membership);
void membership_release(struct membership *membership);
