/* SPDX-License-Identifier: MIT */
#include "client/lib/direct_plan.h"

#include <string.h>

#include "client/lib/own_event.h"
#include "client/lib/snapshot.h"

static const struct pmuc_encoding *encoding_at(const struct pmuc_snapshot *encodings, size_t index)
{
    const struct record *record = store_get(&encodings->store, RECORD_ENCODING, index);

    return record ? &record->encoding : NULL;
}

/* A core event has an encoding for each of its PMUs. A software event has one for all groups. */
const struct pmuc_encoding *direct_plan_encoding(const struct direct_plan *plan, size_t event,
                                                 size_t group)
{
    const struct pmuc_encoding *encoding;
    size_t i = 0;

    while ((encoding = encoding_at(plan->encodings, i)) && encoding->event != event)
        i++;
    return !encoding || encoding->type == PERF_TYPE_SOFTWARE
               ? encoding
               : encoding_at(plan->encodings, i + group);
}

static const char *direct_plan_count_events(struct direct_plan *plan)
{
    const struct pmuc_encoding *encoding;
    size_t parts = 0;

    for (size_t i = 0; (encoding = encoding_at(plan->encodings, i)); i++) {
        if (encoding->event == plan->n_events) {
            plan->n_events++;
            parts = 0;
        }
        if (++parts > plan->n_groups)
            plan->n_groups = parts;
        if (plan->n_events > OWN_GROUP_MAX)
            return "there are more than 32 events";
        if (!*encoding->pmu)
            return "this machine has no PMU for one of the events";
        if (strcmp(encoding->kind, "core") == 0)
            plan->needs_counters = true;
        else if (encoding->type != PERF_TYPE_SOFTWARE)
            return "only core and software events can be read directly";
    }
    return plan->n_events ? NULL : "there are no events";
}

/* The groups may leave out a core type only if every event asks for that, by naming its PMU. */
static const char *direct_plan_check_groups(const struct direct_plan *plan, size_t core_types)
{
    static const char *const obstacle = "the events do not all count on the same core types";

    for (size_t g = 0; g < plan->n_groups; g++) {
        const char *pmu = NULL;

        for (size_t e = 0; e < plan->n_events; e++) {
            const struct pmuc_encoding *encoding = direct_plan_encoding(plan, e, g);

            if (!encoding || encoding->event != e ||
                (plan->n_groups < core_types && !strstr(encoding->text, encoding->pmu)))
                return obstacle;
            if (encoding->type == PERF_TYPE_SOFTWARE && plan->n_groups >= core_types)
                continue;
            if (pmu && strcmp(pmu, encoding->pmu) != 0)
                return obstacle;
            pmu = encoding->pmu;
        }
    }
    return NULL;
}

int direct_plan_make(struct direct_plan *plan, struct pmuc_conn *conn, const char *events)
{
    struct pmuc_broker_info broker;
    struct pmuc_snapshot *cycles;
    int result = pmuc_get_broker(conn, &broker);

    *plan = (struct direct_plan){0};
    if (result == 0)
        result = pmuc_encode(conn, events, &plan->encodings);
    if (result != 0)
        return result;
    plan->obstacle = broker.flags & PMUC_BROKER_SIMULATED ? "the broker's machine is simulated"
                                                          : direct_plan_count_events(plan);
    if (plan->obstacle || !plan->needs_counters)
        return 0;

    /* A generic event has an encoding for every core type. */
    result = pmuc_encode(conn, "cpu-cycles", &cycles);
    if (result != 0) {
        pmuc_snapshot_free(plan->encodings);
        return result;
    }

    const size_t core_types = store_count(&cycles->store, RECORD_ENCODING);
    pmuc_snapshot_free(cycles);
    plan->is_hybrid = core_types > 1 || plan->n_groups > 1;
    plan->obstacle = direct_plan_check_groups(plan, core_types);
    return 0;
}
