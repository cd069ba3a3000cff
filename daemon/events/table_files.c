/* SPDX-License-Identifier: MIT */
#include "daemon/events/table_files.h"

#include <glob.h>
#include <limits.h>
#include <sys/stat.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/text.h"
#include "daemon/base/thread.h"
#include "daemon/events/cpuid.h"
#include "daemon/events/sysfs.h"
#include "daemon/events/table_entry.h"

enum {
    FILE_SIZE_MAX = 32 << 20,
    THREAD_SIZE = 256 << 10, /* a file this large takes about 6 ms to parse, and gets a thread */
};

/* The place of one CPU model's files. */
struct model {
    char arch[PATH_MAX / 2]; /* the directory of mapfile.csv */
    char name[NAME_MAX];     /* the model's directory in that */
};

struct loader {
    const struct table_search *search;
    struct tables *tables;
    bool whole;
    pthread_mutex_t lock; /* guards `tables` and `standard` while files are being parsed */
    json_t *standard;     /* the entries that ArchStdEvent can name, by name in lower case */
    glob_t identifiers;   /* the PMUs' `identifier` files */
};

struct json_file {
    struct loader *loader;
    const char *path; /* kept by the tables */
    const char *core;
    pthread_t thread;
    bool has_thread;
};

static void loader_complain(const struct loader *loader, const char *path, const char *cause)
{
    if (!loader->tables->is_damaged)
        errmsg_write(
            &loader->tables->problem,
            "the event table %s is damaged or unreadable (%s); replace it, and run 'pmuctl "
            "reload'",
            path, cause);
    loader->tables->is_damaged = true;
}

