/* SPDX-License-Identifier: MIT */
/*
 * The input is a tool's perf_event_attr. If `pmuctl run` would serve it by proxy, its text must be
 * exactly one event to the broker, with the tool's own codes and no mode that the tool excluded.
 */
#include <linux/perf_event.h>

#include "daemon/base/cleanup.h"
#include "daemon/events/event_list.h"
#include "daemon/sim/sim.h"
#include "tests/fuzz/fuzz.h"

/* After the daemon's headers, since both sides have their own names for the same attr. */
#include "client/cli/run/attr.h"

static struct pmu_name pmu_list[] = {{"software", PERF_TYPE_SOFTWARE, false},
                                     {"cpu", PERF_TYPE_RAW, true},
                                     {"breakpoint", PERF_TYPE_BREAKPOINT, false},
                                     {"kprobe", 8, false}};
static const struct pmu_names pmus = {pmu_list, COUNT_OF(pmu_list)};

static void check_encoding(const struct attr *attr, const struct encoding *encoding)
{
    REQUIRE(encoding->type == attr->type && !encoding->role && !encoding->branches);
    if (attr->type == PERF_TYPE_RAW || attr->type == PERF_TYPE_BREAKPOINT)
        REQUIRE(encoding->config1 == attr->config1 && encoding->config2 == attr->config2);
    if (attr->type == PERF_TYPE_RAW || attr->type == PERF_TYPE_SOFTWARE)
        REQUIRE(encoding->config == attr->config);
    else if (attr->type != PERF_TYPE_BREAKPOINT)
        REQUIRE(encoding->config == (attr->config & 0xffffff));
    REQUIRE(!(encoding->exclude & EXCLUDE_USER) == !(attr->flags & ATTR_EXCLUDE_USER));
    REQUIRE(!(encoding->exclude & EXCLUDE_KERNEL) == !(attr->flags & ATTR_EXCLUDE_KERNEL));
    REQUIRE(!(encoding->exclude & EXCLUDE_HOST) == !(attr->flags & ATTR_EXCLUDE_HOST));
    REQUIRE(!(encoding->exclude & EXCLUDE_GUEST) == !(attr->flags & ATTR_EXCLUDE_GUEST));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct sim *sim;
    AUTO(event_list_clear) struct event_list list = {0};
    struct errmsg errmsg;
    char text[EVENT_TEXT_MAX];
    const char *why = NULL;
    struct attr attr;

    REQUIRE(sim || sim_new(&sim, "intel-server", &errmsg) == 0);
    if (attr_import(&attr, data, size, &why) < 0) {
        REQUIRE(why && *why);
        return 0;
    }
    if (attr_is_native(&attr, &pmus) || attr_describe(&attr, &pmus, text) < 0)
        return 0;
    REQUIRE(!attr.sample_period && attr.type != 8 && strlen(text) < sizeof text - 1);
    if (event_list_parse(&list, text, sim_catalog(sim), &errmsg) < 0)
        return 0;
    REQUIRE(list.n_events == 1 && list.events->n_parts == 1 && list.events->has_levels);
    check_encoding(&attr, &list.events->parts[0].encoding);
    return 0;
}
