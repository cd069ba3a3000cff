/* SPDX-License-Identifier: MIT */
/*
 * The input is a configuration file. An error must name the file and one of its lines. A file that
 * is accepted must work for a broker on a simulated machine, both at startup and at a reload.
 */
#include "daemon/broker/broker.h"
#include "daemon/broker/reload.h"
#include "daemon/config/check.h"
#include "daemon/sim/sim.h"
#include "tests/fuzz/fuzz.h"

static void errmsg_require_line(const struct errmsg *errmsg, const uint8_t *data, size_t size)
{
    unsigned long lines = 1;
    char *rest;

    for (size_t at = 0; at < size; at++)
        lines += data[at] == '\n' || data[at] == '\r';
    REQUIRE(strncmp(errmsg->text, "text:", 5) == 0);
    const unsigned long line = strtoul(errmsg->text + 5, &rest, 10);
    REQUIRE(line >= 1 && line <= lines && strchr(rest, ' '));
}

static void config_apply(const struct settings *settings)
{
    const struct settings defaults = SETTINGS_DEFAULT;
    struct errmsg errmsg = {""};
    struct broker *broker;
    struct sim *sim;

    REQUIRE(sim_new(&sim, "arm-server", &errmsg) == 0);
    if (config_check_events(settings, sim_catalog(sim), &errmsg) < 0) {
        REQUIRE(*errmsg.text);
    } else {
        struct backend backend = {.pmu = sim_pmu(sim), .tasks = sim_tasks(sim)};

        REQUIRE(broker_new(&broker, &backend, sim_catalog(sim), settings) == 0);
        for (int reloads = 0; reloads < 2; reloads++) {
            broker_reconfigure(broker, settings);
            broker_settle(broker);
        }
        broker_reconfigure(broker, &defaults);
        broker_settle(broker);
        REQUIRE(sim_stats(sim).handles == 0);
        broker_free(broker);
    }
    sim_free(sim);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct errmsg errmsg = {""};
    struct settings *settings;

    if (config_load_text(&settings, (const char *)data, size, &errmsg) < 0) {
        errmsg_require_line(&errmsg, data, size);
        return 0;
    }
    REQUIRE(settings->slice_budget > 0 && settings->slice_budget <= 1);
    REQUIRE(!(settings->defaults.allow & settings->defaults.deny));
    for (size_t r = 0; r < settings->n_rules; r++)
        REQUIRE(!(settings->rules[r].allow & settings->rules[r].deny));
    config_apply(settings);
    config_free(settings);
    return 0;
}
