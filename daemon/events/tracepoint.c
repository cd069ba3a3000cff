/* SPDX-License-Identifier: MIT */
#include "daemon/events/tracepoint.h"

#include <fcntl.h>
#include <limits.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/text.h"
#include "daemon/events/number.h"
#include "daemon/events/suggestions.h"
#include "daemon/events/sysfs.h"

/* SYSTEM and NAME become part of a path, so they may have neither dots nor slashes. */
#define WORD_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

static size_t match_two_words(const char *text, const char *letters)
{
    const size_t system = strspn(text, letters);

    if (system == 0 || text[system] != ':')
        return 0;
    const size_t name = strspn(text + system + 1, letters);
    const size_t length = system + 1 + name;
    return name > 0 && (!text[length] || text[length] == ':') ? length : 0;
}

size_t tracepoint_match(const char *text)
{
    return match_two_words(text, WORD_LETTERS);
}

size_t tracepoint_match_pattern(const char *text)
{
    const size_t length = match_two_words(text, WORD_LETTERS EVENT_WILDCARDS "]!");

    return strcspn(text, EVENT_WILDCARDS) < length ? length : 0;
}

/* The mount point exists even when tracefs is not mounted, so this opens events/ inside it. */
static int tracefs_open(const char *sysfs, struct errmsg *errmsg)
{
    static const char *const mounts[] = {"kernel/tracing", "kernel/debug/tracing"};
    char path[PATH_MAX];

    if (!sysfs)
        return errmsg_set(errmsg, -ENOENT, "a simulated machine has no tracepoints");
    for (size_t i = 0; i < COUNT_OF(mounts); i++) {
        snprintf(path, sizeof path, "%s/%s/events", sysfs, mounts[i]);
        const int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        const int err = errno;

        if (fd >= 0)
            return fd;
        if (err != ENOENT)
            return errmsg_set(errmsg, -err,
                              "the broker cannot read tracefs at %s/%s: %s; tracepoints need a "
                              "broker with access to it, such as one run by root",
                              sysfs, mounts[i], strerror(err));
    }
    return errmsg_set(errmsg, -ENOENT,
                      "tracefs is not mounted; for tracepoints, run 'mount -t tracefs nodev %s/%s'",
                      sysfs, mounts[0]);
}

/* Returns the next subdirectory, skipping files such as "enable", or NULL at the end. */
static const char *directory_next(DIR *dir)
{
    for (const struct dirent *entry = readdir(dir); entry; entry = readdir(dir))
        if (entry->d_name[0] != '.' && entry->d_type != DT_REG)
            return entry->d_name;
    return NULL;
}

/* Offers each subdirectory of `path` between `before` and `after`. False if `path` is missing. */
static bool suggest_entries(struct suggestions *suggestions, int events, const char *path,
                            const char *before, const char *after)
{
    AUTO(close_dir) DIR *dir = open_dir(events, path);

    if (!dir)
        return false;
    for (const char *entry = directory_next(dir); entry; entry = directory_next(dir)) {
        char name[SUGGESTION_LENGTH];

        if (snprintf(name, sizeof name, "%s%s%s", before, entry, after) < (int)sizeof name)
            suggestions_offer(suggestions, name);
    }
    return true;
}

void tracepoint_suggest(const char *name, const struct catalog *catalog, struct errmsg *errmsg)
{
    struct errmsg ignored;
    AUTO(close_fd) int events = tracefs_open(catalog_sysfs(catalog), &ignored);
    const size_t n_system = strcspn(name, ":");
    const char *system = strndupa(name, n_system), *before = strndupa(name, n_system + 1);
    struct suggestions suggestions = {.typed = name};

    if (events < 0)
        return;
    if (!suggest_entries(&suggestions, events, system, before, ""))
        suggest_entries(&suggestions, events, ".", "", name + n_system);

    if (!suggestions_append(&suggestions, errmsg))
        errmsg_append(errmsg, "; see 'pmuctl list tracepoint'");
}

int tracepoint_resolve(struct event *event, const char *name, const struct catalog *catalog,
                       struct errmsg *errmsg)
{
    AUTO(close_fd) int events = tracefs_open(catalog_sysfs(catalog), errmsg);
    struct encoding encoding = {.type = PERF_TYPE_TRACEPOINT};
    const int n_system = (int)strcspn(name, ":");
    char path[EVENT_NAME_MAX + 8];
    char id[32];

