/* SPDX-License-Identifier: MIT */
#include "client/cli/run/attr.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/common/alloc.h"

#define BIT(n) (UINT64_C(1) << (n))

/* These end at defer_output, PERF_SAMPLE_WEIGHT_STRUCT and PERF_FORMAT_LOST. */
#define KNOWN_FLAGS (BIT(40) - 1)
#define KNOWN_SAMPLE_TYPES (BIT(25) - 1)
#define KNOWN_READ_FORMATS (BIT(5) - 1)

/* mmap, comm, task, mmap_data, mmap2, context_switch, namespaces, and ksymbol to text_poke. */
#define SIDEBAND_FLAGS                                                                             \
    (BIT(8) | BIT(9) | BIT(13) | BIT(17) | BIT(23) | BIT(26) | (BIT(34) - BIT(28)))

/* A lease has nothing like inherit_thread, remove_on_exec, sigtrap or the deferred call chains. */
#define UNLEASED_FLAGS (ATTR_EXCLUSIVE | (BIT(40) - BIT(35)))

enum {
    SOFTWARE_BPF_OUTPUT = 10,
    EXCLUDES = ATTR_EXCLUDE_USER | ATTR_EXCLUDE_KERNEL | ATTR_EXCLUDE_HV | ATTR_EXCLUDE_IDLE |
               ATTR_EXCLUDE_HOST | ATTR_EXCLUDE_GUEST,
};

int attr_import(struct attr *attr, const uint8_t *bytes, size_t size, const char **why)
{
    *attr = (struct attr){0};
    *why = "its perf_event_attr has a size, or sets a field, that pmuctl does not know";
    if (size < ATTR_SIZE_MIN || size > ATTR_SIZE_MAX)
        return -E2BIG;
    for (size_t b = sizeof *attr; b < size; b++)
        if (bytes[b])
            return -E2BIG;
    memcpy(attr, bytes, size < sizeof *attr ? size : sizeof *attr);
    *why = "its perf_event_attr sets a bit that pmuctl does not know";
    return attr->flags & ~KNOWN_FLAGS || attr->sample_type & ~KNOWN_SAMPLE_TYPES ||
                   attr->read_format & ~KNOWN_READ_FORMATS || attr->reserved || attr->aux_action > 7
               ? -EINVAL
               : 0;
}

static const struct pmu_name *pmu_names_find(const struct pmu_names *pmus, uint64_t type)
{
    for (size_t p = 0; p < pmus->n; p++)
        if (pmus->list[p].type == type)
            return &pmus->list[p];
    return NULL;
}

/* The config1 of a kprobe or a uprobe is a pointer into the tool's memory. */
static bool attr_is_probe(const struct attr *attr, const struct pmu_names *pmus)
{
    const struct pmu_name *pmu = pmu_names_find(pmus, attr->type);

    return pmu && (strcmp(pmu->name, "kprobe") == 0 || strcmp(pmu->name, "uprobe") == 0);
}

static bool attr_is_generic(const struct attr *attr)
{
    return attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE;
}

bool attr_is_native(const struct attr *attr, const struct pmu_names *pmus)
{
    /* On Arm, a generic event's config1 may hold terms beyond `long` and `rdpmc`. */
    const bool has_terms = attr_is_generic(attr) && attr->config1 > 3;

    return has_terms || attr_find_trace_pmu(attr, pmus) || attr->sample_period ||
           attr->flags & (SIDEBAND_FLAGS | UNLEASED_FLAGS) ||
           attr->sample_type & PERF_SAMPLE_BRANCH_STACK || attr->config3 || attr->aux_action ||
           attr->aux_sample_size || attr_is_probe(attr, pmus) ||
           (attr->type == PERF_TYPE_SOFTWARE && attr->config == SOFTWARE_BPF_OUTPUT);
}

const char *attr_find_trace_pmu(const struct attr *attr, const struct pmu_names *pmus)
{
    static const char *const prefixes[] = {"intel_pt", "intel_bts", "cs_etm", "arm_spe"};
    const struct pmu_name *pmu = pmu_names_find(pmus, attr->type);

    for (size_t p = 0; pmu && p < COUNT_OF(prefixes); p++)
        if (strncmp(pmu->name, prefixes[p], strlen(prefixes[p])) == 0)
            return pmu->name;
    return NULL;
}

