/* SPDX-License-Identifier: MIT */
#include "daemon/events/sysfs.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/events/number.h"
#include "daemon/events/syntax.h"
#include "daemon/events/trace_device.h"

typedef int entry_reader(struct source *source, int dir, const char *name);

int sysfs_read(int dir, const char *path, char *text, size_t size)
{
    AUTO(close_fd) int fd = openat(dir, path, O_RDONLY | O_CLOEXEC);

    text[0] = '\0';
    if (fd < 0)
        return -errno;
    const ssize_t got = read(fd, text, size);
    if (got < 0)
        return -errno;
    size_t length = (size_t)got;
    if (length >= size)
        return -EFBIG;
    while (length > 0 && text[length - 1] == '\n')
        length--;
    text[length] = '\0';
    return 0;
}

int sysfs_open_devices(const char *sysfs)
{
    char path[PATH_MAX];

    if (snprintf(path, sizeof path, "%s/bus/event_source/devices", sysfs) >= (int)sizeof path)
        return -ENAMETOOLONG;
    const int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

static int read_suffixed(int dir, const char *name, const char *suffix, char *text, size_t size)
{
    char path[NAME_MAX + 16];

    snprintf(path, sizeof path, "%s%s", name, suffix);
    return sysfs_read(dir, path, text, size);
}

int sysfs_read_cpus(int devices, const char *name, enum source_kind kind, struct cpuset *cpus)
{
    struct cpuset_text list;
    const bool has_mask = kind == SOURCE_UNCORE || kind == SOURCE_TRACE;
    const int err =
        read_suffixed(devices, name, has_mask ? "/cpumask" : "/cpus", list.text, sizeof list.text);

    return err ? err : cpuset_parse(cpus, list.text);
}

static bool sysfs_equals(const char *sysfs, const char *file, const char *expected)
{
    char path[PATH_MAX], text[32];

    snprintf(path, sizeof path, "%s/%s", sysfs, file);
    return sysfs_read(AT_FDCWD, path, text, sizeof text) == 0 && strcmp(text, expected) == 0;
}

/* These models have errata BJ122, BV98 and HSD29. The kernel's workaround needs SMT to be on. */
static bool sysfs_has_smt_erratum(const char *sysfs)
{
    static const char *const models[] = {"sandybridge", "ivybridge", "haswell"};

    for (size_t m = 0; m < COUNT_OF(models); m++)
        if (sysfs_equals(sysfs, "bus/event_source/devices/cpu/caps/pmu_name", models[m]))
            return sysfs_equals(sysfs, "devices/system/cpu/smt/active", "1");
    return false;
}

void sysfs_read_settings(const char *sysfs, int devices, struct source *source)
{
    char text[32];

    if (source->kind != SOURCE_CORE && source->kind != SOURCE_UNCORE && source->kind != SOURCE_IBS)
        return;
    if (read_suffixed(devices, source->name, "/perf_event_mux_interval_ms", text, sizeof text) ==
        0) {
        const uint64_t milliseconds = strtoul(text, NULL, 10);

        if (milliseconds > 0 && milliseconds <= INT32_MAX)
            source->rotation = milliseconds * MILLISECOND;
    }
    if (source->kind != SOURCE_CORE)
        return;
    source->has_smt_erratum = sysfs_has_smt_erratum(sysfs);
    source->excludes_guests =
        sysfs_equals(sysfs, "module/kvm_intel/parameters/enable_mediated_pmu", "Y") ||
        sysfs_equals(sysfs, "module/kvm_amd/parameters/enable_mediated_pmu", "Y");
}

static int read_term(struct source *source, int dir, const char *name)
{
    char bits[256];
    const int err = sysfs_read(dir, name, bits, sizeof bits);

    return err ? err : source_add_term(source, name, bits);
}

static int read_event(struct source *source, int dir, const char *name)
{
    char terms[EVENT_NAME_MAX + 2];
    char factor[128];
    char unit[64];
    double scale = 1;

    /* These files describe an event that has a file of its own. */
    if (fnmatch("*.@(scale|unit|per-pkg|snapshot)", name, FNM_EXTMATCH) == 0)
        return 0;
    int err = read_suffixed(dir, name, ".scale", factor, sizeof factor);
    if (!err)
        err = number_parse_scale(factor, &scale);
    if (err && err != -ENOENT)
        return err;
    err = read_suffixed(dir, name, ".unit", unit, sizeof unit);
    if (err && err != -ENOENT)
        return err;
    err = sysfs_read(dir, name, terms, sizeof terms);
    if (!err)
        err = source_add_event(source, name, terms, scale, unit);
    if (!err && read_suffixed(dir, name, ".snapshot", factor, sizeof factor) == 0)
        source->names.aliases[source->names.n_aliases - 1].is_snapshot = true;
    return err;
}

static int read_entries(struct source *source, int devices, const char *subdirectory,
                        entry_reader *reader)
{
    char path[sizeof source->name + 16];

    snprintf(path, sizeof path, "%s/%s", source->name, subdirectory);
    AUTO(close_dir) DIR *dir = open_dir(devices, path);
    if (!dir)
        return errno == ENOENT ? 0 : -errno;
    for (const struct dirent *entry = readdir(dir); entry; entry = readdir(dir)) {
        if (entry->d_name[0] == '.')
            continue;
        /* An unusable entry, such as a config3 field, is skipped so that the rest still work. */
        const int err = reader(source, dirfd(dir), entry->d_name);
        if (err == -ENOMEM || err == -EMFILE || err == -ENFILE)
            return err;
    }
    return 0;
}

static bool pmu_has_file(int devices, const char *name, const char *file)
{
    char path[NAME_MAX + 16];

    snprintf(path, sizeof path, "%s/%s", name, file);
    return faccessat(devices, path, F_OK, 0) == 0;
}

static enum source_kind classify(int devices, const char *name)
{
    static const struct {
        const char *name;
        enum source_kind kind;
    } known[] = {
        {"cpu", SOURCE_CORE},          {"breakpoint", SOURCE_BREAKPOINT},
        {"software", SOURCE_SOFTWARE}, {"tracepoint", SOURCE_TRACEPOINT},
        {"kprobe", SOURCE_PROBE},      {"uprobe", SOURCE_PROBE},
        {"ibs_op", SOURCE_IBS},        {"ibs_fetch", SOURCE_IBS},
    };

    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (strcmp(name, known[i].name) == 0)
            return known[i].kind;
    if (trace_device_find(name))
        return SOURCE_TRACE;
    if (pmu_has_file(devices, name, "cpus"))
        return SOURCE_CORE;
    return pmu_has_file(devices, name, "cpumask") ? SOURCE_UNCORE : SOURCE_OTHER;
}

int sysfs_read_type(int devices, const char *name, uint32_t *type, enum source_kind *kind)
{
    char text[32];
    uint64_t number;
    const int err = read_suffixed(devices, name, "/type", text, sizeof text);

    if (err)
        return err;
    if (number_parse(text, 10, &number) || number > UINT32_MAX)
        return -EINVAL;
    *type = (uint32_t)number;
    *kind = classify(devices, name);
    return 0;
}

int sysfs_read_names(int devices, struct source *source)
{
    const int err = read_entries(source, devices, "format", read_term);

    return err ? err : read_entries(source, devices, "events", read_event);
}
