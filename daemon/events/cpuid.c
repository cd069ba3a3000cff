/* SPDX-License-Identifier: MIT */
#include "daemon/events/cpuid.h"

#include <limits.h>
#include <regex.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "daemon/base/cleanup.h"
#include "daemon/events/number.h"
#include "daemon/events/sysfs.h"

#define MIDR_VERSION UINT64_C(0xf0000f) /* the fields Variant and Revision */

struct cpuid cpuid_read(const char *sysfs, int cpu)
{
    struct cpuid cpuid = {""};
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/devices/system/cpu/cpu%d/regs/identification/midr_el1", sysfs,
             cpu);
    if (sysfs_read(AT_FDCWD, path, cpuid.text, sizeof cpuid.text) == 0)
        return cpuid;
    cpuid.text[0] = '\0';
#ifdef __x86_64__
    unsigned vendor[3], version, unused[3];

    __cpuid(0, version, vendor[0], vendor[2], vendor[1]);
    __cpuid(1, version, unused[0], unused[1], unused[2]);

    const unsigned base = version >> 8 & 0xf;
    const unsigned family = base + (base == 0xf ? version >> 20 & 0xff : 0);
    const unsigned model = (version >> 4 & 0xf) | (family >= 6 ? version >> 12 & 0xf0 : 0);
    snprintf(cpuid.text, sizeof cpuid.text, "%.12s-%u-%X-%X", (const char *)vendor, family, model,
             version & 0xf);
#endif
    return cpuid;
}

bool regex_matches(const char *pattern, const char *text)
{
    regex_t compiled;
    regmatch_t match;

    if (regcomp(&compiled, pattern, REG_EXTENDED | REG_ICASE) != 0)
        return false;

    const bool matches =
        regexec(&compiled, text, 1, &match, 0) == 0 && match.rm_so == 0 && !text[match.rm_eo];
    regfree(&compiled);
    return matches;
}

bool cpuid_matches(const char *pattern, const char *cpuid)
{
    const char *stepping = strrchr(cpuid, '-');
    uint64_t oldest, midr;

    if (cpuid_is_arm(cpuid))
        return number_parse(pattern, 16, &oldest) == 0 && number_parse(cpuid, 16, &midr) == 0 &&
               !((oldest ^ midr) & ~MIDR_VERSION) && midr >= oldest;
    return regex_matches(pattern, cpuid) ||
           (stepping && regex_matches(pattern, strndupa(cpuid, (size_t)(stepping - cpuid))));
}