bool attr_needs_counter(const struct attr *attr, const struct pmu_names *pmus)
{
    return attr->type != PERF_TYPE_SOFTWARE && attr->type != PERF_TYPE_TRACEPOINT &&
           !attr_is_probe(attr, pmus);
}

bool attr_shows_scaling(const struct attr *attr)
{
    return attr->read_format & PERF_FORMAT_TOTAL_TIME_ENABLED &&
           attr->read_format & PERF_FORMAT_TOTAL_TIME_RUNNING;
}

static int generic_name(uint32_t type, uint32_t config, char *name, size_t size)
{
    static const char *const hardware[] = {"cycles",
                                           "instructions",
                                           "cache-references",
                                           "cache-misses",
                                           "branches",
                                           "branch-misses",
                                           "bus-cycles",
                                           "stalled-cycles-frontend",
                                           "stalled-cycles-backend",
                                           "ref-cycles"};
    static const char *const caches[] = {"L1-dcache", "L1-icache", "LLC", "dTLB",
                                         "iTLB",      "branch",    "node"};
    static const char *const accesses[][2] = {
        {"loads", "load-misses"}, {"stores", "store-misses"}, {"prefetches", "prefetch-misses"}};
    const uint32_t cache = config & 0xff, access = config >> 8 & 0xff, result = config >> 16 & 0xff;

    if (type == PERF_TYPE_HARDWARE)
        return config < COUNT_OF(hardware) ? snprintf(name, size, "%s", hardware[config]) : -EINVAL;
    if (cache >= COUNT_OF(caches) || access >= COUNT_OF(accesses) || result > 1)
        return -EINVAL;
    return snprintf(name, size, "%s-%s", caches[cache], accesses[access][result]);
}

/* The upper half of `config` may name a PMU. Without it, a hybrid x86 kernel takes cpu_core. */
static int describe_generic(const struct attr *attr, const struct pmu_names *pmus, char *text)
{
    const uint64_t type = attr->config >> 32;
    const struct pmu_name *pmu = pmu_names_find(pmus, type ? type : PERF_TYPE_RAW);
    char name[40];

    if (type && (!pmu || !pmu->is_core))
        return -ENOENT;
    if (generic_name(attr->type, (uint32_t)attr->config, name, sizeof name) < 0)
        return -EINVAL;
    return pmu && strcmp(pmu->name, "cpu") != 0
               ? snprintf(text, EVENT_TEXT_MAX, "%s/%s/", pmu->name, name)
               : snprintf(text, EVENT_TEXT_MAX, "%s:", name);
}

static int describe_software(const struct attr *attr, char *text)
{
    static const char *const names[] = {
        "cpu-clock",    "task-clock",   "page-faults",      "context-switches", "cpu-migrations",
        "minor-faults", "major-faults", "alignment-faults", "emulation-faults", "dummy"};

    return attr->config < COUNT_OF(names)
               ? snprintf(text, EVENT_TEXT_MAX, "%s:", names[attr->config])
               : snprintf(text, EVENT_TEXT_MAX, "software/config=%" PRIu64 "/", attr->config);
}

static int describe_breakpoint(const struct attr *attr, char *text)
{
    static const char *const accesses[] = {[HW_BREAKPOINT_R] = "r",
                                           [HW_BREAKPOINT_W] = "w",
                                           [HW_BREAKPOINT_RW] = "rw",
                                           [HW_BREAKPOINT_X] = "x"};

    if (attr->bp_type == HW_BREAKPOINT_EMPTY || attr->bp_type >= COUNT_OF(accesses) ||
        !attr->config2)
        return -EINVAL;
    return snprintf(text, EVENT_TEXT_MAX, "mem:%#" PRIx64 "/%" PRIu64 ":%s:", attr->config1,
                    attr->config2, accesses[attr->bp_type]);
}

