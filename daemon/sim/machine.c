/* SPDX-License-Identifier: MIT */
#include "daemon/sim/machine.h"

#include <errno.h>
#include <ini.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/events/number.h"
#include "daemon/events/trace_device.h"
#include "daemon/sim/builtin.h"

enum {
    FIRST_DYNAMIC_TYPE = 10,
    COUNTERS_MAX = 31,
    DEBUG_REGISTERS_MAX = 16,
};

struct reader {
    struct machine *machine;
    FILE *file;
    int line;
    int error;
    struct errmsg cause;
};

static int reader_number(struct reader *reader, const char *text, unsigned low, unsigned high,
                         unsigned *number)
{
    uint64_t value;

    if (number_parse(text, 10, &value) < 0 || value < low || value > high)
        return errmsg_set(&reader->cause, -EINVAL, "'%s' is not a number from %u to %u", text, low,
                          high);
    *number = (unsigned)value;
    return 0;
}

static int reader_mask(struct reader *reader, const char *text, uint64_t *mask)
{
    return number_parse(text, 10, mask) < 0
               ? errmsg_set(&reader->cause, -EINVAL, "'%s' is not a mask such as 0xffff", text)
               : 0;
}

/* Returns the index of `text` in `choices`, which has the form "a|b|c". */
static int reader_choice(struct reader *reader, const char *text, const char *choices)
{
    int index = 0;

    for (const char *choice = choices; *choice; index++) {
        const size_t length = strcspn(choice, "|");

        if (strlen(text) == length && strncmp(text, choice, length) == 0)
            return index;
        choice += length + (choice[length] == '|');
    }
    return errmsg_set(&reader->cause, -EINVAL, "'%s' is not one of %s", text, choices);
}

static int reader_switch(struct reader *reader, const char *text, const char *choices, bool *second)
{
    const int choice = reader_choice(reader, text, choices);

    *second = choice == 1;
    return choice < 0 ? choice : 0;
}

static int reader_add_phase(struct reader *reader, const char *text)
{
    struct machine *machine = reader->machine;
    const char *rest = text;
    uint64_t length = 0;
    double intensity = 0;

    if (number_scan(&rest, 10, &length) < 0 || !length || length > 3600000 ||
        strncmp(rest, "ms at ", 6) != 0 ||
        (strcmp(rest + 6, "0") != 0 && number_parse_scale(rest + 6, &intensity) < 0) ||
        intensity > 1000)
        return errmsg_set(&reader->cause, -EINVAL,
                          "'%s' is not like '30ms at 1.5' (at most an hour, at 0 to 1000)", text);
    if (!ARRAY_GROW(machine->workload, machine->n_phases))
        return errmsg_no_memory(&reader->cause);
    machine->workload[machine->n_phases++] = (struct sim_phase){length * MILLISECOND, intensity};
    return 0;
}

static int reader_set_machine(struct reader *reader, const char *key, const char *value)
{
    struct machine *machine = reader->machine;

    if (strcmp(key, "cpus") == 0) {
        unsigned n = 0;
        const int error = reader_number(reader, value, 1, CPUSET_MAX, &n);

        machine->n_cpus = (int)n;
        return error;
    }
    if (strcmp(key, "watchdog") == 0)
        return reader_switch(reader, value, "off|on", &machine->watchdog);
    if (strcmp(key, "watchpoints") == 0)
        return reader_number(reader, value, 0, DEBUG_REGISTERS_MAX, &machine->watchpoints);
    if (strcmp(key, "breakpoints") == 0)
        return reader_number(reader, value, 0, DEBUG_REGISTERS_MAX, &machine->breakpoints);
    if (strcmp(key, "phase") == 0)
        return reader_add_phase(reader, value);
    return errmsg_set(&reader->cause, -EINVAL, "[machine] has no key '%s'", key);
}

static int reader_set_cpus(struct reader *reader, struct pmu_model *pmu, const char *value,
                           enum source_kind kind)
{
    if (cpuset_parse(&pmu->cpus, value) < 0 || cpuset_is_empty(&pmu->cpus))
        return errmsg_set(&reader->cause, -EINVAL, "'%s' is not a list of CPUs such as 0,4-7",
                          value);
    if (pmu->source->kind != SOURCE_TRACE)
        pmu->source->kind = kind;
    pmu->source->has_cpus = true;
    pmu->source->cpus = pmu->cpus;
    return 0;
}

