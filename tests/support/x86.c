/* SPDX-License-Identifier: MIT */
#include "tests/support/x86.h"

#include <sched.h>

enum {
    OLD_CORE = X86_INTEL | X86_ONE_REF_CYCLES | X86_ANY_THREAD,
    NEW_CORE = X86_INTEL | X86_TOPDOWN | X86_LOW_COUNTERS | X86_PEBS,
};

static const struct model {
    const char *name;
    unsigned traits;
    unsigned offcore; /* the event's code */
    unsigned slots;   /* top-down slots in a cycle */
} models[] = {
    {"haswell", OLD_CORE | X86_SMT_ERRATUM, 0xb7, 0},
    {"skylake", OLD_CORE, 0xb7, 0},
    {"icelake", NEW_CORE | X86_ONE_REF_CYCLES, 0xb7, 5},
    {"sapphirerapids", NEW_CORE, 0x2a, 6},
    {"alderlake", NEW_CORE | X86_HYBRID, 0x2a, 6},
    {"zen2", X86_AMD, 0, 0},
    {"zen3", X86_AMD, 0, 0},
    {"zen4", X86_AMD, 0, 0},
};
static const struct model *model;

bool x86_is(const char *name)
{
    const char *guest = getenv("PMUBROKER_TEST_GUEST");

    return guest && strcmp(guest, name) == 0;
}

bool x86_has(unsigned traits)
{
    return model && ((model->traits | X86_TWO_CPUS) & traits) == traits;
}

void need_x86(unsigned traits)
{
    cpu_set_t first;

    for (size_t m = 0; m < sizeof models / sizeof *models; m++)
        if (x86_is(models[m].name))
            model = &models[m];
    if (!x86_has(traits))
        harness_skip("needs another CPU; `make check-guest-all` runs this test");
    if (traits & X86_TWO_CPUS)
        need_two_cpus();
    need_guest();
    CPU_ZERO(&first);
    CPU_SET(0, &first);
    cr_assert_eq(sched_setaffinity(0, sizeof first, &first), 0);
}

struct known_event x86_raw(unsigned event, unsigned umask)
{
    return (struct known_event){text("r%x%02x:u", umask, event),
                                (1 + (event + 7 * umask) % 251) / 256.0};
}

struct known_event x86_offcore(unsigned response)
{
    return (struct known_event){text("%s/event=%#x,umask=1,offcore_rsp=%#x/u",
                                     x86_has(X86_HYBRID) ? "cpu_core" : "cpu", model->offcore,
                                     response),
                                (1 + response % 251) / 256.0};
}

double x86_slots_rate(void)
{
    return 8.0 * model->slots;
}

const char *x86_offcores(unsigned first, unsigned count)
{
    const char *list = "";

    for (unsigned i = 0; i < count; i++)
        list = text("%s%s%s", list, i ? "," : "", x86_offcore(0x10001 + first + i).name);
    return list;
}

const char *x86_lows(unsigned first, unsigned count)
{
    const char *list = "";

    for (unsigned i = 0; i < count; i++)
        list = text("%s%s%s", list, i ? "," : "", x86_raw(0xd1, 1 + first + i).name);
    return list;
}

const json_t *x86_stat(const char *arguments, size_t count)
{
    return report_rows(process_run(0, text("pmuctl stat -j %s", arguments)).err, count);
}

double x86_exact(const json_t *rows, size_t row)
{
    const json_t *fields = json_array_get(rows, row);

    cr_assert_str_eq(report_string(fields, "status"), "exact", "%s is %s",
                     report_string(fields, "event"), report_string(fields, "status"));
    return report_number(fields, "raw");
}
