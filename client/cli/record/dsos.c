/* SPDX-License-Identifier: MIT */
#include "client/cli/record/dsos.h"

#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"
#include "client/cli/record/perf_records.h"

#define KERNEL_NAME "[kernel.kallsyms]"
#define VDSO_NAME "[vdso]"

struct dso {
    char *name;
    struct elf_summary elf; /* has segments once the file has been read */
    int fd, debug_fd;       /* held until the cache takes them; else -1 */
    bool is_hit;
    bool is_replaced; /* it has no id and cannot be reached, and its path names another binary */
};

struct range {
    uint64_t start, length;
    struct dso *dso;
};

struct process {
    struct range *ranges;
    size_t n_ranges;
};

int dsos_open(struct dsos *dsos, struct perf_file *file, struct dsos_options options)
{
    struct rlimit limit;

    dsos->file = file;
    dsos->options = options;
    if (options.no_ids || options.no_cache)
        return 0;
    /* A whole machine has thousands of binaries, and each is held open. */
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    return build_id_cache_open(&dsos->cache);
}

static struct dso *dsos_get(struct dsos *dsos, struct map_key key, const char *name)
{
    struct dso *dso = map_get(&dsos->all, key, sizeof *dso);

    if (!dso->name)
        *dso = (struct dso){.name = exit_if_null(strdup(name)), .fd = -1, .debug_fd = -1};
    return dso;
}

static void dsos_cache(struct dsos *dsos, struct dso *dso)
{
    const char *kind = strcmp(dso->name, VDSO_NAME) == 0 ? "vdso" : "elf";

    build_id_cache_add(&dsos->cache, (struct cache_entry){dso->elf.id, dso->name, kind, dso->fd});
    build_id_cache_add(&dsos->cache,
                       (struct cache_entry){dso->elf.id, dso->name, "debug", dso->debug_fd});
    dso->fd = dso->debug_fd = -1;
}

/*
 * A held descriptor keeps a binary safe from all but a write in place. Package managers never do
 * that, so their binaries are copied at the end, when the copying cannot show in the profile.
 */
static void dsos_cache_if_at_risk(struct dsos *dsos, struct dso *dso)
{
    if (strncmp(dso->name, "/usr/", strlen("/usr/")) != 0 &&
        strncmp(dso->name, "/lib", strlen("/lib")) != 0)
        dsos_cache(dsos, dso);
}

static void dsos_hit(struct dsos *dsos, struct dso *dso)
{
    if (dso->is_hit)
        return;
    dso->is_hit = true;
    if (dso->elf.id.size)
        perf_format_add_build_id(&dsos->file->format, dso->name, dso->elf.id, false);
    dsos_cache_if_at_risk(dsos, dso);
}

/* Takes `fd`, which may be negative. */
static void dsos_read(struct dsos *dsos, struct dso *dso, const struct pmuc_record *mapping, int fd)
{
    if (fd < 0)
        return;
    if (!dso->elf.n_segments) {
        dso->elf = elf_summarize(fd);
        if (dsos->cache.directory && dso->elf.id.size && dso->fd < 0) {
            dso->fd = fd;
            dso->debug_fd = mapped_file_open_debug(mapping, dso->elf.id);
            if (dso->is_hit)
                dsos_cache_if_at_risk(dsos, dso);
            return;
        }
    }
    close(fd);
}

static int dsos_open_cached(const struct dsos *dsos, struct build_id id)
{
    const int fd = build_id_cache_find(&dsos->cache, id);

    if (fd < 0 || build_id_equal(build_id_of_file(fd), id))
        return fd;
    close(fd);
    return -1;
}

static struct dso *dsos_find_by_id(struct dsos *dsos, const struct pmuc_record *mapping)
{
    const struct build_id id = build_id_of_bytes(mapping->data, mapping->data_size);
    struct map_key key;
    struct stat status;

    _Static_assert(sizeof key == sizeof id, "an id fills a key");
    memcpy(&key, &id, sizeof key);

    struct dso *dso = dsos_get(dsos, key, mapping->name);
    if (!dso->elf.n_segments) {
        const int fd = mapped_file_open(&dsos->roots, mapping, &status);

        dsos_read(dsos, dso, mapping, fd < 0 ? dsos_open_cached(dsos, id) : fd);
        dso->elf.id = id;
    }
    return dso;
}

/* Before Linux 5.12, and in /proc, a mapping has only an inode. */
static struct dso *dsos_find_by_inode(struct dsos *dsos, const struct pmuc_record *mapping)
{
    struct stat status;
    const int fd = mapped_file_open(&dsos->roots, mapping, &status);
    struct dso *dso;