    if (events < 0)
        return events;
    snprintf(path, sizeof path, "%.*s/%s/id", n_system, name, name + n_system + 1);
    int err = sysfs_read(events, path, id, sizeof id);
    if (err == -ENOENT) {
        err = sysfs_read(events, text_lower(path), id, sizeof id);
    }
    if (err == -ENOENT || err == -ENOTDIR || err == -ENAMETOOLONG)
        return errmsg_set(errmsg, -ENOENT, "no event or tracepoint has this name");
    if (!err)
        err = number_parse(id, 10, &encoding.config);
    if (err)
        return errmsg_set(errmsg, err, "the broker cannot read events/%s in tracefs: %s", path,
                          strerror(-err));
    return event_add_part(event, catalog_find_kind(catalog, SOURCE_TRACEPOINT), encoding, errmsg);
}

static int tracepoints_add_system(struct tracepoints *all, int events, const char *system)
{
    /* The entries under "ftrace" are the tracer's own record formats, and most have no id. */
    if (strcmp(system, "ftrace") == 0)
        return 0;

    AUTO(close_dir) DIR *dir = open_dir(events, system);
    if (!dir)
        return errno == ENOENT || errno == ENOTDIR ? 0 : -errno;
    for (const char *entry = directory_next(dir); entry; entry = directory_next(dir)) {
        if (!ARRAY_GROW(all->names, all->count) ||
            asprintf(&all->names[all->count], "%s:%s", system, entry) < 0)
            return -ENOMEM;
        all->count++;
    }
    return 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

int tracepoints_load(struct tracepoints *all, const struct catalog *catalog, struct errmsg *errmsg)
{
    AUTO(close_fd) int events = tracefs_open(catalog_sysfs(catalog), errmsg);

    if (events < 0)
        return events;

    AUTO(close_dir) DIR *dir = open_dir(events, ".");
    int err = dir ? 0 : -errno;
    for (const char *system; dir && !err && (system = directory_next(dir));)
        err = tracepoints_add_system(all, events, system);
    if (err) {
        tracepoints_clear(all);
        return errmsg_set(errmsg, err, "the broker cannot list tracefs: %s", strerror(-err));
    }
    if (all->count)
        qsort(all->names, all->count, sizeof *all->names, compare_names);
    return 0;
}

void tracepoints_clear(struct tracepoints *all)
{
    for (size_t i = 0; i < all->count; i++)
        free(all->names[i]);
    free(all->names);
    *all = (struct tracepoints){0};
}

/* tracefs gives a page at a time, so sysfs_read() would cut a long format short. */
static int tracefs_read(int events, const char *path, char *text, size_t size)
{
    AUTO(close_fd) int fd = openat(events, path, O_RDONLY | O_CLOEXEC);
    size_t length = 0;
    ssize_t got = -1;

    while (fd >= 0 && (got = read(fd, text + length, size - length)) > 0)
        if ((length += (size_t)got) == size)
            return -EFBIG;
    text[length] = '\0';
    return got < 0 ? -errno : 0;
}

static int tracepoint_read_format(struct tracepoint_files *files, int events)
{
    const int n_system = (int)strcspn(files->name, ":");
    char path[sizeof files->name + 8];

    snprintf(path, sizeof path, "%.*s/%s/format", n_system, files->name,
             files->name + n_system + 1);
    return tracefs_read(events, path, files->format, sizeof files->format);
}

int tracepoint_read_files(struct tracepoint_files *files, const struct event *event,
                          const struct catalog *catalog, struct errmsg *errmsg)
{
    AUTO(close_fd) int events = tracefs_open(catalog_sysfs(catalog), errmsg);
    const size_t name_at = strcspn(event->text, ":") + 1;

    if (events < 0)
        return events;
    snprintf(files->name, sizeof files->name, "%.*s",
             (int)(name_at + strspn(event->text + name_at, WORD_LETTERS)), event->text);
    int err = tracepoint_read_format(files, events);
    if (err == -ENOENT) {
        text_lower(files->name);
        err = tracepoint_read_format(files, events);
    }
    if (!err)
        err = tracefs_read(events, "header_page", files->header_page, sizeof files->header_page);
    if (!err)
        err = tracefs_read(events, "header_event", files->header_event, sizeof files->header_event);
    return err ? errmsg_set(errmsg, err,
                            "the broker cannot read the format of %.200s in tracefs: %s",
                            files->name, strerror(-err))
               : 0;
}
