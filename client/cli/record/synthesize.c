/* SPDX-License-Identifier: MIT */
#include "client/cli/record/synthesize.h"

#include <fts.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "client/cli/common/procfs.h"

enum {
    PATH_SIZE = 64
};

struct lines {
    FILE *file; /* NULL reads as an empty file */
    char *text;
    size_t size;
};

static struct lines lines_of_task(pid_t task, const char *name)
{
    char path[PATH_SIZE];

    snprintf(path, sizeof path, "/proc/%d/%s", task, name);
    return (struct lines){.file = fopen(path, "re")};
}

/* Returns the next line without its newline, or NULL at the end. */
static char *lines_next(struct lines *lines)
{
    if (!lines->file || getline(&lines->text, &lines->size, lines->file) <= 0)
        return NULL;
    lines->text[strcspn(lines->text, "\n")] = '\0';
    return lines->text;
}

static void lines_close(struct lines *lines)
{
    if (lines->file)
        fclose(lines->file);
    free(lines->text);
}

/* Reads a number, and steps over the character after it. */
static uint64_t number_take(char **at, int base)
{
    const uint64_t value = strtoull(*at, at, base);

    *at += **at != '\0';
    return value;
}

static char *word_take(char **at)
{
    char *word = *at;

    *at += strcspn(word, " ");
    if (**at)
        *(*at)++ = '\0';
    return word;
}

static void synthesize_names(struct writer *writer, pid_t pid)
{
    pid_t *threads = NULL;
    size_t count = 0;
    char name[PATH_SIZE];

    proc_add_threads(pid, &threads, &count);
    for (size_t i = 0; i < count; i++) {
        const struct pmuc_record record = {.type = PMUC_RECORD_COMMAND,
                                           .pid = pid,
                                           .tid = threads[i],
                                           .name = proc_read_name(threads[i], name, sizeof name)};

        if (*record.name)
            writer_add(writer, &record, 0);
    }
    free(threads);
}

/* A line of /proc/PID/maps is "START-END PERMISSIONS OFFSET MAJOR:MINOR INODE PATH". */
static bool synthesize_mappings(struct writer *writer, pid_t pid, pid_t task)
{
    struct lines maps = lines_of_task(task, "maps");
    const bool is_open = maps.file != NULL;

    for (char *at; (at = lines_next(&maps));) {
        struct pmuc_record record = {.type = PMUC_RECORD_MAPPING, .pid = pid, .tid = pid};

        record.address = number_take(&at, 16);
        record.length = number_take(&at, 16) - record.address;
        if (!strchr(word_take(&at), 'x'))
            continue;
        record.offset = number_take(&at, 16);

        const unsigned device_major = (unsigned)number_take(&at, 16);
        record.device = makedev(device_major, (unsigned)number_take(&at, 16));
        record.inode = number_take(&at, 10);
        at += strspn(at, " ");
        record.name = *at ? at : "//anon";
        writer_add(writer, &record, 0);
    }
    lines_close(&maps);
    return is_open;
}

static bool synthesize_parts(struct writer *writer, pid_t pid, pid_t task, unsigned what)
{
    if (what & SYNTH_NAMES)
        synthesize_names(writer, pid);
    return !(what & SYNTH_MAPPINGS) || synthesize_mappings(writer, pid, task);
}

bool synthesize_process(struct writer *writer, pid_t task, unsigned what)
{
    const pid_t pid = (pid_t)proc_status_number(task, "\nTgid:");

    return pid > 0 && synthesize_parts(writer, pid, task, what);
}

void synthesize_all_processes(struct writer *writer, uid_t user, unsigned what)
{
    pid_t *pids = NULL;
    size_t count = 0;

    proc_add_processes(&pids, &count);
    for (size_t i = 0; i < count; i++) {
        if (user != ANY_USER && proc_status_number(pids[i], "\nUid:") != (long)user)
            continue;
        writer_select(writer, pids[i]);
        synthesize_parts(writer, pids[i], pids[i], what);
    }
    free(pids);
}

void synthesize_command(struct writer *writer, pid_t pid, const char *path)
{
    char name[16]; /* as long as the kernel keeps it */
    const struct pmuc_record record = {
        .type = PMUC_RECORD_COMMAND, .pid = pid, .tid = pid, .name = name};

    snprintf(name, sizeof name, "%s", basename(path));
    writer_add(writer, &record, 0);
}

/* A cgroup's id is the inode number of its directory. */
void synthesize_cgroups(struct writer *writer)
{
    char *mount = cgroup2_find_mount();
    FTS *tree = mount
                    ? fts_open((char *[]){mount, NULL}, FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV, NULL)
                    : NULL;

    for (const FTSENT *entry; tree && (entry = fts_read(tree));) {
        if (entry->fts_info != FTS_D)
            continue;

        const struct pmuc_record record = {
            .type = PMUC_RECORD_CGROUP,
            .cgroup_id = entry->fts_statp->st_ino,
            .name = entry->fts_level ? entry->fts_path + strlen(mount) : "/"};
        writer_add(writer, &record, 0);
    }
    if (tree)
        fts_close(tree);
    free(mount);
}

static struct pmuc_record kernel_mapping(const char *name, uint64_t address, uint64_t length)
{
    return (struct pmuc_record){.type = PMUC_RECORD_MAPPING,
                                .flags = PMUC_IN_KERNEL,
                                .pid = -1,
                                .name = name,
                                .address = address,
                                .length = length};
}

/* Returns the first module address above `start`. Lines: "NAME SIZE USES USERS STATE ADDRESS". */
static uint64_t synthesize_modules(struct writer *writer, uint64_t start)
{
    struct lines modules = {.file = fopen("/proc/modules", "re")};
    uint64_t end = UINT64_MAX;

    for (char *at; (at = lines_next(&modules));) {
        char name[PATH_SIZE];

        snprintf(name, sizeof name, "[%s]", word_take(&at));

        const uint64_t length = number_take(&at, 10);
        for (int skipped = 0; skipped < 3; skipped++)
            word_take(&at);

        const struct pmuc_record record = kernel_mapping(name, number_take(&at, 16), length);
        if (record.address > start && record.address < end)
            end = record.address;
        if (record.address)
            writer_add(writer, &record, 0);
    }
    lines_close(&modules);
    return end;
}

/* perf derives the KASLR offset from the symbol in the mapping's name and its `offset`. */
bool synthesize_kernel(struct writer *writer)
{
    struct lines symbols = {.file = fopen("/proc/kallsyms", "re")};
    char name[PATH_SIZE] = "";
    uint64_t start = 0;

    for (char *at; !*name && (at = lines_next(&symbols));) {
        start = number_take(&at, 16);
        word_take(&at);
        if (strcmp(at, "_text") == 0 || strcmp(at, "_stext") == 0)
            snprintf(name, sizeof name, "[kernel.kallsyms]%s", at);
    }
    lines_close(&symbols);
    if (!*name || !start)
        return false;

    struct pmuc_record record =
        kernel_mapping(name, start, synthesize_modules(writer, start) - start);
    record.offset = start;
    writer_add(writer, &record, 0);
    return true;
}
