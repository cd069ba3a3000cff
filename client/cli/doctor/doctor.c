/* SPDX-License-Identifier: MIT */
#include "client/cli/doctor/doctor.h"

#include <stdlib.h>
#include <string.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/command.h"
#include "client/cli/common/text.h"
#include "client/cli/doctor/findings.h"

enum {
    MARGIN = 20,
    LINE_WIDTH = 80,
};

static const struct {
    const char *name;
    int exit_status;
} levels[] = {[LEVEL_OK] = {"ok", 0},
              [LEVEL_NOTE] = {"note", 0},
              [LEVEL_WARNING] = {"warning", 1},
              [LEVEL_FAULT] = {"fault", 2}};

/* Wraps `text` into lines indented by `margin`. The cursor must already be at that column. */
static void paragraph_print(const char *text, size_t margin)
{
    char *copy = exit_if_null(strdup(text)), *rest = copy;
    size_t column = margin;

    for (const char *word; (word = strsep(&rest, " "));) {
        if (column > margin && column + 1 + text_width(word) > LINE_WIDTH) {
            printf("\n%*s", (int)margin, "");
            column = margin;
        } else if (column > margin) {
            putchar(' ');
            column++;
        }
        text_print(stdout, word, 0);
        column += text_width(word);
    }
    putchar('\n');
    free(copy);
}

static void findings_print(const struct findings *findings)
{
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];

        printf("%-8s %-10s ", levels[finding->level].name, finding->topic);
        paragraph_print(finding->summary, MARGIN);
        /* Consecutive findings with the same advice show it once, after the last of them. */
        if (*finding->advice &&
            (i + 1 == findings->count || strcmp(finding->advice, finding[1].advice) != 0)) {
            printf("%*s-> ", MARGIN, "");
            paragraph_print(finding->advice, MARGIN + 3);
        }
    }
}

static void doctor_print_json(const struct observations *observations,
                              const struct findings *findings)
{
    const struct selftest *test = &observations->test;
    const struct host *host = &observations->host;
    const struct perf_users *users = &observations->perf_users;
    json_t *processes = json_array(), *items = json_array();

    for (size_t i = 0; i < users->count; i++) {
        const struct perf_user *user = &users->items[i];

        json_array_append_new(processes, JSON_OBJECT_OF({"pid", json_integer(user->pid)},
                                                        {"uid", json_integer(user->uid)},
                                                        {"events", json_integer(user->events)},
                                                        {"hold", json_count(user->hold)},
                                                        {"command", json_text(user->command)}));
    }
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];

        json_array_append_new(items,
                              JSON_OBJECT_OF({"topic", json_text(finding->topic)},
                                             {"level", json_text(levels[finding->level].name)},
                                             {"summary", json_text(finding->summary)},
                                             {"advice", json_text(finding->advice)}));
    }
    json_print(
        JSON_OBJECT_OF(
            {"pmu", json_text(verdict_name(test->verdict))}, {"route", json_text(test->route)},
            {"expected", json_count(test->trial.expected)},
            {"counted", json_count(test->trial.counted)},
            {"broker", json_boolean(observations->broker.error == 0)},
            {"paranoid", host->has_paranoid ? json_integer(host->paranoid) : json_null()},
            {"in_pmu_group", json_boolean(host->in_pmu_group)},
            {"watchdog", json_boolean(host->watchdog)}, {"cgroup2", json_boolean(host->cgroup2)},
            {"hypervisor", json_text(host->hypervisor)}, {"unseen", json_count(users->n_unseen)},
            {"processes", processes}, {"findings", items}),
        0);
}

static void observations_gather(struct observations *observations, const char *socket)
{
    struct broker_probe *broker = &observations->broker;

    broker_probe_run(broker, socket);
    host_inspect(&observations->host);

    const bool is_real = broker->error == 0 && !(broker->info.flags & PMUC_BROKER_SIMULATED);
    selftest_run(&observations->test, is_real ? broker->conn : NULL);
    perf_users_find(&observations->perf_users, broker);
}

int doctor_main(const char *socket, int argc, char **argv)
{
    struct command command = {
        "pmuctl doctor",
        "[FLAGS]\n\nTests the PMU, and looks for what is in its way. It needs no broker, and "
        "changes nothing.\nExits 0 if all is well, 1 after a warning, and 2 if the PMU is absent "
        "or implausible.",
        .json_help = "print one JSON object",
        .socket = socket,
    };
    const int parsed = command_parse(&command, argc, argv);

    if (parsed <= 0)
        return flags_exit_status(parsed);

    struct observations observations;
    struct findings findings;
    observations_gather(&observations, command.socket);
    findings_derive(&findings, &observations);
    if (command.json)
        doctor_print_json(&observations, &findings);
    else
        findings_print(&findings);

    const int status = levels[findings.worst].exit_status;
    findings_clear(&findings);
    free(observations.perf_users.items);
    pmuc_snapshot_free(observations.broker.status);
    pmuc_disconnect(observations.broker.conn);
    return status;
}
