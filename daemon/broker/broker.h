/* SPDX-License-Identifier: MIT */
/*
 * The broker layer owns all leases, the queue, the timers and the totals. It makes every decision
 * that involves two leases, and is the only layer that answers or notifies a client. It has no
 * socket and no event loop. Its caller brackets each piece of work:
 *
 *     broker_collect()   ends the leases whose targets have gone, so that they refuse nobody
 *     ...                requests: see reserve.h, replace.h, read.h, end.h, status.h and reload.h
 *     broker_settle()    serves the queue and carries out the new plans
 *
 * The caller also calls broker_advance() at broker_deadline(), and when a descriptor of the backend
 * is readable.
 */
#pragma once

#include "daemon/broker/state.h"

/* Borrows its arguments. The backend needs only `pmu` now, and the rest by the first request. */
int broker_new(struct broker **broker, struct backend *backend, struct catalog *catalog,
               const struct settings *settings);

/* Ends every lease. Accepts NULL. */
void broker_free(struct broker *broker);
void broker_collect(struct broker *broker);
void broker_settle(struct broker *broker);

/* Does whatever is due. `poll_backend` says that a descriptor of the backend may be readable.
 * Returns true if the end of a slice was the only work. */
bool broker_advance(struct broker *broker, bool poll_backend);

/* Returns whether only the ends of time slices are due. Those grant nothing, so the caller then
 * need not look for owners that have exited. */
bool broker_has_only_slices_due(const struct broker *broker);

/* Returns NEVER if nothing is due. */
uint64_t broker_deadline(const struct broker *broker);
