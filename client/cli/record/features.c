/* SPDX-License-Identifier: MIT */
#include "client/cli/record/features.h"

#include <glob.h>
#include <string.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "client/cli/common/procfs.h"
#include "proto/deadline.h"

#define CPUS "/sys/devices/system/cpu"
#define NODES "/sys/devices/system/node"
#define PMUS "/sys/bus/event_source/devices"

struct line {
    char text[4096];
};

/* A counted list, as most features have. */
struct list {
    struct blob items;
    uint32_t count;
};

/* Returns the first line of the file at the formatted path, or "". */
#define line_read(line, ...) line_cut(file_read((line)->text, sizeof(line)->text, __VA_ARGS__))
static char *line_cut(char *text)
{
    text[strcspn(text, "\n")] = '\0';
    return text;
}

static uint32_t number_or(const char *text, uint32_t absent)
{
    return *text ? (uint32_t)strtol(text, NULL, 10) : absent;
}

/* Returns what follows `key` and its colon in `text`, up to the end of the line, or "". */
static const char *value_after(const char *text, const char *key, struct line *value)
{
    const char *at = strstr(text, key);

    at = at ? at + strlen(key) : "";
    snprintf(value->text, sizeof value->text, "%s", at + strspn(at, " \t:"));
    return line_cut(value->text);
}

/* The caller passes the result to globfree(). */
#define paths_find(...) paths_find_owned(xasprintf(__VA_ARGS__))
static glob_t paths_find_owned(char *pattern)
{
    glob_t found = {0};

    glob(pattern, 0, NULL, &found);
    free(pattern);
    return found;
}

static const char *path_leaf(const char *path)
{
    return strrchr(path, '/') + 1;
}

static struct blob *list_next(struct list *list)
{
    list->count++;
    return &list->items;
}

static void list_flush(struct list *list, struct blob *out)
{
    blob_add_32(out, list->count);
    blob_add(out, list->items.bytes, list->items.length);
    blob_clear(&list->items);
}

struct blob *features_begin(struct features *features, enum feature feature)
{
    features->bits |= UINT64_C(1) << feature;
    return &features->sections[feature];
}

/* `perf data convert` crashes without either feature, so both are written even if empty. */
static void describe_cpu(struct features *features, const char *arch)
{
    struct line info, vendor, family, model, stepping;

    file_read(info.text, sizeof info.text, "/proc/cpuinfo");
    blob_add_string(features_begin(features, FEATURE_CPU_DESCRIPTION),
                    *value_after(info.text, "\nmodel name", &model) ? model.text : arch);

    char *id =
        *value_after(info.text, "\nvendor_id", &vendor)
            ? xasprintf("%s,%s,%s,%s", vendor.text, value_after(info.text, "\ncpu family", &family),
                        value_after(info.text, "\nmodel\t", &model),
                        value_after(info.text, "\nstepping", &stepping))
            : xasprintf("%s", line_read(&model, CPUS "/cpu0/regs/identification/midr_el1"));
    blob_add_string(features_begin(features, FEATURE_CPU_ID), id);
    free(id);
}

/* Appends the distinct values of a topology file. Only a list's first CPU contributes that list. */
static void add_siblings(struct blob *out, uint32_t n_cpus, const char *file)
{
    struct list lists = {0};
    struct line line;

    for (uint32_t cpu = 0; cpu < n_cpus; cpu++)
        if (number_or(line_read(&line, CPUS "/cpu%u/topology/%s", cpu, file), UINT32_MAX) == cpu)
            blob_add_string(list_next(&lists), line.text);
    list_flush(&lists, out);
}

static void add_topology_id(struct blob *out, uint32_t cpu, const char *file)
{
    struct line line;

    blob_add_32(out, number_or(line_read(&line, CPUS "/cpu%u/topology/%s", cpu, file), UINT32_MAX));
}

