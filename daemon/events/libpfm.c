/* SPDX-License-Identifier: MIT */
#include "daemon/events/libpfm.h"

#include <dlfcn.h>
#include <errno.h>
#include <perfmon/pfmlib_perf_event.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/events/modifiers.h"

#define LIBPFM_SONAME "libpfm.so.4"

static struct {
    typeof(pfm_initialize) *initialize;
    typeof(pfm_find_event) *find_event;
    typeof(pfm_get_event_attr_info) *get_event_attr_info;
    typeof(pfm_get_event_info) *get_event_info;
    typeof(pfm_get_event_next) *get_event_next;
    typeof(pfm_get_os_event_encoding) *get_os_event_encoding;
    typeof(pfm_get_pmu_info) *get_pmu_info;
    typeof(pfm_strerror) *strerror;
} pfm;

#define PFM_FIND(library, name) (pfm.name = (typeof(pfm.name))dlsym(library, "pfm_" #name))

static bool libpfm_load(void)
{
    void *library = dlopen(LIBPFM_SONAME, RTLD_NOW);

    return library && PFM_FIND(library, initialize) && PFM_FIND(library, find_event) &&
           PFM_FIND(library, get_event_attr_info) && PFM_FIND(library, get_event_info) &&
           PFM_FIND(library, get_event_next) && PFM_FIND(library, get_os_event_encoding) &&
           PFM_FIND(library, get_pmu_info) && PFM_FIND(library, strerror);
}

/*
 * Loading libpfm4 relocates 1 MB of tables, and pfm_initialize() probes hundreds of PMU models and
 * may walk tracefs, so both happen on demand. A failed load is tried again, because the broker may
 * only have been out of descriptors.
 */
static bool libpfm_start(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool is_loaded, is_usable, has_warned;

    pthread_mutex_lock(&lock);
    if (!is_loaded && (is_loaded = libpfm_load())) {
        /* This lets "model::EVENT" name another CPU model. A plain name still means this model. */
        setenv("LIBPFM_ENCODE_INACTIVE", "1", 0);
        is_usable = pfm.initialize() == PFM_SUCCESS;
    } else if (!is_loaded && !has_warned) {
        has_warned = true;
        log_warning("libpfm4's event names are unknown until it is installed: %s", dlerror());
    }

    const bool result = is_usable;
    pthread_mutex_unlock(&lock);
    return result;
}

/* Returns whether the machine has this PMU model. A simulated machine has only the generic one. */
static bool model_get(pfm_pmu_t pmu, const struct catalog *catalog, pfm_pmu_info_t *model)
{
    *model = (pfm_pmu_info_t){.size = sizeof *model};
    return pfm.get_pmu_info(pmu, model) == PFM_SUCCESS && model->is_present &&
           (catalog_sysfs(catalog) || pmu == PFM_PMU_PERF_EVENT);
}

/* Looks up the "EVENT" or "pmu::EVENT" at the start of `text`. Returns its length, or 0. */
static size_t find_event(const char *text, pfm_event_info_t *info)
{
    const char *scope = strstr(text, "::");
    const size_t start_at = scope ? (size_t)(scope + 2 - text) : 0;
    const size_t length = start_at + strcspn(text + start_at, ":.");
    const char *name = strndupa(text, length);

    *info = (pfm_event_info_t){.size = sizeof *info};
    if (length == start_at)
        return 0;
    const int index = pfm.find_event(name);
    if (index < 0 || pfm.get_event_info(index, PFM_OS_PERF_EVENT, info) != PFM_SUCCESS)
        return 0;
    return length;
}

/* Returns the name of the event's attribute `index` if it is a unit mask, and otherwise NULL. */
static const char *mask_at(const pfm_event_info_t *info, int index)
{
    pfm_event_attr_info_t attribute = {.size = sizeof attribute};

    if (pfm.get_event_attr_info(info->idx, index, PFM_OS_PERF_EVENT, &attribute) != PFM_SUCCESS)
        return NULL;
    return attribute.type == PFM_ATTR_UMASK ? attribute.name : NULL;
}

static bool has_mask(const pfm_event_info_t *info, const char *word, size_t length)
{
    for (int i = 0; i < info->nattrs; i++) {
        const char *mask = mask_at(info, i);

        if (mask && strlen(mask) == length && strncasecmp(mask, word, length) == 0)
            return true;
    }
    return false;
}

/* A word that could be a unit mask or modifiers, like the S of L2_LINES_IN:S, is the mask. */
static size_t find_modifiers(const char *text, size_t name_length, const pfm_event_info_t *info)
{
    size_t end = modifiers_start(text);

    if (end < name_length)
        end = name_length;
    for (size_t at = end; text[at];) {
        const size_t length = strcspn(text + at + 1, ":");

        if (has_mask(info, text + at + 1, length))
            end = at + 1 + length;
        at += 1 + length;
    }
    return end;
}

static bool has_attribute(const char *attributes, const char *name)
{
    const size_t length = strlen(name);

    for (const char *at = strpbrk(attributes, ":."); at; at = strpbrk(at + 1, ":."))
        if (strncasecmp(at + 1, name, length) == 0 && strchr(":.=", at[1 + length]))
            return true;
    return false;
}

