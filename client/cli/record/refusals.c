/* SPDX-License-Identifier: MIT */
#include "client/cli/record/refusals.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"
#include "client/cli/run/paranoid.h"

static const struct {
    const char *name;
    char letter;
} refused[] = {
    {"compression-level", 'z'},
    {"threads", 0},
    {"snapshot", 'S'},
    {"aux-sample", 0},
    {"overwrite", 0},
    {"tail-synthesize", 0},
    {"switch-output", 0},
    {"switch-output-event", 0},
    {"switch-max-files", 0},
    {"max-size", 0},
    {"timestamp-filename", 0},
    {"aio", 0},
    {"affinity", 0},
    {"realtime", 'r'},
    {"mmap-flush", 0},
    {"no-buffering", 0},
    {"no-samples", 'n'},
    {"intr-regs", 'I'},
    {"user-regs", 0},
    {"phys-data", 0},
    {"data-page-size", 0},
    {"code-page-size", 0},
    {"transaction", 0},
    {"running-time", 0},
    {"namespaces", 0},
    {"exclude-perf", 0},
    {"off-cpu", 0},
    {"kcore", 0},
    {"vmlinux", 0},
    {"debuginfod", 0},
    {"dry-run", 0},
};

static void word_print_quoted(FILE *out, const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_=+:,./@%";
    const char *quote = *word && !word[strspn(word, plain)] ? "" : "'";

    fprintf(out, " %s", quote);
    for (; *word; word++)
        if (*word == '\'')
            fputs("'\\''", out);
        else
            fputc(*word, out);
    fputs(quote, out);
}

static bool word_is_flag(const char *word, const char *name)
{
    const size_t length = strcspn(word, "=");

    return length > 2 && strncmp(word, "--", 2) == 0 && strncmp(word + 2, name, length - 2) == 0;
}

/* Tells whether perf lacks one of the flags. The user's words then cannot be repeated to it. */
static bool words_have_own_flag(char *const *words, const struct lease_flags *lease)
{
    bool has_own = false;

    for (; *words && strcmp(*words, "--") != 0; words++) {
        has_own |= word_is_flag(*words, "socket") || word_is_flag(*words, "buffer-size") ||
                   word_is_flag(*words, "call-chains");
        for (const struct flag *flag = lease->table; flag->name; flag++)
            has_own |= word_is_flag(*words, flag->name);
    }
    return has_own;
}

static char *advice_make(char *const *words, const char *socket, const struct lease_flags *lease)
{
    const int paranoid = paranoid_level();
    struct memstream advice;

    memstream_open(&advice);
    if (paranoid > 2 && geteuid() != 0)
        fprintf(advice.file,
                "kernel.perf_event_paranoid is %d, so it needs root, who can run:", paranoid);
    else
        fputs("run perf itself:", advice.file);
    fputs(" pmuctl run", advice.file);
    if (socket) {
        fputs(" --socket", advice.file);
        word_print_quoted(advice.file, socket);
    }
    if (words_have_own_flag(words, lease)) {
        fputs(" [LEASE FLAGS] -- perf record ...", advice.file);
    } else {
        fputs(" -- perf record", advice.file);
        for (; *words; words++)
            word_print_quoted(advice.file, *words);
    }
    return memstream_close(&advice);
}

void refusals_init(struct refusals *refusals, char *const *words, const char *socket,
                   const struct lease_flags *lease)
{
    _Static_assert(COUNT_OF(refused) < REFUSED_FLAGS_MAX, "the table ends with an empty entry");
    *refusals = (struct refusals){.advice = advice_make(words, socket, lease)};
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        refusals->table[i] = (struct flag){refused[i].name, .letter = refused[i].letter,
                                           .unsupported = refusals->advice};
}

/* Trace PMUs are matched by name, so that the advice is the same on a machine without one. */
int refusals_check_events(const struct refusals *refusals, const char *events)
{
    static const char *const tracers[] = {"cs_etm", "intel_pt", "intel_bts", "arm_spe"};

    for (size_t i = 0; events && i < COUNT_OF(tracers); i++) {
        const char *name = strstr(events, tracers[i]);
        const size_t length = name ? strcspn(name, "/,:") : 0;

        if (name && name[length] == '/')
            return fail_with(-EINVAL, "%.*s gives a trace, which needs perf's own decoders; %s",
                             (int)length, name, refusals->advice);
    }
    return 0;
}
