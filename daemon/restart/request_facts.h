/* SPDX-License-Identifier: MIT */
/* The facts of who asked for a lease, and for what. */
#pragma once

#include "daemon/events/event_list.h"
#include "daemon/policy/identity.h"
#include "daemon/restart/facts.h"
#include "pmuclient.h"

void identity_facts(struct facts *facts, struct identity *identity);
void request_facts(struct facts *facts, struct pmuc_request *request);

/* Events are saved as they were resolved, since their names may mean something else by now. */
void event_list_facts(struct facts *facts, struct event_list *list, const struct catalog *catalog);