/*
 * Returns only the exclude bits that the text asked for. By default libpfm4 also excludes guests,
 * and on some models the hypervisor.
 */
static uint16_t asked_exclusions(struct event *event, const char *attributes,
                                 const struct perf_event_attr *attr)
{
    unsigned exclude = 0;

    event->has_levels = has_attribute(attributes, "u") || has_attribute(attributes, "k") ||
                        has_attribute(attributes, "h");
    if (event->has_levels)
        exclude |= (attr->exclude_user ? EXCLUDE_USER : 0U) |
                   (attr->exclude_kernel ? EXCLUDE_KERNEL : 0U) |
                   (attr->exclude_hv || !has_attribute(attributes, "h") ? EXCLUDE_HV : 0U);
    if (has_attribute(attributes, "mg") || has_attribute(attributes, "mh"))
        exclude |=
            (attr->exclude_host ? EXCLUDE_HOST : 0U) | (attr->exclude_guest ? EXCLUDE_GUEST : 0U);
    return (uint16_t)exclude;
}

static int encode(const char *name, struct perf_event_attr *attr)
{
    const int levels = PFM_PLM0 | PFM_PLM3 | PFM_PLMH;
    pfm_perf_encode_arg_t argument = {.attr = attr, .size = sizeof argument};

    *attr = (struct perf_event_attr){.size = sizeof *attr};
    const int code = pfm.get_os_event_encoding(name, levels, PFM_OS_PERF_EVENT, &argument);
    if (code != PFM_ERR_NOTSUPP && code != PFM_ERR_NOTFOUND)
        return code;

    /* The event's PMU is not in sysfs, so it has no type, but libpfm4 still knows its config. */
    uint64_t codes[8] = {0};
    pfm_pmu_encode_arg_t bare = {.codes = codes, .count = COUNT_OF(codes), .size = sizeof bare};
    if (pfm.get_os_event_encoding(name, levels, PFM_OS_NONE, &bare) != PFM_SUCCESS)
        return code;
    *attr =
        (struct perf_event_attr){.type = PMUC_TYPE_ABSENT, .config = codes[0], .config1 = codes[1]};
    return PFM_SUCCESS;
}

static int explain_refusal(const pfm_event_info_t *info, int code, struct errmsg *errmsg)
{
    const char *separator = "; its unit masks are ";

    if (code == PFM_ERR_NOMEM)
        return errmsg_no_memory(errmsg);
    if (code == PFM_ERR_NOTFOUND || code == PFM_ERR_NOTSUPP)
        return errmsg_set(errmsg, -ENODEV, "libpfm4 knows %s, but this machine has no PMU for it",
                          info->name);
    errmsg_write(errmsg, "libpfm4 refuses this form of %s: %s", info->name, pfm.strerror(code));
    for (int i = 0; i < info->nattrs; i++) {
        const char *mask = mask_at(info, i);

        if (!mask)
            continue;
        if (strlen(errmsg->text) > sizeof errmsg->text / 2) {
            errmsg_append(errmsg, " and more");
            break;
        }
        errmsg_append(errmsg, "%s%s", separator, mask);
        separator = ", ";
    }
    return -EINVAL;
}

/* Without a prefix that picks a box, an uncore event is the sum of them all, as in perf. */
static int add_boxes(struct event *event, const struct catalog *catalog, const struct source *box,
                     struct encoding encoding, struct errmsg *errmsg)
{
    int err = 0;

    if (box->kind != SOURCE_UNCORE || strstr(event->text, "::"))
        return event_add_part(event, box, encoding, errmsg);
    for (size_t i = 0; !err && i < catalog_size(catalog); i++) {
        const struct source *source = catalog_at(catalog, i);

        encoding.type = source->type;
        if (source_same_family(source, box))
            err = event_add_part(event, source, encoding, errmsg);
    }
    return err;
}

/* Intel's architectural events have the same code on every core type, so each type gets a part. */
static int add_parts(struct event *event, const struct catalog *catalog, struct encoding encoding,
                     bool is_architectural, struct errmsg *errmsg)
{
    if (encoding.type == PERF_TYPE_HARDWARE || encoding.type == PERF_TYPE_HW_CACHE ||
        encoding.type == PERF_TYPE_SOFTWARE ||
        (encoding.type == PERF_TYPE_RAW &&
         (is_architectural || catalog_count_kind(catalog, SOURCE_CORE) <= 1)))
        return event_add_generic(event, catalog, encoding, errmsg);
    event->names_pmu = strstr(event->text, "::");
    for (size_t i = 0; i < catalog_size(catalog); i++)
        if (catalog_at(catalog, i)->type == encoding.type)
            return add_boxes(event, catalog, catalog_at(catalog, i), encoding, errmsg);
    /* On a hybrid machine, one core type's code means something else on the other type. */
    if (encoding.type == PERF_TYPE_RAW)
        return errmsg_set(errmsg, -EINVAL,
                          "libpfm4 does not say which core type this is for; write %s/r%llx/, or "
                          "the same with another core PMU",
                          catalog_find_kind(catalog, SOURCE_CORE)->name,
                          (unsigned long long)encoding.config);
    return event_add_part(event, NULL, encoding, errmsg);
}

