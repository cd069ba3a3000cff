/* SPDX-License-Identifier: MIT */
#include "daemon/events/generic.h"

#include "daemon/base/cleanup.h"

enum {
    SPELLINGS_MAX = 5,
    NAME_SIZE = 96,
    SW_CGROUP_SWITCHES = 11, /* the headers of Linux 5.10 lack this number */
};

/* perf's names for one event, cache, operation or result. The first is the usual one. */
struct spellings {
    const char *names[SPELLINGS_MAX];
};

/* Each table is indexed by the kernel's number. */
static const struct spellings hardware[] = {
    [PERF_COUNT_HW_CPU_CYCLES] = {{"cycles", "cpu-cycles"}},
    [PERF_COUNT_HW_INSTRUCTIONS] = {{"instructions"}},
    [PERF_COUNT_HW_CACHE_REFERENCES] = {{"cache-references"}},
    [PERF_COUNT_HW_CACHE_MISSES] = {{"cache-misses"}},
    [PERF_COUNT_HW_BRANCH_INSTRUCTIONS] = {{"branches", "branch-instructions"}},
    [PERF_COUNT_HW_BRANCH_MISSES] = {{"branch-misses"}},
    [PERF_COUNT_HW_BUS_CYCLES] = {{"bus-cycles"}},
    [PERF_COUNT_HW_STALLED_CYCLES_FRONTEND] = {{"stalled-cycles-frontend", "idle-cycles-frontend"}},
    [PERF_COUNT_HW_STALLED_CYCLES_BACKEND] = {{"stalled-cycles-backend", "idle-cycles-backend"}},
    [PERF_COUNT_HW_REF_CPU_CYCLES] = {{"ref-cycles"}},
};

static const struct spellings software[] = {
    [PERF_COUNT_SW_CPU_CLOCK] = {{"cpu-clock"}},
    [PERF_COUNT_SW_TASK_CLOCK] = {{"task-clock"}},
    [PERF_COUNT_SW_PAGE_FAULTS] = {{"page-faults", "faults"}},
    [PERF_COUNT_SW_CONTEXT_SWITCHES] = {{"context-switches", "cs"}},
    [PERF_COUNT_SW_CPU_MIGRATIONS] = {{"cpu-migrations", "migrations"}},
    [PERF_COUNT_SW_PAGE_FAULTS_MIN] = {{"minor-faults"}},
    [PERF_COUNT_SW_PAGE_FAULTS_MAJ] = {{"major-faults"}},
    [PERF_COUNT_SW_ALIGNMENT_FAULTS] = {{"alignment-faults"}},
    [PERF_COUNT_SW_EMULATION_FAULTS] = {{"emulation-faults"}},
    [PERF_COUNT_SW_DUMMY] = {{"dummy"}},
    [PERF_COUNT_SW_BPF_OUTPUT] = {{"bpf-output"}},
    [SW_CGROUP_SWITCHES] = {{"cgroup-switches"}},
};

static const struct spellings caches[] = {
    [PERF_COUNT_HW_CACHE_L1D] = {{"L1-dcache", "l1-d", "l1d", "L1-data"}},
    [PERF_COUNT_HW_CACHE_L1I] = {{"L1-icache", "l1-i", "l1i", "L1-instruction"}},
    [PERF_COUNT_HW_CACHE_LL] = {{"LLC", "L2"}},
    [PERF_COUNT_HW_CACHE_DTLB] = {{"dTLB", "d-tlb", "Data-TLB"}},
    [PERF_COUNT_HW_CACHE_ITLB] = {{"iTLB", "i-tlb", "Instruction-TLB"}},
    [PERF_COUNT_HW_CACHE_BPU] = {{"branch", "bpu", "btb", "bpc"}},
    [PERF_COUNT_HW_CACHE_NODE] = {{"node"}},
};

/* list_caches() relies on the singular coming first and the plural second. */
static const struct spellings operations[] = {
    [PERF_COUNT_HW_CACHE_OP_READ] = {{"load", "loads", "read"}},
    [PERF_COUNT_HW_CACHE_OP_WRITE] = {{"store", "stores", "write"}},
    [PERF_COUNT_HW_CACHE_OP_PREFETCH] = {{"prefetch", "prefetches", "speculative-read",
                                          "speculative-load"}},
};

static const struct spellings results[] = {
    [PERF_COUNT_HW_CACHE_RESULT_ACCESS] = {{"refs", "reference", "ops", "access"}},
    [PERF_COUNT_HW_CACHE_RESULT_MISS] = {{"misses", "miss"}},
};

