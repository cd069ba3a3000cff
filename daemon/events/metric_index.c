/* SPDX-License-Identifier: MIT */
#include "daemon/events/metric_index.h"

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

#define METRIC(name_, expression_, groups_, unit_, description_, file_)                            \
    {                                                                                              \
        .name = (name_), .pmu = "", .expression = (expression_), .groups = (groups_),              \
        .description = (description_), .long_description = "", .scale_unit = (unit_),              \
        .constraint = "", .file = (file_)                                                          \
    }
#define TOPDOWN(level, name, slots, what)                                                          \
    METRIC("tma_" name,                                                                            \
           "(" slots ") / (topdown\\-retiring + topdown\\-bad\\-spec + topdown\\-fe\\-bound + "    \
           "topdown\\-be\\-bound)",                                                                \
           "TopdownL" #level, "100%", "The share of pipeline slots " what, "built in")

/* The kernel's top-down events give these two levels on a CPU for which no table has them. */
static const struct table_metric builtin[] = {
    TOPDOWN(1, "backend_bound", "topdown\\-be\\-bound", "that the back end could not take"),
    TOPDOWN(1, "bad_speculation", "topdown\\-bad\\-spec", "wasted on wrong speculation"),
    TOPDOWN(1, "frontend_bound", "topdown\\-fe\\-bound", "that the front end left empty"),
    TOPDOWN(1, "retiring", "topdown\\-retiring", "whose operations retired"),
    TOPDOWN(2, "branch_mispredicts", "topdown\\-br\\-mispredict", "lost to mispredicted branches"),
    TOPDOWN(2, "core_bound", "max(0, topdown\\-be\\-bound - topdown\\-mem\\-bound)",
            "stalled in the back end, but not on memory"),
    TOPDOWN(2, "fetch_bandwidth", "max(0, topdown\\-fe\\-bound - topdown\\-fetch\\-lat)",
            "left empty by too narrow a fetch"),
    TOPDOWN(2, "fetch_latency", "topdown\\-fetch\\-lat", "left empty while a fetch was late"),
    TOPDOWN(2, "heavy_operations", "topdown\\-heavy\\-ops", "that retired heavy operations"),
    TOPDOWN(2, "light_operations", "max(0, topdown\\-retiring - topdown\\-heavy\\-ops)",
            "that retired light operations"),
    TOPDOWN(2, "machine_clears", "max(0, topdown\\-bad\\-spec - topdown\\-br\\-mispredict)",
            "lost to machine clears"),
    TOPDOWN(2, "memory_bound", "topdown\\-mem\\-bound", "stalled on memory"),
};

enum {
    BUILTIN_LEVEL_1 = 4,
};

/* Returns the field that a key such as NAME.unit sets, or NULL if the key is a metric's name. */
static const char **metric_find_field(struct table_metric *metric, const char *key)
{
    const char *suffix = strrchr(key, '.');

    return !suffix                                   ? NULL
           : strcasecmp(suffix, ".unit") == 0        ? &metric->scale_unit
           : strcasecmp(suffix, ".groups") == 0      ? &metric->groups
           : strcasecmp(suffix, ".description") == 0 ? &metric->description
                                                     : NULL;
}

const struct table_metric *metric_index_find_own(const struct metric_index *index, const char *name)
{
    for (size_t i = 0; i < index->n_own; i++)
        if (strcasecmp(index->own[i].name, name) == 0)
            return &index->own[i];
    return NULL;
}

int metric_index_init(struct metric_index *index, const struct metric_site *site,
                      struct errmsg *errmsg)
{
    const struct event_alias *const keys = site->keys;

    *index = (struct metric_index){.catalog = site->catalog};
    if (!ARRAY_NEW(index->own, site->n_keys))
        return errmsg_no_memory(errmsg);
    for (size_t k = 0; k < site->n_keys; k++)
        if (!metric_find_field(index->own, keys[k].name))
            index->own[index->n_own++] = (struct table_metric)METRIC(
                keys[k].name, keys[k].text, "", "", keys[k].text, keys[k].origin);
    for (size_t k = 0; k < site->n_keys; k++) {
        if (!metric_find_field(index->own, keys[k].name))
            continue;
        AUTO(free_memory)
        char *name = strndup(keys[k].name, (size_t)(strrchr(keys[k].name, '.') - keys[k].name));
        if (!name)
            return errmsg_no_memory(errmsg);

        const struct table_metric *metric = metric_index_find_own(index, name);
        if (!metric)
            return errmsg_set(errmsg, -EINVAL, "%s: %s describes no metric; add '%s = EXPRESSION'",
                              keys[k].origin, keys[k].name, name);
        *metric_find_field(&index->own[metric - index->own], keys[k].name) = keys[k].text;
    }
    return 0;
}

void metric_index_clear(struct metric_index *index)
{
    free(index->own);
}

int metric_index_load(struct metric_index *index, struct errmsg *errmsg)
{
    const struct source *core = catalog_find(index->catalog, "cpu");
    const struct tables *tables;

    if (index->tables)
        return 0;
    const int error = catalog_tables(index->catalog, &tables, errmsg);
    if (error)
        return error;
    index->tables = tables;
    for (size_t i = 0; i < tables->n_metrics; i++)
        if (metric_is_in_group(&tables->metrics[i], "TopdownL1"))
            return 0;
    if (core && source_find_alias(core, "topdown-be-bound"))
        index->n_builtin =
            source_find_alias(core, "topdown-mem-bound") ? COUNT_OF(builtin) : BUILTIN_LEVEL_1;
    return 0;
}

const struct table_metric *metric_index_at(const struct metric_index *index, size_t position)
{
    const size_t n_vendor = index->tables ? index->tables->n_metrics : 0;

    if (position < index->n_own)
        return &index->own[position];
    position -= index->n_own;
    if (position < n_vendor)
        return &index->tables->metrics[position];
    return position - n_vendor < index->n_builtin ? &builtin[position - n_vendor] : NULL;
}

const char *metric_core_type(const struct table_metric *metric)
{
    return strncmp(metric->pmu, "cpu_", 4) == 0 && strlen(metric->pmu) < 64 ? metric->pmu : "";
}

/* Moves `*at` to the next name in a list of groups, and returns its length or 0 at the end. */
static size_t groups_next(const char **at)
{
    *at += strspn(*at, ";, ");
    return strcspn(*at, ";, ");
}

bool metric_is_in_group(const struct table_metric *metric, const char *group)
{
    const size_t wanted = strlen(group);
    const char *at = metric->groups;

    for (size_t length; (length = groups_next(&at)); at += length) {
        if (length == wanted && strncasecmp(at, group, length) == 0)
            return true;
        /* AMD's tables call the top-down levels PipelineL1 and PipelineL2. */
        if (wanted == 9 && length == 10 && strncasecmp(group, "TopdownL", 8) == 0 &&
            strncmp(at, "PipelineL", 9) == 0 && at[9] == group[8])
            return true;
    }
    return false;
}

static void metric_index_list_group(const struct metric_index *index, struct listing *listing,
                                    const char *group)
{
    const struct table_metric *metric;
    struct errmsg members = {""};
    const char *last = "";

    for (size_t i = 0; (metric = metric_index_at(index, i)); i++) {
        if (!metric_is_in_group(metric, group))
            continue;
        if (strlen(members.text) + strlen(metric->name) + sizeof ", , ..." > sizeof members.text) {
            errmsg_append(&members, ", ...");
            break;
        }
        if (strcmp(last, metric->name) != 0)
            errmsg_append(&members, "%s%s", *last ? ", " : "", metric->name);
        last = metric->name;
    }
    struct pmuc_event_info info = {
        .name = group, .description = members.text, .definition = members.text};
    for (size_t i = 0; i < index->tables->n_groups; i++)
        if (strcasecmp(index->tables->groups[i].name, group) == 0)
            info.long_description = index->tables->groups[i].description;
    listing_offer_entry(listing, NAME_METRIC_GROUP, group, info);
}

struct group_name {
    char text[64];
};

static int group_name_compare(const void *a, const void *b)
{
    return strcasecmp(((const struct group_name *)a)->text, ((const struct group_name *)b)->text);
}

static int metric_index_list_groups(const struct metric_index *index, struct listing *listing,
                                    struct errmsg *errmsg)
{
    AUTO(free_memory) struct group_name *names = NULL;
    const struct table_metric *metric;
    size_t n = 0;

    for (size_t i = 0; (metric = metric_index_at(index, i)); i++) {
        const char *at = metric->groups;

        for (size_t length; (length = groups_next(&at)); at += length) {
            if (!ARRAY_GROW(names, n))
                return errmsg_no_memory(errmsg);
            snprintf(names[n++].text, sizeof names->text, "%.*s", (int)length, at);
        }
    }
    if (n > 0)
        qsort(names, n, sizeof *names, group_name_compare);
    for (size_t i = 0; i < n; i++)
        if (i == 0 || group_name_compare(&names[i - 1], &names[i]) != 0)
            metric_index_list_group(index, listing, names[i].text);
    return 0;
}

int metric_list(struct listing *listing, const struct metric_site *site, struct errmsg *errmsg)
{
    AUTO(metric_index_clear) struct metric_index index = {0};
    const struct table_metric *metric;

    if (!listing_wants(listing, NAME_METRIC) && !listing_wants(listing, NAME_METRIC_GROUP))
        return 0;
    int error = metric_index_init(&index, site, errmsg);
    if (!error)
        error = metric_index_load(&index, errmsg);
    if (error)
        return error;
    for (size_t i = 0; (metric = metric_index_at(&index, i)); i++)
        if (i < index.n_own || !metric_index_find_own(&index, metric->name))
            listing_offer_entry(
                listing, NAME_METRIC, metric->name,
                (struct pmuc_event_info){.name = metric->name,
                                         .description = metric->description,
                                         .long_description = metric->long_description,
                                         .pmu = metric->pmu,
                                         .definition = metric->expression});
    return listing_wants(listing, NAME_METRIC_GROUP)
               ? metric_index_list_groups(&index, listing, errmsg)
               : 0;
}
