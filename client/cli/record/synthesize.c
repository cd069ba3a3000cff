/* SPDX-License-Identifier: MIT */
#include "client/cli/record/synthesize.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

/* Returns the next numeric entry, or 0 at the end. */
static pid_t directory_next_task(DIR *directory)
{
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        const pid_t task = (pid_t)strtol(entry->d_name, NULL, 10);

        if (task > 0)
            return task;
    }
    return 0;
}

static void synthesize_names(struct perf_file *file, pid_t pid)
{
    char path[PATH_SIZE];

    snprintf(path, sizeof path, "/proc/%d/task", pid);

    DIR *threads = opendir(path);
    for (pid_t tid; (tid = directory_next_task(threads));) {
        struct lines comm = lines_of_task(tid, "comm");
        const struct pmuc_record record = {
            .type = PMUC_RECORD_COMMAND, .pid = pid, .tid = tid, .name = lines_next(&comm)};

        if (record.name)
            perf_file_add(file, &record);
        lines_close(&comm);
    }
    if (threads)
        closedir(threads);
}

/* A line of /proc/PID/maps is "START-END PERMISSIONS OFFSET MAJOR:MINOR INODE PATH". */
static bool synthesize_mappings(struct perf_file *file, pid_t pid, pid_t task)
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
        perf_file_add(file, &record);
    }
    lines_close(&maps);
    return is_open;
}

bool synthesize_process(struct perf_file *file, pid_t task)
{
    const pid_t pid = (pid_t)proc_status_number(task, "\nTgid:");

    if (pid <= 0)
        return false;
    synthesize_names(file, pid);
    return synthesize_mappings(file, pid, task);
}

void synthesize_all_processes(struct perf_file *file)
{
    DIR *processes = opendir("/proc");

    for (pid_t pid; (pid = directory_next_task(processes));) {
        synthesize_names(file, pid);
        synthesize_mappings(file, pid, pid);
    }
    if (processes)
        closedir(processes);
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
static uint64_t synthesize_modules(struct perf_file *file, uint64_t start)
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
            perf_file_add(file, &record);
    }
    lines_close(&modules);
    return end;
}

/* perf derives the KASLR offset from the symbol in the mapping's name and its `offset`. */
bool synthesize_kernel(struct perf_file *file)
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
        kernel_mapping(name, start, synthesize_modules(file, start) - start);
    record.offset = start;
    perf_file_add(file, &record);
    return true;
}
