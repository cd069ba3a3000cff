/* SPDX-License-Identifier: MIT */
#include "daemon/events/literal.h"

#include <limits.h>
#include <math.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "daemon/base/cleanup.h"
#include "daemon/events/sysfs.h"

#define CPUS "devices/system/cpu/"

static bool catalog_read(const struct catalog *catalog, const char *file, struct cpuset_text *text)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/%s", catalog_sysfs(catalog), file);
    return sysfs_read(AT_FDCWD, path, text->text, sizeof text->text) == 0;
}

static bool catalog_read_cpus(const struct catalog *catalog, const char *file, struct cpuset *cpus)
{
    struct cpuset_text text;

    return catalog_read(catalog, file, &text) && cpuset_parse(cpus, text.text) == 0;
}

static double count_cpus(const struct catalog *catalog, const char *file)
{
    struct cpuset cpus;

    return catalog_read_cpus(catalog, file, &cpus) ? (double)cpuset_count(&cpus) : NAN;
}

/* Counts the different lists that the online CPUs have in one file of their topology. */
static double count_domains(const struct catalog *catalog, const char *file)
{
    struct cpuset left, members;
    unsigned count = 0;
    char path[128];

    if (!catalog_read_cpus(catalog, CPUS "online", &left))
        return NAN;
    cpuset_each(cpu, &left) {
        snprintf(path, sizeof path, CPUS "cpu%d/topology/%s", cpu, file);
        if (!catalog_read_cpus(catalog, path, &members))
            return NAN;
        cpuset_subtract(&left, &members);
        count++;
    }
    return count;
}

static double read_flag(const struct catalog *catalog, const char *file)
{
    struct cpuset_text text;

    return catalog_read(catalog, file, &text) && *text.text == '1';
}

static double find_file(const struct catalog *catalog, const char *file)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/%s", catalog_sysfs(catalog), file);
    return access(path, F_OK) == 0;
}

static double read_capability(const struct catalog *catalog, const char *file)
{
    const struct source *core = catalog_find_kind(catalog, SOURCE_CORE);
    struct cpuset_text text;
    char path[256];

    snprintf(path, sizeof path, "bus/event_source/devices/%s/%s", core ? core->name : "cpu", file);
    const double value = catalog_read(catalog, path, &text) ? strtod(text.text, NULL) : 0;
    return value > 0 ? value : NAN;
}

/* CPUID gives the crystal's frequency and the TSC's ratio to it, or else the base frequency. */
static double read_tsc_frequency(UNUSED const struct catalog *catalog, UNUSED const char *file)
{
#if defined(__x86_64__)
    unsigned a, b, c, d;

    if (__get_cpuid(0x15, &a, &b, &c, &d) && a && b && c)
        return (double)c * b / a;
    if (__get_cpuid(0x16, &a, &b, &c, &d) && a)
        return 1e6 * a;
#endif
    return NAN;
}

/* A simulated machine has no sysfs. It has one die in each package, no SMT, and 8 slots for each
 * cycle. */
enum simulated {
    IS_UNKNOWN,
    IS_ZERO,
    IS_CPUS,
    IS_PACKAGES,
    IS_WIDTH,
};

static double simulate(enum simulated what, const struct catalog *catalog, unsigned n_cpus)
{
    const struct source *uncore = catalog_find_kind(catalog, SOURCE_UNCORE);
    const double values[] = {[IS_UNKNOWN] = NAN,
                             [IS_CPUS] = n_cpus,
                             [IS_PACKAGES] = uncore ? cpuset_count(&uncore->cpus) : 1,
                             [IS_WIDTH] = 8};

    return values[what];
}

static const struct {
    const char *name;
    double (*read)(const struct catalog *catalog, const char *file);
    const char *file;
    enum simulated simulated;
} literals[] = {
    {"#num_cpus", count_cpus, CPUS "present", IS_CPUS},
    {"#num_cpus_online", count_cpus, CPUS "online", IS_CPUS},
    {"#num_cores", count_domains, "core_cpus_list", IS_CPUS},
    {"#num_dies", count_domains, "die_cpus_list", IS_PACKAGES},
    {"#num_packages", count_domains, "package_cpus_list", IS_PACKAGES},
    {"#smt_on", read_flag, CPUS "smt/active", IS_ZERO},
    {"#has_pmem", find_file, "firmware/acpi/tables/NFIT", IS_ZERO},
    {"#slots", read_capability, "caps/slots", IS_WIDTH},
    {"#system_tsc_freq", read_tsc_frequency, "", IS_UNKNOWN},
};

int literal_find(const char *name, const struct catalog *catalog, unsigned n_cpus, double *value,
                 struct errmsg *errmsg)
{
    for (size_t i = 0; i < COUNT_OF(literals); i++) {
        if (strcasecmp(literals[i].name, name) != 0)
            continue;
        if (catalog_sysfs(catalog))
            *value = literals[i].read(catalog, literals[i].file);
        else
            *value = simulate(literals[i].simulated, catalog, n_cpus);
        return 0;
    }
    errmsg_write(errmsg, "there is no literal '%.64s'; the literals are #core_wide", name);
    for (size_t i = 0; i < COUNT_OF(literals); i++)
        errmsg_append(errmsg, ", %s", literals[i].name);
    return -ENOENT;
}
