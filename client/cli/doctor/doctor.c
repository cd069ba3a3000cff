/* SPDX-License-Identifier: MIT */
/* pmuctl doctor: whether counting works on this machine, and what is in its way. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/commands.h"
#include "client/cli/common/flags.h"
#include "client/cli/common/print_error.h"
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

/* Goes on from `margin`, and comes back to it on each new line. */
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
        /* A run of findings with the same advice has it once, after the last. */
        if (*finding->advice &&
            (i + 1 == findings->count || strcmp(finding->advice, finding[1].advice) != 0)) {
            printf("%*s-> ", MARGIN, "");
            paragraph_print(finding->advice, MARGIN + 3);
        }
    }
}

static const char *json_flag(bool value)
{
    return value ? "true" : "false";
}

static void observations_print_json(const struct observations *observations)
{
    const struct selftest *test = &observations->test;
    const struct host *host = &observations->host;

    printf("\"pmu\": \"%s\", \"route\": \"%s\", \"expected\": %" PRIu64 ", \"counted\": %" PRIu64
           ",\n \"broker\": %s, \"paranoid\": ",
           verdict_name(test->verdict), test->route, test->trial.expected, test->trial.counted,
           json_flag(observations->broker.error == 0));
    if (host->has_paranoid)
        printf("%d", host->paranoid);
    else
        printf("null");
    printf(", \"in_pmu_group\": %s, \"watchdog\": %s, \"cgroup2\": %s, \"hypervisor\": ",
           json_flag(host->in_pmu_group), json_flag(host->watchdog), json_flag(host->cgroup2));
    text_print_json(stdout, host->hypervisor);
    printf(",\n \"unseen\": %zu, \"processes\": [", observations->perf_users.n_unseen);
    for (size_t i = 0; i < observations->perf_users.count; i++) {
        const struct perf_user *user = &observations->perf_users.items[i];

        printf("%s\n  {\"pid\": %d, \"uid\": %u, \"events\": %u, \"hold\": %" PRIu64
               ", \"command\": ",
               i ? "," : "", user->pid, user->uid, user->events, user->hold);
        text_print_json(stdout, user->command);
        putchar('}');
    }
    putchar(']');
}

static void doctor_print_json(const struct observations *observations,
                              const struct findings *findings)
{
    putchar('{');
    observations_print_json(observations);
    printf(",\n \"findings\": [");
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];

        printf("%s\n  {\"topic\": \"%s\", \"level\": \"%s\", \"summary\": ", i ? "," : "",
               finding->topic, levels[finding->level].name);
        text_print_json(stdout, finding->summary);
        printf(", \"advice\": ");
        text_print_json(stdout, finding->advice);
        putchar('}');
    }
    printf("]}\n");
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
    bool json = false;
    const struct flag flags[] = {
        {"json", NULL, "print one JSON object", .on = &json},
        SOCKET_FLAG(&socket),
        {0},
    };
    const struct syntax syntax = {
        "pmuctl doctor",
        "[FLAGS]\n\nTests the PMU, and looks for what is in its way. It needs no broker, and "
        "changes nothing.\nExits 0 if all is well, 1 after a warning, and 2 if the PMU is absent "
        "or implausible.",
        (const struct flag *const[]){flags, NULL},
    };
    const int parsed = flags_parse_alone(&syntax, argc, argv);

    if (parsed <= 0)
        return parsed == FLAGS_HELPED ? EXIT_SUCCESS : EXIT_ERROR;

    struct observations observations;
    struct findings findings;
    observations_gather(&observations, socket);
    findings_derive(&findings, &observations);
    if (json)
        doctor_print_json(&observations, &findings);
    else
        findings_print(&findings);

    const int status = levels[findings.worst].exit_status;
    findings_clear(&findings);
    perf_users_clear(&observations.perf_users);
    broker_probe_clear(&observations.broker);
    return status;
}