static int reader_set_pmu(struct reader *reader, struct pmu_model *pmu, const char *key,
                          const char *value)
{
    if (strncmp(key, "event.", 6) == 0)
        return pmu_model_add_event(pmu, key + 6, value, &reader->cause);
    if (strncmp(key, "format.", 7) == 0)
        return source_add_term(pmu->source, key + 7, value) < 0
                   ? errmsg_set(&reader->cause, -EINVAL, "'%s' is not like config:0-7,32-35", value)
                   : 0;
    if (strcmp(key, "type") == 0)
        return reader_number(reader, value, PERF_TYPE_RAW, INT32_MAX, &pmu->source->type);
    if (strcmp(key, "cpus") == 0)
        return reader_set_cpus(reader, pmu, value, SOURCE_CORE);
    if (strcmp(key, "cpumask") == 0)
        return reader_set_cpus(reader, pmu, value, SOURCE_UNCORE);
    if (strcmp(key, "counters") == 0)
        return reader_number(reader, value, 0, COUNTERS_MAX, &pmu->counters);
    if (strcmp(key, "fixed") == 0)
        return reader_number(reader, value, 0, COUNTERS_MAX, &pmu->fixed);
    if (strcmp(key, "registers") == 0)
        return reader_number(reader, value, 0, COUNTERS_MAX, &pmu->registers);
    if (strcmp(key, "sink") == 0 && pmu->source->kind == SOURCE_TRACE)
        return reader_switch(reader, value, "per-cpu|shared", &pmu->shares_sink);
    if (strcmp(key, "packet_ns") == 0 && pmu->source->kind == SOURCE_TRACE)
        return reader_number(reader, value, 100, SECOND, &pmu->packet_ns);
    if (strcmp(key, "select") == 0)
        return reader_mask(reader, value, &pmu->select);
    if (strcmp(key, "chain") == 0)
        return reader_mask(reader, value, &pmu->chain);
    if (strcmp(key, "allocation") == 0)
        return reader_switch(reader, value, "matching|first-fit", &pmu->first_fit);
    if (strcmp(key, "accepts") == 0)
        return reader_switch(reader, value, "any|named", &pmu->named_only);
    if (strcmp(key, "guests") == 0)
        return reader_switch(reader, value, "counted|refused", &pmu->refuses_guests);
    if (strcmp(key, "branches") == 0) {
        const int choice = reader_choice(reader, value, "none|intel|amd|arm");

        if (choice >= 0)
            pmu->recorder = (enum recorder)choice;
        return choice < 0 ? choice : 0;
    }
    if (strcmp(key, "validation") == 0) {
        const int choice = reader_choice(reader, value, "x86|arm|none|single");

        if (choice >= 0)
            pmu->validation = (enum validation)choice;
        return choice < 0 ? choice : 0;
    }
    return errmsg_set(&reader->cause, -EINVAL, "[pmu] has no key '%s'", key);
}

static int reader_find_pmu(struct reader *reader, const char *name, struct pmu_model **pmu)
{
    struct machine *machine = reader->machine;
    const bool is_cpu = strcmp(name, "cpu") == 0;
    struct source *source;

    *pmu = machine->n_pmus ? &machine->pmus[machine->n_pmus - 1] : NULL;
    if (*pmu && strcmp((*pmu)->source->name, name) == 0)
        return 0;
    if (machine->n_pmus == PMUS_MAX)
        return errmsg_set(&reader->cause, -EINVAL, "a machine has at most %d PMUs", PMUS_MAX);
    const int error =
        catalog_add_source(machine->catalog, name,
                           is_cpu ? PERF_TYPE_RAW : FIRST_DYNAMIC_TYPE + (uint32_t)machine->n_pmus,
                           is_cpu                          ? SOURCE_CORE
                           : trace_device_find(name)       ? SOURCE_TRACE
                           : strncmp(name, "ibs_", 4) == 0 ? SOURCE_IBS
                                                           : SOURCE_OTHER,
                           NULL, &source);
    if (error == -ENOMEM || !ARRAY_GROW(machine->pmus, machine->n_pmus))
        return errmsg_no_memory(&reader->cause);
    if (error)
        return errmsg_set(&reader->cause, -EINVAL, "the PMU name '%s' is empty or already taken",
                          name);
    *pmu = &machine->pmus[machine->n_pmus++];
    **pmu = (struct pmu_model){.source = source,
                               .select = UINT64_MAX,
                               .packet_ns = 10 * MICROSECOND,
                               .line = reader->line};
    return 0;
}

static int reader_set(struct reader *reader, const char *section, const char *key,
                      const char *value)
{
    struct pmu_model *pmu;

    if (strcmp(section, "machine") == 0)
        return reader_set_machine(reader, key, value);
    if (strncmp(section, "pmu ", 4) != 0)
        return errmsg_set(&reader->cause, -EINVAL, "'%s' is not in [machine] or [pmu NAME]", key);
    const int error = reader_find_pmu(reader, section + 4, &pmu);
    return error ? error : reader_set_pmu(reader, pmu, key, value);
}

static int reader_on_key(void *argument, const char *section, const char *key, const char *value)
{
    struct reader *reader = argument;

    reader->error = reader_set(reader, section, key, value);
    return !reader->error;
}

/*
 * Reads a line for inih. This counts and checks the lines, because inih gives its handler no line
 * number, and would parse the rest of an overlong line as a new line.
 */
