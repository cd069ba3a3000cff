/* SPDX-License-Identifier: MIT */
/* Resolves the events that sysfs defines: PMU/TERMS/, or a PMU's event by its name alone. */
#pragma once

#include "daemon/events/event.h"
#include "daemon/events/term_list.h"

/* Adds a part for each PMU that `pmu` matches. If none does, returns -ENOENT with no message. */
int pmu_event_resolve(struct event *event, const char *pmu, const struct term_list *terms,
                      const struct catalog *catalog, struct errmsg *errmsg);

/* Adds a part for each PMU with an event `name`. If none has, returns -ENOENT with no message. */
int pmu_event_resolve_alias(struct event *event, const char *name, const struct term_list *terms,
                            const struct catalog *catalog, struct errmsg *errmsg);

/* Adds a part for `alias` as changed by `terms`, with the fields of `format`. `source` may be NULL.
 */
int pmu_event_add_alias(struct event *event, const struct source *source,
                        const struct source *format, const struct alias *alias,
                        const struct term_list *terms, struct errmsg *errmsg);
