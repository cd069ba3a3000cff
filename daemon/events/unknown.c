/* SPDX-License-Identifier: MIT */
#include "daemon/events/unknown.h"

#include <fnmatch.h>

#include "daemon/base/cleanup.h"
#include "daemon/events/generic.h"
#include "daemon/events/libpfm.h"

static const char floating_point[] =
    "FP_ARITH_INST_RETIRED on Intel, RETIRED_SSE_AVX_FLOPS on AMD or VFP_SPEC on Arm";

/* These are events of the RAPL, C-state and uncore drivers, which are usually modules. */
#define MODULE_EVENTS "@(energy-*|c[0-9]*-residency|cas_count_*|clockticks|data_*|unc_*)"

/* These names belong to other tools. The first prefix that matches applies. */
static const struct {
    const char *prefix;
    const char *tool;
    const char *nearest;
} foreign[] = {
    {"PAPI_TOT_CYC", "PAPI", "cycles"},
    {"PAPI_REF_CYC", "PAPI", "ref-cycles"},
    {"PAPI_TOT_INS", "PAPI", "instructions"},
    {"PAPI_BR_MSP", "PAPI", "branch-misses"},
    {"PAPI_L1_ICM", "PAPI", "L1-icache-load-misses"},
    {"PAPI_L2_DCA", "PAPI", "L1-dcache-load-misses"},
    {"PAPI_L3_TCM", "PAPI", "cache-misses"},
    {"PAPI_TLB_IM", "PAPI", "iTLB-load-misses"},
    {"PAPI_LD_INS", "PAPI", "L1-dcache-loads"},
    {"PAPI_SR_INS", "PAPI", "L1-dcache-stores"},
    {"PAPI_L1_DCA", "PAPI", "L1-dcache-loads"},
    {"PAPI_L1_DCR", "PAPI", "L1-dcache-loads"},
    {"PAPI_L1_DCW", "PAPI", "L1-dcache-stores"},
    {"PAPI_L1_STM", "PAPI", "L1-dcache-store-misses"},
    {"PAPI_L1_ICA", "PAPI", "L1-icache-loads"},
    {"PAPI_L1_ICR", "PAPI", "L1-icache-loads"},
    {"PAPI_L1_", "PAPI", "L1-dcache-load-misses"},
    {"PAPI_L2_TCA", "PAPI", "L1-dcache-load-misses"},
    {"PAPI_L2_", "PAPI", "cache-references"},
    {"PAPI_L3_LDM", "PAPI", "LLC-load-misses"},
    {"PAPI_L3_STM", "PAPI", "LLC-store-misses"},
    {"PAPI_L3_DCM", "PAPI", "cache-misses"},
    {"PAPI_L3_", "PAPI", "cache-references"},
    {"PAPI_TLB_", "PAPI", "dTLB-load-misses"},
    {"PAPI_BR_", "PAPI", "branches"},
    {"PAPI_LST_INS", "PAPI", "L1-dcache-loads plus L1-dcache-stores"},
    {"PAPI_RES_STL", "PAPI", "stalled-cycles-backend"},
    {"PAPI_STL_ICY", "PAPI", "stalled-cycles-frontend"},
    {"PAPI_STL_CCY", "PAPI", "stalled-cycles-backend"},
    {"PAPI_TOT_IIS", "PAPI", "instructions"},
    {"PAPI_FP_", "PAPI", floating_point},
    {"PAPI_SP_OPS", "PAPI", floating_point},
    {"PAPI_DP_OPS", "PAPI", floating_point},
    {"PAPI_VEC_", "PAPI", floating_point},
    {"PAPI_", "PAPI", "the native event that 'papi_avail -e' gives for it"},
    {"rapl:::", "PAPI", "power/energy-pkg/"},
    {"INSTR_RETIRED_ANY", "LIKWID", "instructions"},
    {"CPU_CLK_UNHALTED_CORE", "LIKWID", "cycles"},
    {"CPU_CLK_UNHALTED_REF", "LIKWID", "ref-cycles"},
};

/* A listing that offers every name as a suggestion. */
struct suggester {
    struct listing listing;
    struct suggestions *suggestions;
};

static void suggester_add(struct listing *listing, const struct pmuc_event_info *info)
{
    suggestions_offer(((struct suggester *)listing)->suggestions, info->name);
}