static void describe_topology(struct blob *out, uint32_t n_cpus)
{
    add_siblings(out, n_cpus, "core_siblings_list");
    add_siblings(out, n_cpus, "thread_siblings_list");
    for (uint32_t cpu = 0; cpu < n_cpus; cpu++) {
        add_topology_id(out, cpu, "core_id");
        add_topology_id(out, cpu, "physical_package_id");
    }
    add_siblings(out, n_cpus, "die_cpus_list");
    for (uint32_t cpu = 0; cpu < n_cpus; cpu++)
        add_topology_id(out, cpu, "die_id");
}

static void describe_caches(struct blob *out, uint32_t n_cpus)
{
    static const char *const numbers[] = {"level", "coherency_line_size", "number_of_sets",
                                          "ways_of_associativity"};
    static const char *const texts[] = {"type", "size", "shared_cpu_list"};
    enum {
        INDEXES_MAX = 8
    };
    struct list caches = {0};
    struct line line;

#define CACHE_FILE(name) line_read(&line, CPUS "/cpu%u/cache/index%u/%s", cpu, index, name)
    for (uint32_t index = 0; index < INDEXES_MAX; index++) {
        for (uint32_t cpu = 0; cpu < n_cpus; cpu++) {
            if (number_or(CACHE_FILE("shared_cpu_list"), UINT32_MAX) != cpu)
                continue;

            struct blob *cache = list_next(&caches);
            for (size_t i = 0; i < COUNT_OF(numbers); i++)
                blob_add_32(cache, number_or(CACHE_FILE(numbers[i]), 0));
            for (size_t i = 0; i < COUNT_OF(texts); i++)
                blob_add_string(cache, CACHE_FILE(texts[i]));
        }
    }
#undef CACHE_FILE
    blob_add_32(out, 1); /* the version */
    list_flush(&caches, out);
}

/* Appends a bitmap of the node's memory blocks, after its size in bits, twice. */
static void add_memory_blocks(struct blob *out, const char *node)
{
    glob_t blocks = paths_find("%s/memory[0-9]*", node);
    uint64_t *words = NULL;
    size_t n_words = 0;

    for (size_t i = 0; i < blocks.gl_pathc; i++) {
        const uint32_t block = number_or(path_leaf(blocks.gl_pathv[i]) + strlen("memory"), 0);

        while (n_words <= block / 64)
            ARRAY_APPEND(words, n_words, 0);
        words[block / 64] |= UINT64_C(1) << block % 64;
    }
    blob_add_64(out, 64 * n_words);
    blob_add_64(out, 64 * n_words);
    blob_add(out, words, n_words * sizeof *words);
    free(words);
    globfree(&blocks);
}

static void describe_nodes(struct features *features)
{
    glob_t nodes = paths_find(NODES "/node[0-9]*");
    struct blob *numa = features_begin(features, FEATURE_NUMA_TOPOLOGY), *blocks = NULL;
    struct line line, value;

    blob_add_32(numa, (uint32_t)nodes.gl_pathc);
    if (nodes.gl_pathc && *line_read(&line, "/sys/devices/system/memory/block_size_bytes")) {
        blocks = features_begin(features, FEATURE_MEMORY_TOPOLOGY);
        blob_add_64(blocks, 1); /* the version */
        blob_add_64(blocks, strtoull(line.text, NULL, 16));
        blob_add_64(blocks, nodes.gl_pathc);
    }
    for (size_t i = 0; i < nodes.gl_pathc; i++) {
        const char *path = nodes.gl_pathv[i];
        const uint32_t node = number_or(path_leaf(path) + strlen("node"), 0);

        file_read(line.text, sizeof line.text, "%s/meminfo", path);
        blob_add_32(numa, node);
        blob_add_64(numa, strtoull(value_after(line.text, "MemTotal", &value), NULL, 10));
        blob_add_64(numa, strtoull(value_after(line.text, "MemFree", &value), NULL, 10));
        blob_add_string(numa, line_read(&line, "%s/cpulist", path));
        if (blocks) {
            blob_add_64(blocks, node);
            add_memory_blocks(blocks, path);
        }
    }
    globfree(&nodes);
}