    if (fd < 0) {
        dso = dsos_get(dsos, MAP_KEY(mapping->device, mapping->inode), mapping->name);
        dso->is_replaced = mapped_file_has_namesake(mapping);
        return dso;
    }
    dso =
        dsos_get(dsos,
                 MAP_KEY(status.st_dev, status.st_ino,
                         (uint64_t)status.st_ctim.tv_sec << 30 | (uint64_t)status.st_ctim.tv_nsec),
                 mapping->name);
    dsos_read(dsos, dso, mapping, fd);
    return dso;
}

/* Returns NULL for memory that has no file. */
static struct dso *dsos_find(struct dsos *dsos, const struct pmuc_record *mapping)
{
    /* A 32-bit process has another vdso than pmuctl's. */
    if (strcmp(mapping->name, VDSO_NAME) == 0 && mapping->address > UINT32_MAX) {
        struct dso *vdso = dsos_get(dsos, MAP_KEY(0), VDSO_NAME);

        if (!vdso->elf.n_segments)
            dsos_read(dsos, vdso, mapping, mapped_file_open_vdso());
        return vdso;
    }
    if (mapping->data_size)
        return dsos_find_by_id(dsos, mapping);
    return mapping->inode && *mapping->name == '/' ? dsos_find_by_inode(dsos, mapping) : NULL;
}

/*
 * The broker reports only mappings of code. perf finds unwind tables and the names of variables
 * through a binary's other mappings, so those are worked out from its program headers.
 */
static void dsos_add_data_mappings(struct dsos *dsos, const struct elf_summary *elf,
                                   const struct pmuc_record *code)
{
    const uint64_t in_page = (uint64_t)sysconf(_SC_PAGESIZE) - 1;
    const struct segment *text = elf->segments, *end = text + elf->n_segments;

    while (text < end && !(text->is_code && (text->offset & ~in_page) == code->offset))
        text++;
    for (const struct segment *data = elf->segments; text < end && data < end; data++) {
        struct pmuc_record mapping = *code;

        mapping.flags |= MAPPING_OF_DATA;
        mapping.address += (data->address & ~in_page) - (text->address & ~in_page);
        mapping.offset = data->offset & ~in_page;
        mapping.length = ((data->offset & in_page) + data->size + in_page) & ~in_page;
        if (!data->is_code && data->size)
            perf_file_add(dsos->file, &mapping);
    }
}

static void dsos_add_kernel(struct dsos *dsos, struct pmuc_record mapping)
{
    if (strncmp(mapping.name, KERNEL_NAME, strlen(KERNEL_NAME)) == 0 && !dsos->options.no_ids) {
        dsos->kernel_id = build_id_of_kernel();
        mapping.data = dsos->kernel_id.bytes;
        mapping.data_size = dsos->kernel_id.size;
        if (mapping.data_size)
            perf_format_add_build_id(&dsos->file->format, KERNEL_NAME, dsos->kernel_id, true);
    }
    perf_file_add(dsos->file, &mapping);
}

static struct process *dsos_process(struct dsos *dsos, pid_t pid)
{
    return map_get(&dsos->processes, MAP_KEY((uint64_t)pid), sizeof(struct process));
}

static void dsos_await_hit(struct dsos *dsos, struct dso *dso, const struct pmuc_record *mapping)
{
    /* perf lists the vdso even if it has no sample. */
    if (dsos->options.all || strcmp(dso->name, VDSO_NAME) == 0)
        dsos_hit(dsos, dso);
    if (!dso->is_hit) {
        struct process *process = dsos_process(dsos, mapping->pid);

        ARRAY_APPEND(process->ranges, process->n_ranges,
                     (struct range){mapping->address, mapping->length, dso});
    }
}

void dsos_add_mapping(struct dsos *dsos, struct pmuc_record mapping)
{
    const bool wants_data =
        dsos->file->format.sample_fields & (PMUC_SAMPLE_USER_STACK | PMUC_SAMPLE_ADDRESS);
    char *deleted = NULL;

    if (mapping.flags & PMUC_IN_KERNEL) {
        dsos_add_kernel(dsos, mapping);
        return;
    }

    struct dso *dso = wants_data || !dsos->options.no_ids ? dsos_find(dsos, &mapping) : NULL;
    if (dso && !dsos->options.no_ids) {
        mapping.data = dso->elf.id.bytes;
        mapping.data_size = dso->elf.id.size;
        /* With the kernel's mark for such a file, perf does not take the other one's symbols. */
        if (dso->is_replaced)
            mapping.name = deleted = xasprintf("%s (deleted)", mapping.name);
        dsos_await_hit(dsos, dso, &mapping);
        /* Each process maps one vdso, so this runs once for each. */
        if (strcmp(mapping.name, VDSO_NAME) == 0)
            foreign_roots_note(&dsos->roots, mapping.tid);
    }
    perf_file_add(dsos->file, &mapping);
    if (dso && wants_data && dso->elf.n_segments)
        dsos_add_data_mappings(dsos, &dso->elf, &mapping);
    free(deleted);
}

