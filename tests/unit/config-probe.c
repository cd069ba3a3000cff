/* SPDX-License-Identifier: MIT */
#include "tests/unit/config-probe.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static char result[16384];

static void ids_print(const char *name, const struct id_list *list, FILE *out)
{
    fprintf(out, " %s", name);
    for (size_t i = 0; i < list->n; i++)
        fprintf(out, "<%u>", list->ids[i]);
}

static void words_print(const char *name, const struct word_list *list, FILE *out)
{
    for (size_t i = 0; i < list->n; i++)
        fprintf(out, "%s<%s>", i ? "" : name, list->words[i]);
}

static void rule_print(const char *kind, const struct rule *rule, FILE *out)
{
    static const char *const limits[LIMITS] = {"pinned", "leases",      "connections",
                                               "time",   "descriptors", "memory",
                                               "rate",   "priority",    "weight"};

    fputs(kind, out);
    if (rule->has_users)
        ids_print("users", &rule->users, out);
    if (rule->has_groups)
        ids_print("groups", &rule->groups, out);
    words_print(" cgroups", &rule->cgroups, out);
    if (rule->allow || rule->deny)
        fprintf(out, " +%x -%x", rule->allow, rule->deny);
    words_print(" reads", &rule->readable, out);
    for (unsigned i = 0; i < LIMITS; i++)
        if (rule->sets & (1U << i))
            fprintf(out, " %s=%" PRId64, limits[i], rule->limits[i]);
    fputc('\n', out);
}

static void pool_print(const struct pool_settings *pool, FILE *out)
{
    struct cpuset_text text;

    fprintf(out, "pool %s counters=%u reserve=%u", pool->name, pool->counters,
            pool->flexible_reserve);
    for (size_t i = 0; i < pool->n_headroom; i++)
        fprintf(out, " %u@%s", pool->headroom[i].counters,
                cpuset_format(&pool->headroom[i].cpus, &text));
    fputc('\n', out);
}

static void standing_print(const struct pmuc_request *request, FILE *out)
{
    fprintf(out, "lease %s <%s> mode=%d cpus<%s> flags=%x priority=%d weight=%u min=%u hold=%u<%s>",
            request->label, request->events, request->mode, request->cpus, request->flags,
            request->priority, request->weight, request->min_share, request->hold_counters,
            request->hold_pmu);
    if (request->scope != PMUC_SYSTEM || *request->cgroup_pattern)
        fprintf(out, " %s<%s>", request->scope == PMUC_CGROUP ? "cgroups" : "wrong scope",
                request->cgroup_pattern);
    fputc('\n', out);
}

void settings_print(const struct settings *settings, FILE *out)
{
    const struct rule *defaults = &settings->defaults;
    struct cpuset_text text;

    if (!cpuset_is_empty(&settings->excluded_cpus))
        fprintf(out, "exclude %s\n", cpuset_format(&settings->excluded_cpus, &text));
    if (settings->slice_budget != SETTINGS_DEFAULT.slice_budget)
        fprintf(out, "budget %g\n", settings->slice_budget);
    if (settings->rotation_interval == ROTATION_KERNEL)
        fputs("kernel rotation interval\n", out);
    if (settings->user)
        fprintf(out, "user %s\n", settings->user);
    if (settings->no_tracepoints)
        fputs("no tracepoints\n", out);
    if (settings->kernel_breakpoints)
        fputs("kernel breakpoints\n", out);
    if (settings->enforces_ownership)
        fputs("enforces\n", out);
    if (settings->cgroup_method == CGROUPS_KERNEL)
        fputs("kernel cgroup events\n", out);
    for (size_t i = 0; i < settings->n_pools; i++)
        pool_print(&settings->pools[i], out);
    if (defaults->allow || defaults->deny || defaults->sets || defaults->readable.n)
        rule_print("defaults", defaults, out);
    for (size_t i = 0; i < settings->n_rules; i++)
        rule_print("rule", &settings->rules[i], out);
    for (size_t i = 0; i < settings->n_aliases; i++)
        fprintf(out, "alias %s <%s>\n", settings->aliases[i].name, settings->aliases[i].text);
    for (size_t i = 0; i < settings->n_metrics; i++)
        fprintf(out, "metric %s <%s>\n", settings->metrics[i].name, settings->metrics[i].text);
    for (size_t i = 0; i < settings->n_standing; i++) {
        standing_print(&settings->standing[i].request, out);
        if (settings->standing[i].metrics)
            fprintf(out, "with metrics <%s>\n", settings->standing[i].metrics);
    }
}

const char *probe_take(struct settings *settings)
{
    result[0] = '\0';
    FILE *out = fmemopen(result, sizeof result, "w");

    if (!out)
        abort();
    settings_print(settings, out);
    fclose(out);
    config_free(settings);
    return result;
}

const char *probe_bytes(const char *text, size_t length)
{
    static struct errmsg errmsg;
    struct settings *settings;

    return config_load_text(&settings, text, length, &errmsg) ? errmsg.text : probe_take(settings);
}

const char *probe_text(const char *text)
{
    return probe_bytes(text, strlen(text));
}
