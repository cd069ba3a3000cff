/* SPDX-License-Identifier: MIT */
#include "client/slurm/options.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "pmuclient.h"

int job_options_read_hold(struct job_options *options, const char *value, struct reason *reason)
{
    static const char prefix[] = "hold:";

    if (strcmp(value, "none") == 0 || strcmp(value, "hold") == 0) {
        options->hold = *value == 'h' ? PMUC_HOLD_ALL : 0;
        return 0;
    }

    const char *digits = strncmp(value, prefix, strlen(prefix)) == 0 ? value + strlen(prefix) : "";
    const unsigned long count = strtoul(digits, NULL, 10);
    if (digits[strspn(digits, "0123456789")] || count < 1 || count > JOB_HOLD_MAX)
        return reason_set(reason, -EINVAL,
                          "--pmu takes hold, hold:N with N from 1 to %d, or none, not '%.64s'",
                          JOB_HOLD_MAX, value);
    options->hold = (uint32_t)count;
    return 0;
}

/* Returns what is wrong with a list of events or metrics on any machine, or NULL. */
static const char *list_find_fault(const char *list)
{
    bool in_group = false;

    if (*list == '-')
        return "a name cannot start with '-'";
    if (!*list || *list == ',' || list[strlen(list) - 1] == ',' || strstr(list, ",,"))
        return "a name is missing";
    for (const char *c = list; *c; c++) {
        if (*c < ' ' || *c > '~')
            return "only printable ASCII is allowed";
        if (*c == (in_group ? '{' : '}'))
            return "the braces do not match";
        in_group ^= *c == '{' || *c == '}';
    }
    return in_group ? "the braces do not match" : NULL;
}

int job_options_read_stat(struct job_options *options, const char *value, struct reason *reason)
{
    const char *list = strcmp(value, "none") == 0 ? "" : value;
    const char *fault = list_find_fault(value);

    if (strlen(value) > JOB_STAT_MAX)
        return reason_set(reason, -E2BIG, "--pmu-stat takes at most %d bytes; name fewer events",
                          JOB_STAT_MAX);
    if (fault)
        return reason_set(reason, -EINVAL,
                          "--pmu-stat: %s; give events or metrics, as in "
                          "--pmu-stat=cycles,instructions",
                          fault);
    memcpy(options->stat, list, strlen(list) + 1);
    return 0;
}

/* Only the kernel's cgroup events can use a hold's counters, and they count every user's tasks. */
int job_options_check(const struct job_options *options, struct reason *reason)
{
    if (options->hold != PMUC_HOLD_ALL || !*options->stat)
        return 0;
    return reason_set(reason, -EINVAL,
                      "--pmu=hold leaves no counter for --pmu-stat; hold fewer with --pmu=hold:N, "
                      "or give --pmu-stat=none and run the program under 'pmuctl stat'");
}

int site_options_read(struct site_options *options, int argc, char *const *argv,
                      struct reason *reason)
{
    const struct {
        const char *key;
        const char **value;
    } keys[] = {
        {"events=", &options->events},
        {"metrics=", &options->metrics},
        {"socket=", &options->socket},
        {"pmuctl=", &options->pmuctl},
    };
    const size_t n_keys = sizeof keys / sizeof *keys;
    int error = 0;

    *options =
        (struct site_options){.socket = PMUC_DEFAULT_SOCKET, .pmuctl = PMUBROKER_BINDIR "/pmuctl"};
    for (int a = 0; a < argc; a++) {
        size_t k = 0;

        while (k < n_keys && strncmp(argv[a], keys[k].key, strlen(keys[k].key)) != 0)
            k++;
        if (k < n_keys && argv[a][strlen(keys[k].key)])
            *keys[k].value = argv[a] + strlen(keys[k].key);
        else
            error = reason_set(reason, -EINVAL,
                               "plugstack.conf: '%.64s' is ignored; the arguments are "
                               "events=EVENTS, metrics=NAMES, socket=PATH and pmuctl=PATH",
                               argv[a]);
    }
    return error;
}
