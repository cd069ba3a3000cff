/* SPDX-License-Identifier: MIT */
#include "daemon/sim/builtin.h"

#include <string.h>

#include "daemon/base/cleanup.h"

#define EMBED(symbol, name)                                                                        \
    __asm__(".pushsection .rodata\n"                                                               \
            ".global " #symbol "\n"                                                                \
            ".hidden " #symbol "\n" #symbol ":\n"                                                  \
            ".incbin \"etc/machines/" name ".ini\"\n"                                              \
            ".byte 0\n"                                                                            \
            ".popsection");                                                                        \
    extern const char(symbol)[] __attribute__((visibility("hidden")))

EMBED(builtin_amd_zen, "amd-zen");
EMBED(builtin_arm_server, "arm-server");
EMBED(builtin_cpus_256, "cpus-256");
EMBED(builtin_hybrid, "hybrid");
EMBED(builtin_intel_server, "intel-server");

static const struct {
    const char *name, *text;
} builtins[] = {
    {"amd-zen", builtin_amd_zen},           {"arm-server", builtin_arm_server},
    {"cpus-256", builtin_cpus_256},         {"hybrid", builtin_hybrid},
    {"intel-server", builtin_intel_server},
};

const char *builtin_find(const char *name)
{
    for (size_t b = 0; b < COUNT_OF(builtins); b++)
        if (strcmp(builtins[b].name, name) == 0)
            return builtins[b].text;
    return NULL;
}

void builtin_append_names(struct errmsg *errmsg)
{
    for (size_t b = 0; b < COUNT_OF(builtins); b++)
        errmsg_append(errmsg, "%s %s", b ? "," : "", builtins[b].name);
}