/* Returns the file's text with a NUL after it, or NULL with errno set. */
static char *file_read(const char *path, size_t *size)
{
    struct stat status;

    if (stat(path, &status) < 0)
        return NULL;
    errno = EINVAL;

    AUTO(close_fd) int fd = S_ISREG(status.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return NULL;
    errno = EFBIG;

    AUTO(free_memory)
    char *text = status.st_size <= FILE_SIZE_MAX ? malloc((size_t)status.st_size + 1) : NULL;
    const ssize_t got = text ? read(fd, text, (size_t)status.st_size) : -1;
    if (got < 0)
        return NULL;
    text[got] = '\0';
    *size = (size_t)got;
    return TAKE(text);
}

static const char *lower_case(char *buffer, size_t size, const char *text)
{
    snprintf(buffer, size, "%s", text);
    return text_lower(buffer);
}

/* An entry with Compat is for the PMUs whose sysfs file `identifier` matches that. */
static bool loader_has_device(const struct loader *loader, const json_t *entry)
{
    char buffer[64], identifier[64];
    const char *pmu = table_entry_pmu(entry, buffer, sizeof buffer);

    for (size_t i = 0; i < loader->identifiers.gl_pathc; i++) {
        const char *path = loader->identifiers.gl_pathv[i];
        char directory[PATH_MAX];

        snprintf(directory, sizeof directory, "%.*s", (int)(strrchr(path, '/') - path), path);
        if (table_pmu_matches(pmu, basename(directory)) &&
            sysfs_read(AT_FDCWD, path, identifier, sizeof identifier) == 0 &&
            regex_matches(table_entry_text(entry, "Compat"), identifier))
            return true;
    }
    return false;
}

/* With no `core`, the entry is one of the architecture's, which models refer to. */
static int loader_add_entry(struct loader *loader, json_t *entry, const char *core,
                            const char *path, struct errmsg *errmsg)
{
    const char *standard = table_entry_text(entry, "ArchStdEvent");
    char key[NAME_MAX];

    if (!core) {
        const char *name = table_entry_text(entry, "EventName");

        lower_case(key, sizeof key, *name ? name : table_entry_text(entry, "MetricName"));
        return json_object_set_nocheck(loader->standard, key, entry) ? errmsg_no_memory(errmsg) : 0;
    }
    if (*standard &&
        json_object_update_missing(
            entry, json_object_get(loader->standard, lower_case(key, sizeof key, standard))))
        return errmsg_set(errmsg, -EINVAL, "the architecture has no event '%.100s'", standard);
    if (json_object_get(entry, "Compat") && !loader_has_device(loader, entry))
        return 0;
    return tables_add_entry(loader->tables, entry, core, path, errmsg);
}

static void loader_add_groups(const struct loader *loader, json_t *groups, const char *path)
{
    struct tables *tables = loader->tables;
    const char *name;
    json_t *description;

    json_object_foreach(groups, name, description)
    {
        const struct table_group group = {tables_keep(tables, name),
                                          tables_keep(tables, table_entry_text(groups, name))};

        if (group.name && group.description && ARRAY_GROW(tables->groups, tables->n_groups))
            tables->groups[tables->n_groups++] = group;
        else
            loader_complain(loader, path, strerror(ENOMEM));
    }
}

/*
 * Adds the entries of an array, and returns false if the text is no well-formed one. Each entry is
 * parsed alone, because building a large file's whole tree is slower.
 */
static bool json_file_add_entries(const struct json_file *file, const char *text, size_t size)
{
    static const char blanks[] = " \t\r\n";
    const char *at = text + strspn(text, blanks);
    json_error_t error;
    struct errmsg cause;

    for (char separator = '['; *at == separator; separator = ',') {
        at++;
        json_t *entry = json_loadb(at, size - (size_t)(at - text), JSON_DISABLE_EOF_CHECK, &error);
        if (!entry)
            return false;
        pthread_mutex_lock(&file->loader->lock);
        if (loader_add_entry(file->loader, entry, file->core, file->path, &cause))
            loader_complain(file->loader, file->path, cause.text);
        pthread_mutex_unlock(&file->loader->lock);
        json_decref(entry);
        at += error.position;
        at += strspn(at, blanks);
        if (*at == ']')
            return at + 1 + strspn(at + 1, blanks) == text + size;
    }
    return false;
}

/* A file that is no array of entries is parsed whole, to find the groups or the line at fault. */
static void *json_file_read(void *argument)
{
    const struct json_file *file = argument;
    struct errmsg cause = {""};
    json_error_t error;
    size_t size;
    AUTO(free_memory) char *text = file_read(file->path, &size);

    if (!text)
        errmsg_write(&cause, "%s", strerror(errno));
    else if (json_file_add_entries(file, text, size))
        return NULL;

    json_t *root = text ? json_loadb(text, size, 0, &error) : NULL;
    const bool has_groups =
        json_is_object(root) && strcmp(basename(file->path), "metricgroups.json") == 0;
    if (text && !root)
        errmsg_write(&cause, "line %d: %s", error.line, error.text);
    else if (root && !has_groups && (json_is_object(root) || json_array_size(root)))
        errmsg_write(&cause, "it is not an array of objects");
    pthread_mutex_lock(&file->loader->lock);
    if (has_groups)
        loader_add_groups(file->loader, root, file->path);
    if (*cause.text)
        loader_complain(file->loader, file->path, cause.text);
    pthread_mutex_unlock(&file->loader->lock);
    json_decref(root);
    return NULL;
}

static int is_json(const struct dirent *entry)
{
    const char *suffix = strrchr(entry->d_name, '.');

    return entry->d_name[0] != '.' && suffix && strcmp(suffix, ".json") == 0;
}

static void json_files_read(struct json_file *files, size_t n)
{
    struct stat status;

    for (struct json_file *file = files; file < files + n; file++)
        file->has_thread = stat(file->path, &status) == 0 && status.st_size >= THREAD_SIZE &&
                           thread_start(&file->thread, json_file_read, file);
    for (struct json_file *file = files; file < files + n; file++)
        if (!file->has_thread)
            json_file_read(file);
    for (struct json_file *file = files; file < files + n; file++)
        if (file->has_thread)
            pthread_join(file->thread, NULL);
}

static void loader_add_directory(struct loader *loader, const char *directory, const char *core)
{
    AUTO(free_memory) struct dirent **entries = NULL;
    AUTO(free_memory) struct json_file *files = NULL;
    const int n_entries = scandir(directory, &entries, is_json, alphasort);
    size_t n = 0;

    if (n_entries < 0)
        loader_complain(loader, directory, strerror(errno));
    for (int i = 0; i < n_entries; i++) {
        char path[PATH_MAX + NAME_MAX + 1];

        snprintf(path, sizeof path, "%s/%s", directory, entries[i]->d_name);

        const char *kept = tables_keep(loader->tables, path);
        if (!loader->whole && text_after(entries[i]->d_name, "uncore"))
            loader->tables->is_whole = false;
        else if (kept && ARRAY_GROW(files, n))
            files[n++] = (struct json_file){.loader = loader, .path = kept, .core = core};
        else
            loader_complain(loader, directory, strerror(ENOMEM));
        free(entries[i]);
    }
    if (n)
        json_files_read(files, n);
}

/* A row is "PATTERN,VERSION,DIRECTORY,TYPE". Returns -ENODEV if no row matches. */
static int model_find_in(struct model *model, const char *path, const char *cpuid)
{
    size_t size;
    AUTO(free_memory) char *text = file_read(path, &size);
    int result = -EBADMSG;

    if (!text)
        return -errno;
    for (char *rest = text; rest;) {
        char *row = strsep(&rest, "\n");
        const char *pattern = strsep(&row, ",");

        strsep(&row, ",");
        if (*pattern == '#' || !row)
            continue;
        result = -ENODEV;
        if (cpuid_matches(pattern, cpuid)) {
            snprintf(model->name, sizeof model->name, "%s", strsep(&row, ","));
            return 0;
        }
    }
    return result;
}

/* Returns -ENOENT if there are no tables at all, or -ENODEV if none is for this CPU. */
static int loader_find_model(const struct loader *loader, const char *cpuid, struct model *model)
{
    int result = -ENOENT;

    for (const char *const *directory = loader->search->directories; *directory; directory++) {
        char path[PATH_MAX];

        snprintf(model->arch, sizeof model->arch, "%s/%s", *directory,
                 cpuid_is_arm(cpuid) ? "arm64" : "x86");
        snprintf(path, sizeof path, "%s/mapfile.csv", model->arch);

        const int err = model_find_in(model, path, cpuid);
        if (!err)
            return 0;
        if (err == -ENODEV)
            result = err;
        else if (err != -ENOENT && err != -ENOTDIR)
            loader_complain(loader, path, err == -EBADMSG ? "it has no rows" : strerror(-err));
    }
    return result;
}

/* A model that the tables do not know may be a new stepping of the one that was asked for. */
static bool loader_is_foreign(const struct loader *loader, const struct model *asked)
{
    const struct table_search *search = loader->search;
    struct model own;

    if (!search->cpuid || !search->sysfs)
        return false;

    const struct cpuid cpuid = cpuid_read(search->sysfs, 0);
    if (loader_find_model(loader, cpuid.text, &own) == 0)
        return strcmp(own.name, asked->name) != 0;
    return strncasecmp(cpuid.text, search->cpuid, strcspn(cpuid.text, "-x")) != 0;
}

static void loader_explain_absence(const struct loader *loader, const char *cpuid, int err)
{
    struct tables *tables = loader->tables;

    if (*tables->problem.text)
        return;
    tables->is_missing = err == -ENOENT;
    if (err == -ENOENT)
        errmsg_write(&tables->problem,
                     "perf's event tables are not installed; install the package pmubroker-events, "
                     "or run 'make events' and 'make install', and then 'pmuctl reload'");
    else
        errmsg_write(&tables->problem,
                     "the installed event tables do not know the CPU '%.64s'%s; copy a newer "
                     "kernel's tools/perf/pmu-events/arch to %s, and run 'pmuctl reload'",
                     cpuid,
                     loader->search->cpuid ? " (PMUBROKER_CPUID has the form GenuineIntel-6-8F-8, "
                                             "AuthenticAMD-25-11-1 or 0x410fd0c0)"
                                           : "",
                     loader->search->directories[0]);
}

/* Arm's interconnects and memory controllers have directories of their own, VENDOR/SOC/sys. */
static void loader_add_devices(struct loader *loader, const struct model *model)
{
    AUTO(globfree) glob_t directories = {0};
    char pattern[PATH_MAX];

    snprintf(pattern, sizeof pattern, "%s/*/*/sys", model->arch);
    if (loader->identifiers.gl_pathc && glob(pattern, 0, NULL, &directories) == 0)
        for (size_t i = 0; i < directories.gl_pathc; i++)
            loader_add_directory(loader, directories.gl_pathv[i], "");
}

static void loader_add_model(struct loader *loader, const char *cpuid, const char *core)
{
    const bool is_first = !*loader->tables->cpuid;
    const char *kept = tables_keep(loader->tables, cpuid);
    char directory[PATH_MAX];
    struct model model;
    const int err = loader_find_model(loader, cpuid, &model);

    if (is_first && kept)
        loader->tables->cpuid = kept;
    if (err) {
        loader_explain_absence(loader, cpuid, err);
        return;
    }
    loader->tables->is_foreign = loader_is_foreign(loader, &model);
    loader_add_directory(loader, model.arch, NULL);
    snprintf(directory, sizeof directory, "%s/%s", model.arch, model.name);
    loader_add_directory(loader, directory, core);
    if (is_first)
        loader_add_devices(loader, &model);
}

static void sysfs_find_files(const char *sysfs, const char *name, glob_t *found)
{
    char pattern[PATH_MAX];

    snprintf(pattern, sizeof pattern, "%s/bus/event_source/devices/*/%s", sysfs, name);
    glob(pattern, 0, NULL, found);
}

/* Each core type of an Arm machine has its own MIDR and files. Intel's share one directory. */
static void loader_add_machine(struct loader *loader)
{
    const char *sysfs = loader->search->sysfs;
    const struct cpuid first = cpuid_read(sysfs, 0);
    AUTO(globfree) glob_t cores = {0};

    sysfs_find_files(sysfs, "identifier", &loader->identifiers);
    sysfs_find_files(sysfs, "cpus", &cores);
    if (cores.gl_pathc < 2 || !cpuid_is_arm(first.text)) {
        loader_add_model(loader, first.text, "");
        return;
    }
    for (size_t i = 0; i < cores.gl_pathc; i++) {
        struct cpuset_text cpus;

        sysfs_read(AT_FDCWD, cores.gl_pathv[i], cpus.text, sizeof cpus.text);
        *strrchr(cores.gl_pathv[i], '/') = '\0';

        const char *core = tables_keep(loader->tables, basename(cores.gl_pathv[i]));
        if (core && *cpus.text)
            loader_add_model(loader, cpuid_read(sysfs, (int)strtol(cpus.text, NULL, 10)).text,
                             core);
    }
}

const struct tables *tables_read(const struct table_search *search, bool whole)
{
    struct loader loader = {.search = search, .whole = whole, .lock = PTHREAD_MUTEX_INITIALIZER};

    if (table_search_is_empty(search))
        return &tables_none;
    loader.tables = malloc(sizeof *loader.tables);
    if (!loader.tables)
        return &tables_unreadable;
    *loader.tables = tables_none;
    loader.standard = json_object();
    if (search->cpuid)
        loader_add_model(&loader, search->cpuid, "");
    else
        loader_add_machine(&loader);
    json_decref(loader.standard);
    globfree(&loader.identifiers);
    tables_sort(loader.tables);
    return loader.tables;
}
