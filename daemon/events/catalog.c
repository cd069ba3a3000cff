/* SPDX-License-Identifier: MIT */
#include "daemon/events/catalog.h"

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/base/time.h"
#include "daemon/events/sysfs.h"
#include "daemon/events/topology.h"

struct catalog {
    struct source **sources; /* the first entries are the `builtins` */
    size_t n_sources;
    struct source *gone; /* removed PMUs, kept because leases may still point to them */
    char *sysfs;
    struct topology *topology; /* loaded on first use */
    const struct event_alias *aliases;
    size_t n_aliases;
    const struct table_search *table_search;
    struct table_reader *table_reader;
    const struct tables *tables; /* read on first use */
};

static const struct {
    const char *name;
    uint32_t type;
    enum source_kind kind;
} builtins[] = {
    {"software", PERF_TYPE_SOFTWARE, SOURCE_SOFTWARE},
    {"tracepoint", PERF_TYPE_TRACEPOINT, SOURCE_TRACEPOINT},
    {"breakpoint", PERF_TYPE_BREAKPOINT, SOURCE_BREAKPOINT},
};

int catalog_new(struct catalog **catalog)
{
    *catalog = calloc(1, sizeof **catalog);
    if (!*catalog)
        return -ENOMEM;
    for (size_t i = 0; i < COUNT_OF(builtins); i++) {
        const int err = catalog_add_source(*catalog, builtins[i].name, builtins[i].type,
                                           builtins[i].kind, NULL, NULL);

        if (err) {
            catalog_free(TAKE(*catalog));
            return err;
        }
    }
    return 0;
}