/* If the table has the word at `*text`, moves past the word and returns its row. Otherwise -1. */
static int take_word(const char **text, const struct spellings *table, size_t n_rows)
{
    for (size_t row = 0; row < n_rows; row++) {
        for (size_t i = 0; i < SPELLINGS_MAX && table[row].names[i]; i++) {
            const size_t length = strlen(table[row].names[i]);

            if (strncasecmp(*text, table[row].names[i], length) == 0 &&
                ((*text)[length] == '\0' || (*text)[length] == '-')) {
                *text += length;
                return (int)row;
            }
        }
    }
    return -1;
}

static int find_whole(const char *name, const struct spellings *table, size_t n_rows)
{
    const int row = take_word(&name, table, n_rows);

    return *name ? -1 : row;
}

static bool cache_has_operation(int cache, int operation)
{
    if (cache == PERF_COUNT_HW_CACHE_ITLB || cache == PERF_COUNT_HW_CACHE_BPU)
        return operation == PERF_COUNT_HW_CACHE_OP_READ;
    return cache != PERF_COUNT_HW_CACHE_L1I || operation != PERF_COUNT_HW_CACHE_OP_WRITE;
}

/* The operation and the result come in either order, and default to loads and accesses. */
static int find_cache(const char *name)
{
    const int cache = take_word(&name, caches, COUNT_OF(caches));
    int operation = -1;
    int result = -1;

    if (cache < 0)
        return -1;
    while (*name == '-') {
        const char *word = ++name;

        if (operation < 0)
            operation = take_word(&name, operations, COUNT_OF(operations));
        if (name == word && result < 0)
            result = take_word(&name, results, COUNT_OF(results));
        if (name == word)
            return -1;
    }
    if (operation < 0)
        operation = PERF_COUNT_HW_CACHE_OP_READ;
    if (result < 0)
        result = PERF_COUNT_HW_CACHE_RESULT_ACCESS;
    return cache_has_operation(cache, operation) ? cache | operation << 8 | result << 16 : -1;
}

bool generic_find(const char *name, struct encoding *encoding)
{
    uint32_t type = PERF_TYPE_HARDWARE;
    int config = find_whole(name, hardware, COUNT_OF(hardware));

    if (config < 0) {
        type = PERF_TYPE_SOFTWARE;
        config = find_whole(name, software, COUNT_OF(software));
    }
    if (config < 0) {
        type = PERF_TYPE_HW_CACHE;
        config = find_cache(name);
    }
    if (config < 0)
        return false;
    *encoding = (struct encoding){.type = type, .config = (uint64_t)config};
    return true;
}

static void list_caches(struct listing *listing, enum pmuc_countable countable)
{
    char name[NAME_SIZE];

    for (int cache = 0; cache < (int)COUNT_OF(caches); cache++) {
        for (int op = 0; op < (int)COUNT_OF(operations); op++) {
            for (int misses = 0; misses < 2 && cache_has_operation(cache, op); misses++) {
                snprintf(name, sizeof name, "%s-%s%s", caches[cache].names[0],
                         operations[op].names[!misses], misses ? "-misses" : "");
                listing_offer(listing, NAME_CACHE, name, "", countable);
            }
        }
    }
}

static void list_row(struct listing *listing, enum name_kind kind, const struct spellings *row,
                     enum pmuc_countable countable)
{
    char description[NAME_SIZE];

    for (size_t i = 0; i < SPELLINGS_MAX && row->names[i]; i++) {
        snprintf(description, sizeof description, "the same as %s", row->names[0]);
        listing_offer(listing, kind, row->names[i], i ? description : "", countable);
    }
}

/*
 * Returns whether sysfs lists the generic event. The x86 driver lists those that it supports, under
 * perf's names.
 */
static bool source_has_any_spelling(const struct source *core, const struct spellings *row)
{
    for (size_t i = 0; i < SPELLINGS_MAX && row->names[i]; i++)
        if (source_find_alias(core, row->names[i]))
            return true;
    return false;
}

void generic_list(struct listing *listing, const struct catalog *catalog)
{
    const struct source *core = catalog_find_kind(catalog, SOURCE_CORE);
    const enum pmuc_countable on_core = core ? PMUC_COUNTABLE_UNKNOWN : PMUC_COUNTABLE_NO;

    for (size_t i = 0; i < COUNT_OF(hardware); i++)
        list_row(listing, NAME_HARDWARE, &hardware[i],
                 source_has_any_spelling(core, &hardware[i]) ? PMUC_COUNTABLE_YES : on_core);
    for (size_t i = 0; i < COUNT_OF(software); i++)
        list_row(listing, NAME_SOFTWARE, &software[i],
                 i == SW_CGROUP_SWITCHES ? PMUC_COUNTABLE_UNKNOWN : PMUC_COUNTABLE_YES);
    list_caches(listing, on_core);
}
