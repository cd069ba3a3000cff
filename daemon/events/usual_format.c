/* SPDX-License-Identifier: MIT */
#include "daemon/events/usual_format.h"

#include <strings.h>

#include "daemon/base/cleanup.h"
#include "daemon/events/cpuid.h"
#include "pmuclient.h"

#define FORMAT(pmu, number, list)                                                                  \
    {                                                                                              \
        .name = {pmu}, .type = (number), .names = {(struct format_field *)(list), COUNT_OF(list) } \
    }

static const struct format_field intel_fields[] = {
    {"event", 0, 0xff},       {"umask", 0, 0xff00},      {"edge", 0, 1 << 18},
    {"pc", 0, 1 << 19},       {"any", 0, 1 << 21},       {"inv", 0, 1 << 23},
    {"cmask", 0, 0xff000000}, {"in_tx", 0, 0x100000000}, {"in_tx_cp", 0, 0x200000000},
    {"ldlat", 1, 0xffff},     {"frontend", 1, 0xffffff}, {"offcore_rsp", 1, UINT64_MAX},
};

static const struct format_field amd_fields[] = {
    {"event", 0, 0xf000000ff}, {"umask", 0, 0xff00},     {"edge", 0, 1 << 18},
    {"inv", 0, 1 << 23},       {"cmask", 0, 0xff000000},
};

static const struct format_field arm_fields[] = {{"event", 0, 0xffff}, {"long", 1, 1}};
static const struct format_field uncore_fields[] = {{"event", 0, 0xff}, {"umask", 0, 0xff00}};

const struct source usual_uncore_format = FORMAT("uncore", PMUC_TYPE_ABSENT, uncore_fields);

const struct source *usual_core_format(const char *cpuid)
{
    static const struct source intel = FORMAT("cpu", PERF_TYPE_RAW, intel_fields);
    static const struct source amd = FORMAT("cpu", PERF_TYPE_RAW, amd_fields);
    static const struct source arm = FORMAT("cpu", PERF_TYPE_RAW, arm_fields);

    return cpuid_is_arm(cpuid)                           ? &arm
           : strncasecmp(cpuid, "GenuineIntel", 12) == 0 ? &intel
           : strncasecmp(cpuid, "AuthenticAMD", 12) == 0 ? &amd
                                                         : NULL;
}