void catalog_free(struct catalog *catalog)
{
    if (!catalog)
        return;
    for (size_t i = 0; i < catalog->n_sources; i++)
        source_free(catalog->sources[i]);
    for (struct source *next; catalog->gone; catalog->gone = next) {
        next = catalog->gone->next_gone;
        source_free(catalog->gone);
    }
    free(catalog->sources);
    free(catalog->sysfs);
    free(catalog->topology);
    tables_free(catalog->tables);
    free(catalog);
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static int catalog_read_source(struct catalog *catalog, int devices, const char *name)
{
    enum source_kind kind;
    struct source *source;
    struct cpuset cpus;
    uint32_t type;
    int err = sysfs_read_type(devices, name, &type, &kind);

    if (err)
        return err;
    err = sysfs_read_cpus(devices, name, kind, &cpus);
    if (err && err != -ENOENT)
        return err;
    err = catalog_add_source(catalog, name, type, kind, err ? NULL : &cpus, &source);
    if (err)
        return err;
    sysfs_read_settings(catalog->sysfs, devices, source);
    return sysfs_read_names(devices, source);
}

static int catalog_scan(struct catalog *catalog)
{
    AUTO(close_fd) int devices = sysfs_open_devices(catalog->sysfs);
    struct dirent **entries;
    int result = 0;

    if (devices < 0)
        return devices;
    /* The PMUs are sorted so that an event's parts have the same order on every start. */
    const int n_entries = scandirat(devices, ".", &entries, is_visible, versionsort);
    if (n_entries < 0)
        return -errno;
    for (int i = 0; i < n_entries; i++) {
        const int err = catalog_read_source(catalog, devices, entries[i]->d_name);

        /* A PMU that is malformed, or whose module was just unloaded, is skipped. */
        if (err == -ENOMEM || err == -EMFILE || err == -ENFILE)
            result = err;
        free(entries[i]);
    }
    free(entries);
    return result;
}

int catalog_load(struct catalog **catalog, const char *sysfs, struct errmsg *errmsg)
{
    if (catalog_new(catalog))
        return errmsg_no_memory(errmsg);
    (*catalog)->sysfs = strdup(sysfs);

    const int err = (*catalog)->sysfs ? catalog_scan(*catalog) : -ENOMEM;
    if (!err)
        return 0;
    catalog_free(TAKE(*catalog));
    return errmsg_set(
        errmsg, err, "cannot read the PMUs in %s/bus/event_source/devices: %s%s", sysfs,
        strerror(-err),
        err == -ENOENT ? "; mount sysfs, and use a kernel built with CONFIG_PERF_EVENTS" : "");
}

void catalog_refresh(struct catalog *catalog)
{
    AUTO(close_fd) int devices = catalog->sysfs ? sysfs_open_devices(catalog->sysfs) : -1;

    free(TAKE(catalog->topology));
    for (size_t i = 0; devices >= 0 && i < catalog->n_sources; i++) {
        struct source *source = catalog->sources[i];
        struct cpuset cpus;

        if (source->has_cpus && sysfs_read_cpus(devices, source->name, source->kind, &cpus) == 0)
            source->cpus = cpus;
        sysfs_read_settings(catalog->sysfs, devices, source);
    }
}

void catalog_set_rotation(struct catalog *catalog, const struct source *source, uint64_t rotation)
{
    for (size_t i = 0; i < catalog->n_sources; i++)
        if (catalog->sources[i] == source)
            catalog->sources[i]->rotation = rotation;
}

static size_t catalog_index(const struct catalog *catalog, const char *name)
{
    size_t i = 0;

    while (i < catalog->n_sources && strcasecmp(catalog->sources[i]->name, name) != 0)
        i++;
    return i;
}

static struct source *catalog_take(struct catalog *catalog, size_t index)
{
    struct source *source = catalog->sources[index];

    memmove(&catalog->sources[index], &catalog->sources[index + 1],
            (--catalog->n_sources - index) * sizeof(struct source *));
    return source;
}

void catalog_remove_source(struct catalog *catalog, const char *name)
{
    struct source *source = catalog_take(catalog, catalog_index(catalog, name));

    source->is_gone = true;
    source->next_gone = catalog->gone;
    catalog->gone = source;
}

/* The kernel numbers a PMU when it registers, so a PMU whose type has changed is a new one. */
int catalog_rescan(struct catalog *catalog)
{
    struct catalog *now;
    struct errmsg unused;
    int err = catalog->sysfs ? catalog_load(&now, catalog->sysfs, &unused) : 0;

    if (err || !catalog->sysfs)
        return err;
    for (size_t i = catalog->n_sources; i-- > COUNT_OF(builtins);) {
        struct source *old = catalog->sources[i];
        const size_t index = catalog_index(now, old->name);
        struct source *same = index < now->n_sources ? now->sources[index] : NULL;

        if (!same || same->type != old->type || same->kind != old->kind) {
            catalog_remove_source(catalog, old->name);
            continue;
        }
        const struct source_names names = old->names;
        old->names = same->names;
        same->names = names;
        source_free(catalog_take(now, index));
    }
    while (!err && now->n_sources > COUNT_OF(builtins)) {
        if (ARRAY_GROW(catalog->sources, catalog->n_sources))
            catalog->sources[catalog->n_sources++] = catalog_take(now, COUNT_OF(builtins));
        else
            err = -ENOMEM;
    }
    catalog_free(now);
    catalog_refresh(catalog);
    return err;
}

int catalog_find_reader(struct catalog *catalog, const struct source *source, int cpu)
{
    int reader = -1;

    if (cpuset_has(&source->cpus, cpu))
        return cpu;
    /* A simulated machine's cpumask has the first CPU of each package. */
    if (!catalog->sysfs) {
        cpuset_each(first, &source->cpus)
            reader = first < cpu ? first : reader;
        return reader;
    }
    if (!catalog->topology)
        catalog->topology = topology_load(catalog->sysfs);
    return catalog->topology ? topology_find_reader(catalog->topology, &source->cpus, cpu) : -1;
}

int catalog_add_source(struct catalog *catalog, const char *name, uint32_t type,
                       enum source_kind kind, const struct cpuset *cpus, struct source **source)
{
    const size_t index = catalog_index(catalog, name);

    if (!*name || strlen(name) >= sizeof(*source)->name)
        return -EINVAL;
    if (index >= catalog->n_sources) {
        struct source *made =
            ARRAY_GROW(catalog->sources, catalog->n_sources) ? calloc(1, sizeof *made) : NULL;

        if (!made)
            return -ENOMEM;
        snprintf(made->name, sizeof made->name, "%s", name);
        made->rotation = 4 * MILLISECOND; /* the kernel's default at 250 Hz */
        catalog->sources[catalog->n_sources++] = made;
    } else if (index >= COUNT_OF(builtins) || kind != builtins[index].kind) {
        return -EEXIST;
    }

    struct source *added = catalog->sources[index];
    added->type = type;
    added->kind = kind;
    added->has_cpus = cpus != NULL;
    added->cpus = cpus ? *cpus : (struct cpuset){0};
    if (source)
        *source = added;
    return 0;
}

void catalog_set_aliases(struct catalog *catalog, const struct event_alias *aliases, size_t n)
{
    catalog->aliases = aliases;
    catalog->n_aliases = n;
}

const struct event_alias *catalog_alias_at(const struct catalog *catalog, size_t index)
{
    return index < catalog->n_aliases ? &catalog->aliases[index] : NULL;
}

const struct event_alias *catalog_find_alias(const struct catalog *catalog, const char *name)
{
    for (size_t i = 0; i < catalog->n_aliases; i++)
        if (strcasecmp(catalog->aliases[i].name, name) == 0)
            return &catalog->aliases[i];
    return NULL;
}

size_t catalog_size(const struct catalog *catalog)
{
    return catalog->n_sources;
}

const struct source *catalog_at(const struct catalog *catalog, size_t index)
{
    return index < catalog->n_sources ? catalog->sources[index] : NULL;
}

const struct source *catalog_find(const struct catalog *catalog, const char *name)
{
    return catalog_at(catalog, catalog_index(catalog, name));
}

size_t catalog_count_kind(const struct catalog *catalog, enum source_kind kind)
{
    size_t count = 0;

    for (size_t i = 0; i < catalog->n_sources; i++)
        count += catalog->sources[i]->kind == kind;
    return count;
}

const struct source *catalog_find_kind(const struct catalog *catalog, enum source_kind kind)
{
    for (size_t i = 0; i < catalog->n_sources; i++)
        if (catalog->sources[i]->kind == kind)
            return catalog->sources[i];
    return NULL;
}

const char *catalog_sysfs(const struct catalog *catalog)
{
    return catalog->sysfs;
}

void catalog_set_table_search(struct catalog *catalog, const struct table_search *search)
{
    catalog->table_search = search;
    tables_free(TAKE(catalog->tables));
}

void catalog_set_table_reader(struct catalog *catalog, struct table_reader *reader)
{
    catalog->table_reader = reader;
}

const char *catalog_forced_cpuid(const struct catalog *catalog)
{
    return catalog->table_search ? catalog->table_search->cpuid : NULL;
}

void catalog_replace_tables(struct catalog *catalog, const struct tables *tables)
{
    if (tables->is_damaged && !(catalog->tables && catalog->tables->is_damaged))
        log_warning("%s", tables->problem.text);
    tables_free(catalog->tables);
    catalog->tables = tables;
}

const struct tables *catalog_peek_tables(const struct catalog *catalog)
{
    return table_search_is_empty(catalog->table_search) ? &tables_none : catalog->tables;
}

static int catalog_read_tables(const struct catalog *catalog, bool whole,
                               const struct tables **tables, struct errmsg *errmsg)
{
    struct table_reader *reader = catalog->table_reader;

    *tables = catalog_peek_tables(catalog);
    if (*tables && (!whole || (*tables)->is_whole))
        return 0;
    if (reader && reader->start(reader, catalog->table_search, whole))
        return errmsg_set(errmsg, -EINPROGRESS, "perf's event tables are being read");
    /* The tables are a cache of files, so filling it changes nothing that a caller can see. */
    catalog_replace_tables((struct catalog *)catalog, tables_read(catalog->table_search, true));
    *tables = catalog->tables;
    return 0;
}

int catalog_tables(const struct catalog *catalog, const struct tables **tables,
                   struct errmsg *errmsg)
{
    return catalog_read_tables(catalog, true, tables, errmsg);
}

int catalog_core_tables(const struct catalog *catalog, const struct tables **tables,
                        struct errmsg *errmsg)
{
    return catalog_read_tables(catalog, false, tables, errmsg);
}