static char *reader_next_line(char *line, int size, void *argument)
{
    struct reader *reader = argument;

    if (reader->error || !fgets(line, size, reader->file))
        return NULL;
    reader->line++;
    if (strchr(line, '\n') || feof(reader->file))
        return line;
    reader->error =
        errmsg_set(&reader->cause, -EINVAL, "the line is not text of under %d bytes", size - 1);
    return NULL;
}

/* Checks a PMU by itself and against the PMUs before it. Returns NULL if nothing is wrong. */
static const char *pmu_find_problem(const struct pmu_model *pmu, const struct machine *machine)
{
    const struct source *source = pmu->source;

    if (cpuset_next(&pmu->cpus, machine->n_cpus - 1) >= 0)
        return "lists a CPU that the machine does not have";
    if (source->type == PERF_TYPE_BREAKPOINT)
        return "has the type of the breakpoint PMU";
    if (source->kind == SOURCE_CORE && !pmu->counters)
        return "is a core PMU, and needs 'counters'";
    if (source->kind == SOURCE_CORE && pmu->core_type == CORE_TYPES_MAX)
        return "is a fifth core PMU, which is one too many";
    if (source->kind != SOURCE_CORE && pmu->recorder != RECORDER_NONE)
        return "has 'branches', which only a core PMU records";
    if (source->kind == SOURCE_OTHER && pmu->counters)
        return "has counters, and needs 'cpus' or 'cpumask' to say where";
    if (source->kind == SOURCE_UNCORE && !cpuset_has(&pmu->cpus, 0))
        return "needs CPU 0 in 'cpumask', which lists each package's first CPU";
    for (const struct pmu_model *other = machine->pmus; other < pmu; other++) {
        if (other->source->type == source->type)
            return "has the type of an earlier PMU";
        if (source->kind == SOURCE_CORE && other->source->kind == SOURCE_CORE &&
            cpuset_overlaps(&pmu->cpus, &other->cpus))
            return "shares a CPU with an earlier core PMU";
    }
    return NULL;
}

static int reader_finish(struct reader *reader)
{
    struct machine *machine = reader->machine;
    size_t core_types = 0;

    if (!machine->n_cpus)
        return errmsg_set(&reader->cause, -EINVAL, "the file ends with no 'cpus' in [machine]");
    for (size_t u = 0; u < machine->n_pmus; u++) {
        struct pmu_model *pmu = &machine->pmus[u];

        for (int cpu = 0; !pmu->source->has_cpus && cpu < machine->n_cpus; cpu++)
            cpuset_add(&pmu->cpus, cpu);
        if (pmu->source->kind == SOURCE_CORE)
            pmu->core_type = core_types++;
        const char *problem = pmu_find_problem(pmu, machine);
        if (problem) {
            reader->line = pmu->line;
            return errmsg_set(&reader->cause, -EINVAL, "[pmu %s] %s", pmu->source->name, problem);
        }
    }
    return 0;
}

int machine_load(struct machine *machine, const char *name, struct errmsg *errmsg)
{
    const char *text = builtin_find(name);

    *machine = (struct machine){.watchpoints = 4};
    AUTO(close_file)
    FILE *file = text ? fmemopen((char *)text, strlen(text), "r") : fopen(name, "re");
    if (!file) {
        errmsg_write(errmsg, "cannot read the machine %.800s: %m; name a file, or one of", name);
        builtin_append_names(errmsg);
        return -ENOENT;
    }
    snprintf(machine->name, sizeof machine->name, "%s", basename(name));
    if (catalog_new(&machine->catalog) < 0)
        return errmsg_no_memory(errmsg);

    struct reader reader = {.machine = machine, .file = file};
    const int line = ini_parse_stream(reader_next_line, &reader, reader_on_key, &reader);
    if (ferror(file))
        return errmsg_set(errmsg, -EIO, "cannot read the machine %.800s: %m", name);
    if (line && (!reader.error || line < reader.line))
        return errmsg_set(errmsg, -EINVAL, "%s:%d: expected [section] or key = value", name, line);
    const int error = reader.error ? reader.error : reader_finish(&reader);
    return error ? errmsg_set(errmsg, error, "%s:%d: %.800s", name, reader.line, reader.cause.text)
                 : 0;
}

void machine_clear(struct machine *machine)
{
    for (size_t u = 0; u < machine->n_pmus; u++)
        free(machine->pmus[u].events);
    free(machine->pmus);
    free(machine->workload);
    catalog_free(machine->catalog);
}

const struct pmu_model *machine_core(const struct machine *machine, int cpu)
{
    for (size_t u = 0; u < machine->n_pmus; u++) {
        const struct pmu_model *pmu = &machine->pmus[u];

        if (pmu->source->kind == SOURCE_CORE && (cpu < 0 || cpuset_has(&pmu->cpus, cpu)))
            return pmu;
    }
    return NULL;
}
