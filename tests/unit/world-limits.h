/* SPDX-License-Identifier: MIT */
/* Users with limited rights and quotas. The checks use the world's records, not the broker's. */
#pragma once

#include "tests/unit/world.h"

void world_limit_user(struct user *user);

/* Whether a request for `target`, which may be NULL, needs a right that the client lacks. */
bool world_forbids(const struct world_client *client, const struct world_task *target);

/* Checks a grant or a refusal against the client's rights. */
void world_check_answer(struct world *world, const struct world_client *client);
void world_check_quotas(const struct world *world);