static int describe_by_pmu(const struct attr *attr, const struct pmu_names *pmus, char *text)
{
    const struct pmu_name *pmu = pmu_names_find(pmus, attr->type);
    const bool is_plain = !attr->config1 && !attr->config2;

    if (attr->type == PERF_TYPE_RAW && is_plain && (!pmu || strcmp(pmu->name, "cpu") == 0))
        return snprintf(text, EVENT_TEXT_MAX, "r%" PRIx64 ":", attr->config);
    /* No Arm PMU has the raw type, but each accepts it. */
    for (size_t p = 0; !pmu && attr->type == PERF_TYPE_RAW && p < pmus->n; p++)
        pmu = pmus->list[p].is_core ? &pmus->list[p] : NULL;
    if (!pmu)
        return -ENOENT;
    if (is_plain || attr->type == PERF_TYPE_TRACEPOINT)
        return snprintf(text, EVENT_TEXT_MAX, "%s/config=%#" PRIx64 "/", pmu->name, attr->config);
    return snprintf(text, EVENT_TEXT_MAX,
                    "%s/config=%#" PRIx64 ",config1=%#" PRIx64 ",config2=%#" PRIx64 "/", pmu->name,
                    attr->config, attr->config1, attr->config2);
}

/* The hypervisor goes with the kernel, since a user who may not count one may not count the other.
 */
static void describe_modifiers(uint64_t flags, bool has_levels, char *text, size_t size)
{
    const bool names_levels =
        has_levels || flags & (ATTR_EXCLUDE_USER | ATTR_EXCLUDE_KERNEL | ATTR_EXCLUDE_HV);
    const bool user = names_levels && !(flags & ATTR_EXCLUDE_USER);
    const bool kernel = names_levels && !(flags & ATTR_EXCLUDE_KERNEL);
    const bool hypervisor = kernel ? !(flags & ATTR_EXCLUDE_HV) : names_levels && !user;

    snprintf(text, size, "%s%s%s%s%s%s%.*s", user ? "u" : "", kernel ? "k" : "",
             hypervisor ? "h" : "", flags & ATTR_EXCLUDE_GUEST ? "" : "G",
             flags & ATTR_EXCLUDE_HOST ? "" : "H", flags & ATTR_EXCLUDE_IDLE ? "I" : "",
             (int)(flags >> ATTR_PRECISE_SHIFT & 3), "ppp");
}

static bool attr_has_levels(const struct attr *attr, const struct pmu_names *pmus)
{
    const struct pmu_name *pmu = pmu_names_find(pmus, attr->type);

    return attr->type < PERF_TYPE_MAX || (pmu && pmu->is_core);
}

int attr_describe(const struct attr *attr, const struct pmu_names *pmus, char text[EVENT_TEXT_MAX])
{
    int length;

    if (attr->flags & ATTR_EXCLUDE_HOST && attr->flags & ATTR_EXCLUDE_GUEST)
        return -EINVAL;
    if (attr_is_generic(attr))
        length = describe_generic(attr, pmus, text);
    else if (attr->type == PERF_TYPE_SOFTWARE)
        length = describe_software(attr, text);
    else if (attr->type == PERF_TYPE_BREAKPOINT)
        length = describe_breakpoint(attr, text);
    else
        length = describe_by_pmu(attr, pmus, text);
    if (length < 0)
        return length;
    /* An uncore PMU counts no mode in particular, and needs no right to kernel mode. */
    if (attr_has_levels(attr, pmus) || attr->flags & EXCLUDES)
        describe_modifiers(attr->flags, attr_has_levels(attr, pmus), text + length,
                           EVENT_TEXT_MAX - (size_t)length);
    return 0;
}

int attr_describe_counter(const struct attr *attr, const struct pmu_names *pmus,
                          char text[EVENT_TEXT_MAX])
{
    struct attr plain = *attr;

    if (attr_has_levels(attr, pmus) && attr->type != PERF_TYPE_BREAKPOINT)
        plain.flags =
            (plain.flags & ~(uint64_t)EXCLUDES) | ATTR_EXCLUDE_KERNEL | ATTR_EXCLUDE_GUEST;
    return attr_describe(&plain, pmus, text);
}
