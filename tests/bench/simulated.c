/* SPDX-License-Identifier: MIT */
/*
 * simulated FIRST LAST CALL_US METHOD...: prints a row for each seed and method on arm-server.
 * The methods are perf, perf-packed, broker[@BUDGET] and broker-two[@BUDGET].
 */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/time.h"
#include "daemon/broker/broker.h"
#include "daemon/broker/read.h"
#include "daemon/broker/reserve.h"
#include "daemon/sim/sim.h"
#include "tests/bench/pattern.h"

static const struct encoding signal_event = {.type = PERF_TYPE_RAW, .config = SIGNAL_CODE};

struct method {
    unsigned group_size; /* of events opened directly; 0 for the broker */
    bool has_rival;
    double budget;
};

struct experiment {
    const struct pattern *pattern;
    struct sim *sim;
    struct pmu *pmu;
    pid_t job;
    double value, error, daemon_share;
};

struct bench_client {
    struct client client;
    struct lease *lease;
};

static struct method method_parse(const char *name)
{
    struct method method = {.budget = SETTINGS_DEFAULT.slice_budget};
    const char *at = strchrnul(name, '@');
    const size_t length = (size_t)(at - name);

    if (strcmp(name, "perf") == 0)
        method.group_size = 1;
    else if (strcmp(name, "perf-packed") == 0)
        method.group_size = PATTERN_EVENTS / 2;
    else if (length == strlen("broker-two") && strncmp(name, "broker-two", length) == 0)
        method.has_rival = true;
    else if (length != strlen("broker") || strncmp(name, "broker", length) != 0)
        errx(2, "'%s' is not perf, perf-packed, broker[@BUDGET] or broker-two[@BUDGET]", name);
    if (*at) {
        char *end;

        method.budget = strtod(at + 1, &end) / 100;
        if (*end || !(method.budget > 0))
            errx(2, "the budget in '%s' is not a positive number", name);
    }
    return method;
}

static void trial_prepare(struct experiment *trial, unsigned call_us)
{
    static struct sim_phase phases[PATTERN_PHASES_MAX];
    const struct pattern *pattern = trial->pattern;
    struct errmsg errmsg;

    if (sim_new(&trial->sim, "arm-server", &errmsg) < 0)
        errx(1, "%s", errmsg.text);
    trial->pmu = sim_pmu(trial->sim);
    sim_set_call_cost(trial->sim, call_us * MICROSECOND);
    for (size_t p = 0; p < pattern->n_phases; p++)
        phases[p] = (struct sim_phase){pattern->phases[p].length, pattern->phases[p].is_busy};
    trial->job = sim_fork(trial->sim, 0, 1000);
    if (trial->job < 0 || sim_set_workload(trial->sim, trial->job, phases, pattern->n_phases) < 0)
        errx(1, "cannot start the simulated job");
}

static void trial_run_kernel(struct experiment *trial, unsigned group_size)
{
    const unsigned position = trial->pattern->draw % PATTERN_EVENTS;
    struct pmu *pmu = trial->pmu;
    struct pmu_reading reading;
    int handles[PATTERN_EVENTS];

    for (unsigned e = 0; e < PATTERN_EVENTS; e++) {
        const struct encoding other = {.type = PERF_TYPE_RAW, .config = FIRST_PLAIN_CODE + e};
        const struct pmu_open open = {
            .encoding = e == position ? &signal_event : &other,
            .task = trial->job,
            .cpu = -1,
            .leader = e % group_size ? handles[e - e % group_size] : -1,
        };

        handles[e] = pmu->ops->open(pmu, &open);
        if (handles[e] < 0)
            errx(1, "cannot open event %u: %s", e, strerror(-handles[e]));
    }
    sim_run(trial->sim, trial->job, 0);
    sim_advance(trial->sim, trial->pattern->length);
    sim_exit(trial->sim, trial->job);
    if (pmu->ops->read(pmu, handles[position - position % group_size], &reading) < 0)
        errx(1, "cannot read the signal");
    if (reading.running)
        trial->value = (double)reading.values[position % group_size] * (double)reading.enabled /
                       (double)reading.running;
}

static void bench_client_answer(struct client *client, uint32_t tag, struct lease *lease, int error,
                                const struct errmsg *errmsg)
{
    (void)tag;
    if (error)
        errx(1, "refused: %s", errmsg->text);
    CONTAINER_OF(client, struct bench_client, client)->lease = lease;
}