static struct list pmu_caps(const char *pmu)
{
    glob_t files = paths_find("%s/caps/*", pmu);
    struct list caps = {0};
    struct line line;

    for (size_t i = 0; i < files.gl_pathc; i++) {
        blob_add_string(list_next(&caps), path_leaf(files.gl_pathv[i]));
        blob_add_string(&caps.items, line_read(&line, "%s", files.gl_pathv[i]));
    }
    globfree(&files);
    return caps;
}

static void describe_pmus(struct features *features)
{
    glob_t pmus = paths_find(PMUS "/*");
    struct list types = {0}, hybrid = {0}, with_caps = {0};
    struct line line;

    for (size_t i = 0; i < pmus.gl_pathc; i++) {
        const char *path = pmus.gl_pathv[i], *name = path_leaf(path);
        struct list caps = pmu_caps(path);

        blob_add_32(list_next(&types), number_or(line_read(&line, "%s/type", path), 0));
        blob_add_string(&types.items, name);
        if (strncmp(name, "cpu_", strlen("cpu_")) == 0 && *line_read(&line, "%s/cpus", path)) {
            blob_add_string(list_next(&hybrid), name);
            blob_add_string(&hybrid.items, line.text);
        }
        if (caps.count && strcmp(name, "cpu") == 0) {
            list_flush(&caps, features_begin(features, FEATURE_CPU_PMU_CAPS));
        } else if (caps.count) {
            list_flush(&caps, list_next(&with_caps));
            blob_add_string(&with_caps.items, name);
        }
    }
    globfree(&pmus);
    list_flush(&types, features_begin(features, FEATURE_PMU_MAPPINGS));
    if (hybrid.count)
        list_flush(&hybrid, features_begin(features, FEATURE_HYBRID_TOPOLOGY));
    if (with_caps.count)
        list_flush(&with_caps, features_begin(features, FEATURE_PMU_CAPS));
}

/* The pair of readings lets `perf script -F tod` print the time of day. */
static void describe_clock(struct features *features)
{
    struct blob *data = features_begin(features, FEATURE_CLOCK_DATA);
    struct timespec time;

    clock_getres(CLOCK_MONOTONIC, &time);
    blob_add_64(features_begin(features, FEATURE_CLOCK_RESOLUTION), (uint64_t)time.tv_nsec);
    blob_add_32(data, 1); /* the version */
    blob_add_32(data, CLOCK_MONOTONIC);
    clock_gettime(CLOCK_REALTIME, &time);
    blob_add_64(data, (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec);
    blob_add_64(data, monotonic_ns());
}

void features_describe_machine(struct features *features)
{
    const uint32_t n_cpus = (uint32_t)sysconf(_SC_NPROCESSORS_CONF);
    struct blob *cpus = features_begin(features, FEATURE_CPU_COUNTS);
    struct utsname system = {0};

    uname(&system);
    blob_add_string(features_begin(features, FEATURE_HOSTNAME), system.nodename);
    blob_add_string(features_begin(features, FEATURE_OS_RELEASE), system.release);
    blob_add_string(features_begin(features, FEATURE_VERSION), "pmuctl " PMUBROKER_VERSION);
    blob_add_string(features_begin(features, FEATURE_ARCH), system.machine);
    blob_add_32(cpus, n_cpus);
    blob_add_32(cpus, (uint32_t)sysconf(_SC_NPROCESSORS_ONLN));
    blob_add_64(features_begin(features, FEATURE_MEMORY),
                (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / 1024);
    describe_cpu(features, system.machine);
    describe_topology(features_begin(features, FEATURE_CPU_TOPOLOGY), n_cpus);
    describe_caches(features_begin(features, FEATURE_CACHES), n_cpus);
    describe_nodes(features);
    describe_pmus(features);
    describe_clock(features);
}