int libpfm_resolve(struct event *event, const char *text, const struct catalog *catalog,
                   struct errmsg *errmsg)
{
    struct perf_event_attr attr;
    pfm_event_info_t info;
    pfm_pmu_info_t model;
    char name[EVENT_NAME_MAX + 3];

    const size_t name_length = libpfm_start() ? find_event(text, &info) : 0;
    if (name_length == 0)
        return -ENOENT;
    const bool foreign = !model_get(info.pmu, catalog, &model);
    if (foreign && !memchr(text, ':', name_length))
        return -ENOENT;
    /* libpfm4 lists the host's tracepoints only once, so tracepoint.c looks them up instead. */
    if (info.pmu == PFM_PMU_PERF_EVENT && info.desc && strcmp(info.desc, "tracepoint") == 0)
        return -ENOENT;
    const size_t length = find_modifiers(text, name_length, &info);
    snprintf(name, sizeof name, "%.*s", (int)length, text);

    const int code = encode(name, &attr);
    if (code != PFM_SUCCESS) {
        /* libpfm4 knows names like Intel's CPU_CLK_UNHALTED.THREAD only with the suffix _P. */
        snprintf(name, sizeof name, "%.*s_P", (int)length, text);
        if (code != PFM_ERR_ATTR || encode(name, &attr) != PFM_SUCCESS)
            return explain_refusal(&info, code, errmsg);
    }

    const struct encoding encoding = {
        .type = attr.type,
        .config = attr.config,
        .config1 = attr.config1,
        .config2 = attr.config2,
        .exclude = asked_exclusions(event, name + name_length, &attr),
    };
    event->bare_length = length;
    event->raw = info.pmu == PFM_PMU_PERF_EVENT_RAW;
    /* Another model's code would count something else here, so such an event gets no PMU. */
    return foreign ? event_add_part(event, NULL, encoding, errmsg)
                   : add_parts(event, catalog, encoding,
                               info.pmu == PFM_PMU_INTEL_X86_ARCH || event->raw, errmsg);
}

void libpfm_suggest(struct suggestions *suggestions, const struct catalog *catalog)
{
    for (pfm_pmu_t pmu = PFM_PMU_NONE; libpfm_start() && pmu < PFM_PMU_MAX; pmu++) {
        pfm_pmu_info_t model;

        if (!model_get(pmu, catalog, &model) || model.type != PFM_PMU_TYPE_CORE)
            continue;
        for (int index = model.first_event; index >= 0; index = pfm.get_event_next(index)) {
            pfm_event_info_t info = {.size = sizeof info};

            if (pfm.get_event_info(index, PFM_OS_NONE, &info) == PFM_SUCCESS)
                suggestions_offer(suggestions, info.name);
        }
    }
}

static void list_event(struct listing *listing, const pfm_event_info_t *info,
                       enum pmuc_countable countable)
{
    listing_offer(listing, NAME_LIBPFM, info->name, info->desc, countable);
    for (int i = 0; i < info->nattrs; i++) {
        pfm_event_attr_info_t mask = {.size = sizeof mask};
        char name[EVENT_NAME_MAX];

        if (pfm.get_event_attr_info(info->idx, i, PFM_OS_NONE, &mask) != PFM_SUCCESS ||
            mask.type != PFM_ATTR_UMASK)
            continue;
        snprintf(name, sizeof name, "%s:%s", info->name, mask.name);
        listing_offer(listing, NAME_LIBPFM, name, mask.desc, countable);
    }
}

/* Two models are boxes of one uncore PMU if they differ like skx_unc_imc0 and skx_unc_imc1. */
static bool same_but_for_number(const char *a, const char *b)
{
    size_t length = strlen(a);

    while (length > 0 && strchr("0123456789", a[length - 1]))
        length--;
    return strncmp(a, b, length) == 0 && !b[length + strspn(b + length, "0123456789")];
}

void libpfm_list(struct listing *listing, const struct catalog *catalog)
{
    const char *previous = "";

    for (pfm_pmu_t pmu = PFM_PMU_NONE; libpfm_start() && pmu < PFM_PMU_MAX; pmu++) {
        pfm_pmu_info_t model;

        if (!model_get(pmu, catalog, &model) || model.type == PFM_PMU_TYPE_OS_GENERIC ||
            same_but_for_number(model.name, previous))
            continue;
        previous = model.name;

        const enum source_kind kind = model.type == PFM_PMU_TYPE_CORE ? SOURCE_CORE : SOURCE_UNCORE;
        for (int index = model.first_event; index >= 0; index = pfm.get_event_next(index)) {
            pfm_event_info_t info = {.size = sizeof info};

            if (pfm.get_event_info(index, PFM_OS_NONE, &info) == PFM_SUCCESS)
                list_event(listing, &info,
                           catalog_find_kind(catalog, kind) ? PMUC_COUNTABLE_UNKNOWN
                                                            : PMUC_COUNTABLE_NO);
        }
    }
}