static void bench_client_notify(struct client *client, const struct pmuc_notice *notice)
{
    (void)client;
    (void)notice;
}

static void bench_client_reserve(struct bench_client *bench_client, const struct experiment *trial,
                                 struct broker *broker, const char *events)
{
    *bench_client = (struct bench_client){
        .client = {.identity = {.pid = sim_fork(trial->sim, 0, 0),
                                .command = "bench",
                                .shares_pids = true,
                                .rights = RIGHTS_ALL,
                                .weight = 1},
                   .answer = bench_client_answer,
                   .notify = bench_client_notify},
    };
    list_init(&bench_client->client.leases);
    broker_reserve(broker, &bench_client->client,
                   &PMUC_REQUEST(.events = events, .pid = trial->job, .flags = PMUC_ON_EXEC), -1,
                   1);
    broker_settle(broker);
    if (!bench_client->lease)
        errx(1, "the request for %s got no answer", events);
}

static void trial_run_broker(struct experiment *trial, const struct method *method)
{
    const struct pattern *pattern = trial->pattern;
    struct settings settings = SETTINGS_DEFAULT;
    struct bench_client measured, rival;
    struct event_text list;
    struct pmu *pmu = trial->pmu;
    struct broker *broker;

    settings.slice_budget = method->budget;
    struct backend backend = {.pmu = pmu, .tasks = sim_tasks(trial->sim)};
    if (broker_new(&broker, &backend, sim_catalog(trial->sim), &settings) < 0)
        errx(1, "cannot start the broker");
    if (method->has_rival && pattern->rival_is_first)
        bench_client_reserve(&rival, trial, broker, pattern_rival_events(&list));
    bench_client_reserve(&measured, trial, broker, pattern_events(pattern, "r08", false, &list));
    if (method->has_rival && !pattern->rival_is_first)
        bench_client_reserve(&rival, trial, broker, pattern_rival_events(&list));

    const uint64_t end = pmu_now(pmu) + pattern->length, cpu_before = pmu->ops->cpu_time(pmu);
    sim_run(trial->sim, trial->job, 0);
    sim_exec(trial->sim, trial->job, false);
    for (uint64_t deadline; (deadline = broker_deadline(broker)) <= end;) {
        sim_advance(trial->sim, time_since(pmu_now(pmu), deadline));
        broker_advance(broker, false);
        if (broker_deadline(broker) <= pmu_now(pmu))
            errx(1, "the broker would spin");
    }
    sim_advance(trial->sim, time_since(pmu_now(pmu), end));
    trial->daemon_share = (double)(pmu->ops->cpu_time(pmu) - cpu_before) / (double)pattern->length;
    sim_exit(trial->sim, trial->job);
    broker_advance(broker, true);
    broker_read(broker, measured.lease);

    const struct pmuc_count *count = &measured.lease->rows[pattern->draw % PATTERN_EVENTS];
    trial->value = (double)count->value;
    trial->error = count->error;
    broker_free(broker);
}

int main(int argc, char **argv)
{
    static struct pattern pattern;

    if (argc < 4)
        errx(2, "usage: simulated FIRST LAST CALL_US METHOD...");

    const unsigned last = argument_number(argv[2]), call_us = argument_number(argv[3]);
    for (unsigned seed = argument_number(argv[1]); seed <= last; seed++) {
        pattern_make(&pattern, seed);
        for (int m = 4; m < argc; m++) {
            const struct method method = method_parse(argv[m]);
            struct experiment trial = {.pattern = &pattern};

            trial_prepare(&trial, call_us);
            if (method.group_size)
                trial_run_kernel(&trial, method.group_size);
            else
                trial_run_broker(&trial, &method);
            printf("simulated-%uus %s %u %s %" PRIu64 " %" PRIu64 " %.0f", call_us, argv[m], seed,
                   pattern.family, pattern.length / MILLISECOND,
                   sim_task_truth(trial.sim, trial.job, &signal_event), trial.value);
            if (method.group_size)
                puts(" - -");
            else
                printf(" %.1f %.5f\n", trial.error, trial.daemon_share);
            sim_free(trial.sim);
        }
    }
    return 0;
}
