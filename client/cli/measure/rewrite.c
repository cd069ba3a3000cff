/* SPDX-License-Identifier: MIT */
#include "client/cli/measure/rewrite.h"

#include <string.h>

#include "client/cli/common/alloc.h"

bool rewrite_is_asked(const struct rewrite *rewrite)
{
    return rewrite->all_user || rewrite->all_kernel || rewrite->one_group || rewrite->no_merge ||
           rewrite->cputype;
}

bool rewrite_has_cputype(const struct rewrite *rewrite, const struct pmuc_encoding *encoding)
{
    return rewrite->cputype && strncmp(encoding->pmu, "cpu_", strlen("cpu_")) == 0 &&
           strcmp(encoding->pmu + strlen("cpu_"), rewrite->cputype) == 0;
}

/* Turns NAME:u, NAME/TERMS/u or PREFIX/TERMS/u into the form PMU/.../u. */
static char *text_on_pmu(const char *text, const char *pmu)
{
    const char *slash = strchr(text, '/');

    if (slash) {
        const char *head = strndupa(text, (size_t)(slash - text));

        if (strstr(pmu, head) || strpbrk(head, "*?["))
            return xasprintf("%s%s", pmu, slash);
        return xasprintf("%s/%s%s%s", pmu, head, slash[1] == '/' ? "" : ",", slash + 1);
    }

    const char *colon = strchrnul(text, ':');
    return xasprintf("%s/%.*s/%s", pmu, (int)(colon - text), text, *colon ? colon + 1 : "");
}

/* Returns the text with "percore" or "percore=1" turned into "percore=0", or NULL. */
static char *text_without_percore(const char *text)
{
    static const char *const terms[] = {"percore", "percore=1", "percore=0x1"};

    for (const char *at = text; (at = strpbrk(at, "/,"));) {
        const size_t length = strcspn(++at, "/,");

        for (size_t i = 0; i < COUNT_OF(terms); i++)
            if (length == strlen(terms[i]) && strncmp(at, terms[i], length) == 0)
                return xasprintf("%.*spercore=0%s", (int)(at - text), text, at + length);
    }
    return NULL;
}

/* An event keeps the levels that its own modifiers choose. Uncore PMUs have no levels. */
static const char *rewrite_level(const struct rewrite *rewrite, const struct pmuc_encoding *event)
{
    if (event->exclude_user || event->exclude_kernel || event->exclude_hv ||
        strcmp(event->kind, "uncore") == 0 || strcmp(event->kind, "other") == 0)
        return NULL;
    return rewrite->all_user ? "u" : rewrite->all_kernel ? "k" : NULL;
}

/* As in perf, the row keeps the name that the user typed. */
static void rewritten_change(struct rewritten *out, const struct pmuc_encoding *event, char *text)
{
    if (!out->name)
        out->name = xasprintf("%s", strcmp(out->text, event->text) == 0 ? event->name : out->text);
    free(out->text);
    out->text = text;
}

bool rewrite_event(const struct rewrite *rewrite, const struct pmuc_encoding *encodings, size_t n,
                   size_t variant, bool per_cpu, struct rewritten *out)
{
    bool names_pmu = rewrite->no_merge && n > 1;

    for (size_t i = 0; n > 1 && i < n; i++) {
        if (rewrite_has_cputype(rewrite, &encodings[i])) {
            encodings += i;
            n = 1;
            names_pmu = true;
        }
    }
    if (variant >= (names_pmu ? n : 1))
        return false;

    const struct pmuc_encoding *event = &encodings[variant];
    *out = (struct rewritten){names_pmu ? text_on_pmu(event->text, event->pmu)
                                        : xasprintf("%s", event->text),
                              NULL, false};
    if (names_pmu && strstr(event->text, "name="))
        out->name = xasprintf("%s [%s]", event->name, event->pmu);

    char *plain = per_cpu ? text_without_percore(out->text) : NULL;
    out->per_core = plain;
    if (plain)
        rewritten_change(out, event, plain);

    const char *level = rewrite_level(rewrite, event);
    if (level)
        rewritten_change(out, event,
                         xasprintf("%s%s%s", out->text,
                                   out->text[strlen(out->text) - 1] == '/' ? "" : ":", level));
    return true;
}