void dsos_note_fork(struct dsos *dsos, const struct pmuc_record *fork)
{
    if (fork->pid == fork->parent_pid)
        return;

    const struct process *parent = dsos_process(dsos, fork->parent_pid);
    struct process *child = dsos_process(dsos, fork->pid);
    child->n_ranges = 0;
    for (size_t i = 0; i < parent->n_ranges; i++)
        if (!parent->ranges[i].dso->is_hit)
            ARRAY_APPEND(child->ranges, child->n_ranges, parent->ranges[i]);
}

static bool sample_touches(const struct pmuc_record *sample, const struct range *range)
{
    /* Only perf's unwinder knows which binaries a stack passes through. */
    bool touches = sample->user_stack_size || sample->ip - range->start < range->length;

    for (uint32_t i = 0; i < sample->n_callchain; i++)
        touches |= sample->callchain[i] - range->start < range->length;
    for (uint32_t i = 0; i < sample->n_branches; i++)
        touches |= sample->branches[i].from - range->start < range->length ||
                   sample->branches[i].to - range->start < range->length;
    return touches;
}

void dsos_note_sample(struct dsos *dsos, const struct pmuc_record *sample)
{
    struct process *process = map_find(&dsos->processes, MAP_KEY((uint64_t)sample->pid));

    for (size_t i = process ? process->n_ranges : 0; i-- > 0;) {
        struct range *range = &process->ranges[i];

        if (sample_touches(sample, range))
            dsos_hit(dsos, range->dso);
        if (range->dso->is_hit)
            *range = process->ranges[--process->n_ranges];
    }
}

static bool dsos_lack(const struct dsos *dsos, const struct dso *dso)
{
    if (!dso->is_hit || !dso->elf.id.size || !dsos->cache.directory ||
        strcmp(dso->name, VDSO_NAME) == 0)
        return dso->is_hit && dso->is_replaced;

    const int fd = dsos_open_cached(dsos, dso->elf.id);
    if (fd >= 0)
        close(fd);
    return fd < 0 && !dsos->cache.error;
}

void dsos_finish(struct dsos *dsos)
{
    const struct dso *first = NULL;
    size_t n_lacking = 0;

    for (size_t i = 0; i < dsos->all.count; i++) {
        struct dso *dso = dsos->all.values[i];

        if (dso->is_hit)
            dsos_cache(dsos, dso);
    }
    /* The kernel takes long to print its symbols, so this waits until nothing is sampled. */
    if (dsos->kernel_id.size)
        build_id_cache_add(&dsos->cache,
                           (struct cache_entry){dsos->kernel_id, KERNEL_NAME, "kallsyms",
                                                open("/proc/kallsyms", O_RDONLY | O_CLOEXEC)});
    build_id_cache_wait(&dsos->cache);
    if (dsos->cache.error)
        print_error("cannot copy the sampled binaries to %s: %s; run 'perf report' before they "
                    "change, or give -N to copy none",
                    dsos->cache.directory, strerror(dsos->cache.error));
    for (size_t i = 0; i < dsos->all.count; i++)
        if (dsos_lack(dsos, dsos->all.values[i]) && n_lacking++ == 0)
            first = dsos->all.values[i];
    if (first)
        print_error("%zu sampled %s gone or unreadable, such as %s, so perf will show only "
                    "addresses there",
                    n_lacking, n_lacking == 1 ? "binary was" : "binaries were", first->name);
}

void dsos_clear(struct dsos *dsos)
{
    build_id_cache_close(&dsos->cache);
    for (size_t i = 0; i < dsos->all.count; i++) {
        struct dso *dso = dsos->all.values[i];

        dsos_cache(dsos, dso); /* the cache is closed, so this only closes the descriptors */
        free(dso->name);
        free(dso->elf.segments);
    }
    for (size_t i = 0; i < dsos->processes.count; i++)
        free(((struct process *)dsos->processes.values[i])->ranges);
    map_clear(&dsos->all);
    map_clear(&dsos->processes);
}