/* Vendors' names have underscores or dots, and no hyphen. */
bool unknown_blame_tables(const char *name, const struct catalog *catalog, struct errmsg *errmsg)
{
    const struct tables *tables = catalog_peek_tables(catalog);

    if (!tables || !*tables->problem.text || !strpbrk(name, "_.") || strpbrk(name, "-:"))
        return false;
    errmsg_append(errmsg, "%s%s", errmsg->text[strlen(errmsg->text) - 1] == '?' ? " Also, " : "; ",
                  tables->problem.text);
    return true;
}

static void tables_suggest(struct suggestions *suggestions, const struct tables *tables)
{
    for (size_t i = 0; tables && i < tables->n_events; i++)
        suggestions_offer(suggestions, tables->events[i].name);
}

int unknown_explain_event(const char *name, const struct catalog *catalog, struct errmsg *errmsg)
{
    const int error = fnmatch(MODULE_EVENTS, name, FNM_EXTMATCH | FNM_CASEFOLD) ? -ENOENT : -ENXIO;
    char stem[EVENT_NAME_MAX + 1];
    struct suggestions suggestions = {.typed = stem};
    struct suggester all = {{.add = suggester_add, .kinds = ~0U, .pattern = ""}, &suggestions};

    for (size_t i = 0; i < COUNT_OF(foreign); i++)
        if (strncasecmp(name, foreign[i].prefix, strlen(foreign[i].prefix)) == 0)
            return errmsg_set(errmsg, error, "this is a name of %s; the nearest event is %s",
                              foreign[i].tool, foreign[i].nearest);
    if (strpbrk(name, "*?"))
        return errmsg_set(errmsg, error,
                          "wildcards stand for tracepoints, as in sched:*, or for PMUs; to search "
                          "the other names, use 'pmuctl list PATTERN'");

    /* In pmu::EVENT:UMASK only EVENT is compared, since that is the part that was not found. */
    const char *scope = strstr(name, "::");
    const char *start = scope ? scope + 2 : name;
    snprintf(stem, sizeof stem, "%.*s", (int)strcspn(start, ":."), start);
    for (size_t i = 0; catalog_alias_at(catalog, i); i++)
        suggestions_offer(&suggestions, catalog_alias_at(catalog, i)->name);
    generic_list(&all.listing, catalog);
    for (size_t i = 0; i < catalog_size(catalog); i++) {
        const struct source_names *names = &catalog_at(catalog, i)->names;

        for (size_t j = 0; j < names->n_aliases; j++)
            suggestions_offer(&suggestions, names->aliases[j].name);
    }
    libpfm_suggest(&suggestions, catalog);

    /* The tables' names are compared whole, so for a name with a dot they are the better match. */
    struct suggestions whole = {.typed = name};
    tables_suggest(strchr(name, '.') ? &whole : &suggestions, catalog_peek_tables(catalog));

    const bool has_core = catalog_find_kind(catalog, SOURCE_CORE) != NULL;
    errmsg_write(errmsg, "no event has this name%s", has_core ? "" : ", and " EVENT_NO_CORE_PMU);

    const bool has_suggestions = suggestions_append(whole.n_names ? &whole : &suggestions, errmsg);
    if (unknown_blame_tables(name, catalog, errmsg))
        return -ENXIO;
    if (!has_suggestions)
        errmsg_append(errmsg, has_core
                                  ? "; if the CPU has it, give its code as rNNN or PMU/event=N/"
                                  : "; software events such as task-clock work");
    return error;
}

int unknown_explain_pmu(const char *name, const struct catalog *catalog, struct errmsg *errmsg)
{
    struct suggestions suggestions = {.typed = name}, built_in = {.typed = name};
    const struct source *previous = NULL;

    for (size_t i = 0; i < catalog_size(catalog); i++) {
        const struct source *source = catalog_at(catalog, i);

        if (source->kind != SOURCE_PROBE)
            suggestions_offer(&suggestions, source->name);
        if (source->kind != SOURCE_UNCORE)
            suggestions_offer(&built_in, source->name);
    }
    /* A name close to a built-in PMU's is a typo (-ENOENT), so no driver is awaited (-ENXIO). */
    const int error = built_in.n_names ? -ENOENT : -ENXIO;
    errmsg_write(errmsg, "this machine has no PMU '%s'", name);
    if (suggestions_append(&suggestions, errmsg))
        return error;
    for (size_t i = 0; i < catalog_size(catalog); i++) {
        const struct source *source = catalog_at(catalog, i);
        const size_t length = source_family_length(source);

        if (source->kind == SOURCE_PROBE || (previous && source_same_family(previous, source)))
            continue;
        errmsg_append(errmsg, "%s%.*s", previous ? ", " : "; it has ", (int)length, source->name);
        previous = source;
    }
    return error;
}
