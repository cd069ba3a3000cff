/* SPDX-License-Identifier: MIT */
/*
 * The input is an event list, which is parsed for simulated machines and for the one in sysfs/. An
 * error must have a message, and an event's text must parse to the same event again.
 */
#include "daemon/base/cleanup.h"
#include "daemon/events/event_list.h"
#include "daemon/sim/sim.h"
#include "tests/fuzz/fuzz.h"

static const char *const machines[] = {"intel-server", "hybrid", "arm-server"};
static struct sim *sims[COUNT_OF(machines)];
static struct catalog *loaded;

static void machines_start(void)
{
    struct errmsg errmsg;

    /* Make libpfm offer the same event names on every host. */
    setenv("LIBPFM_FORCE_PMU", "skx", 1);
    for (size_t m = 0; m < COUNT_OF(machines); m++)
        REQUIRE(sim_new(&sims[m], machines[m], &errmsg) == 0);
    if (catalog_load(&loaded, "tests/fuzz/sysfs", &errmsg) < 0) {
        fprintf(stderr, "%s; run this from the top of the source tree\n", errmsg.text);
        exit(EXIT_FAILURE);
    }
}

static void event_round_trip(const struct event *event, const struct catalog *catalog)
{
    AUTO(event_list_clear) struct event_list again = {0};
    struct errmsg errmsg;

    REQUIRE(event->name && *event->name && event->unit && event->n_parts > 0);
    REQUIRE(event_list_parse(&again, event->text, catalog, &errmsg) == 0);
    REQUIRE(again.n_events == 1 && again.events->n_parts == event->n_parts);
    for (size_t p = 0; p < event->n_parts; p++) {
        const struct event_part *part = &event->parts[p];

        REQUIRE(part->source == again.events->parts[p].source);
        REQUIRE(encoding_equal(&part->encoding, &again.events->parts[p].encoding));
        /* The kernel would read a kprobe's or uprobe's config as a pointer into the broker. */
        REQUIRE(!part->source || part->source->kind != SOURCE_PROBE);
    }
}

static void catalog_try(const struct catalog *catalog, const char *text)
{
    AUTO(event_list_clear) struct event_list list = {0};
    struct errmsg errmsg = {""};
    const int error = event_list_parse(&list, text, catalog, &errmsg);

    if (error) {
        REQUIRE(error < 0 && error != -ENOMEM && *errmsg.text && list.n_events == 0);
        return;
    }
    REQUIRE(list.n_events > 0 && list.n_events <= EVENT_LIST_MAX);
    for (struct event *event = list.events; event < list.events + list.n_events; event++) {
        REQUIRE(event->group < list.n_groups);
        event_round_trip(event, catalog);
        if (event_narrow_to_user(event) < 0)
            continue;
        for (size_t p = 0; p < event->n_parts; p++)
            REQUIRE(event->parts[p].encoding.exclude & EXCLUDE_KERNEL);
        event_round_trip(event, catalog);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(free_memory) char *text = strndup((const char *)data, size);

    REQUIRE(text);
    if (!loaded)
        machines_start();
    for (size_t m = 0; m < COUNT_OF(machines); m++)
        catalog_try(sim_catalog(sims[m]), text);
    catalog_try(loaded, text);
    return 0;
}
