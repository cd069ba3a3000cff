/* SPDX-License-Identifier: MIT */
#include "tests/unit/events-machine.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <ftw.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>

#include "daemon/base/cleanup.h"

struct mock_machine mock;

/* Files are written "PATH=LINE", with spaces between them. */
#define BASIC "format/event=config:0-7 format/umask=config:8-15 "
#define INTEL                                                                                      \
    BASIC "format/edge=config:18 format/inv=config:23 format/cmask=config:24-31 "                  \
          "format/offcore_rsp=config1:0-63 format/ldlat=config1:0-15 "                             \
          "format/frontend=config1:0-23 events/cpu-cycles=event=0x3c "                             \
          "events/instructions=event=0xc0 events/ref-cycles=event=0x00,umask=0x03 "                \
          "events/mem-loads=event=0xcd,umask=0x1,ldlat=3 "
#define SLOTS "events/slots=event=0x00,umask=0x4 "
#define IMC                                                                                        \
    BASIC "cpumask=0 events/cas_count_read=event=0x04,umask=0x03 "                                 \
          "events/cas_count_write=event=0x04,umask=0x0c "

static const struct {
    const char *machine;
    const char *name;
    const char *files;
} pmus[] = {
    {"vm", "software", "type=1"},
    {"vm", "msr", "type=9 format/event=config:0-63 events/tsc=event=0x00"},
    {"vm", "kprobe", "type=6 format/retprobe=config:0 events/entry=retprobe=0"},
    {"vm", "uprobe", "type=7 format/retprobe=config:0"},
    {"skx", "cpu", INTEL SLOTS "type=4"},
    {"skx", "uncore_imc_0", IMC "type=113"},
    {"skx", "uncore_imc_1", IMC "type=114"},
    {"skx", "uncore_imc_free_running_0", BASIC "type=115 cpumask=0 events/read=event=0xff"},
    {"skx", "power",
     "type=120 cpumask=0 format/event=config:0-7 events/energy-pkg=event=0x02 "
     "events/energy-pkg.scale=2.3283064365386962890625e-10 events/energy-pkg.unit=Joules"},
    {"skx", "cstate_core",
     "type=121 cpumask=0-1 format/event=config:0-63 events/c6-residency=event=0x02"},
    {"skx", "cstate_pkg",
     "type=122 cpumask=0 format/event=config:0-63 events/c6-residency=event=0x02"},
    {"zen", "cpu", "type=4 format/event=config:0-7,32-35 format/umask=config:8-15"},
    {"zen", "amd_l3", BASIC "type=111 cpumask=0"},
    {"adl", "cpu_core", INTEL SLOTS "type=4 cpus=0"},
    {"adl", "cpu_atom", INTEL "type=108 cpus=1"},
    {"m2", "apple_avalanche_pmu", "type=109 cpus=1 format/event=config:0-7"},
    {"biglittle", "armv8_cortex_a53", "type=8 cpus=0-3 " BASIC "events/cpu_cycles=event=0x11"},
    {"biglittle", "armv8_cortex_a72", "type=9 cpus=4-5 " BASIC "events/cpu_cycles=event=0x11"},
    {"biglittle", "arm_dsu_0", "type=10 cpumask=0 " BASIC "events/cpu_cycles=event=0x11"},
};

void mock_write(const char *path, const char *line)
{
    char full[PATH_MAX];

    snprintf(full, sizeof full, "%s/%s", mock.root, path);
    for (char *slash = full + strlen(mock.root); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(full, 0755) != 0)
            cr_assert_eq(errno, EEXIST, "%s", full);
        *slash = '/';
    }
    AUTO(close_file) FILE *file = fopen(full, "w");
    cr_assert_not_null(file, "%s", full);
    fprintf(file, "%s\n", line);
}

static void write_pmu(const char *name, const char *files)
{
    AUTO(free_memory) char *copy = strdup(files);

    for (char *rest = copy; rest;) {
        char *line = strsep(&rest, " ");
        const char *file = strsep(&line, "=");
        char path[256];

        snprintf(path, sizeof path, "bus/event_source/devices/%s/%s", name, file);
        mock_write(path, line);
    }
}

void mock_reload(void)
{
    event_list_clear(&mock.list);
    catalog_free(TAKE(mock.catalog));
    cr_assert_eq(catalog_load(&mock.catalog, mock.root, &mock.errmsg), 0, "%s", mock.errmsg.text);
}

void mock_boot(const char *name)
{
    mock_destroy();
    snprintf(mock.root, sizeof mock.root, "/tmp/pmubroker-sysfs-XXXXXX");
    cr_assert_not_null(mkdtemp(mock.root));
    for (size_t i = 0; i < COUNT_OF(pmus); i++)
        if (strcmp(pmus[i].machine, name) == 0)
            write_pmu(pmus[i].name, pmus[i].files);
    mock_reload();
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

void mock_destroy(void)
{
    event_list_clear(&mock.list);
    catalog_free(TAKE(mock.catalog));
    if (mock.root[0])
        nftw(mock.root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    mock.root[0] = '\0';
}

int mock_try(const char *text)
{
    event_list_clear(&mock.list);
    mock.errmsg.text[0] = '\0';
    return event_list_parse(&mock.list, text, mock.catalog, &mock.errmsg);
}

static bool parses_to_itself(const struct event *event)
{
    struct event_list again;
    struct errmsg errmsg;

    if (event_list_parse(&again, event->text, mock.catalog, &errmsg))
        return false;
    const struct event *parsed_again = again.events;
    bool same = again.n_events == 1 && parsed_again->n_parts == event->n_parts &&
                parsed_again->pinned == event->pinned &&
                parsed_again->has_levels == event->has_levels;
    for (size_t i = 0; same && i < event->n_parts; i++)
        same = parsed_again->parts[i].source == event->parts[i].source &&
               encoding_equal(&parsed_again->parts[i].encoding, &event->parts[i].encoding);
    event_list_clear(&again);
    return same;
}

const struct event *mock_parse(const char *text)
{
    cr_assert_eq(mock_try(text), 0, "%s: %s", text, mock.errmsg.text);
    for (size_t i = 0; i < mock.list.n_events; i++)
        if (!parses_to_itself(&mock.list.events[i]))
            cr_assert_fail("%s gave the text %s", text, mock.list.events[i].text);
    return mock.list.events;
}

const char *mock_describe(void)
{
    static struct errmsg out;

    out.text[0] = '\0';
    for (size_t i = 0; i < mock.list.n_events; i++) {
        for (size_t j = 0; j < mock.list.events[i].n_parts; j++) {
            const struct encoding *part = &mock.list.events[i].parts[j].encoding;

            errmsg_append(&out, "%s%u:0x%" PRIx64 ":0x%" PRIx64 ":%s%s", i + j ? " " : "",
                          part->type, part->config, part->config1,
                          part->exclude & EXCLUDE_USER ? "" : "u",
                          part->exclude & EXCLUDE_KERNEL ? "" : "k");
        }
    }
    return out.text;
}

void mock_expect(const char *text, const char *description)
{
    mock_parse(text);
    cr_expect_str_eq(mock_describe(), description, "%s is %s, not %s", text, mock_describe(),
                     description);
}

void mock_refuses(const char *text, int code, const char *phrase)
{
    const int err = mock_try(text);

    cr_expect(err == code && strstr(mock.errmsg.text, phrase), "%.80s: %d, %s", text, err,
              mock.errmsg.text);
    cr_expect(mock.list.n_events == 0 && !mock.list.events);
}
