/* SPDX-License-Identifier: MIT */
#include "client/cli/record/build_id_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"
#include "client/cli/common/signals.h"

static char *cache_link_path(const struct build_id_cache *cache, struct build_id id,
                             const char *suffix)
{
    const struct build_id_text text = build_id_format(id);

    return xasprintf("%s/.build-id/%.2s/%s%s", cache->directory, text.hex, text.hex + 2, suffix);
}

/* Makes the directories that lead to `path`. A failure shows when the file itself is made. */
static void path_make_parents(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0755);
        *slash = '/';
    }
}

static bool entry_matches(const struct cache_entry *entry, int fd)
{
    return fd >= 0 && (strcmp(entry->kind, "kallsyms") == 0 ||
                       build_id_equal(build_id_of_file(fd), entry->id));
}

static int file_copy(int from, int to)
{
    char bytes[64 << 10];
    ssize_t size;

    for (off_t at = 0; (size = pread(from, bytes, sizeof bytes, at)) > 0; at += size)
        if ((size = write(to, bytes, (size_t)size)) < 0)
            break;
    return size < 0 ? errno : 0;
}

/* The copy gets its name only when it is whole, and only if the binary still had that id. */
static int entry_copy(const struct cache_entry *entry, const char *path)
{
    char *draft = xasprintf("%s.XXXXXX", path);
    const int fd = mkostemp(draft, O_CLOEXEC);
    int error = fd < 0 ? errno : file_copy(entry->fd, fd);
    const bool is_right = !error && entry_matches(entry, fd);

    if (fd >= 0 && close(fd) < 0)
        error = errno;
    if (is_right && !error && rename(draft, path) < 0)
        error = errno;
    if (fd >= 0 && (error || !is_right))
        unlink(draft);
    free(draft);
    return error;
}

/* Makes the entry's directory and the link to it. */
static int cache_link(const struct build_id_cache *cache, const struct cache_entry *entry)
{
    /* A process chooses the name of its memfd, and could lead the path out of the cache. */
    const char *name = strstr(entry->name, "/..") ? "[unnamed]" : entry->name;
    char *link = cache_link_path(cache, entry->id, "");
    char *target = xasprintf("../../%s/%s", name + (*name == '/'), build_id_format(entry->id).hex);
    char *directory = xasprintf("%s/%s/", cache->directory, target + strlen("../../"));
    int error = 0;

    if (access(link, F_OK) < 0) {
        path_make_parents(directory);
        path_make_parents(link);
        unlink(link);
        if (symlink(target, link) < 0 && errno != EEXIST)
            error = errno;
    }
    free(directory);
    free(target);
    free(link);
    return error;
}

static int cache_store(const struct build_id_cache *cache, const struct cache_entry *entry)
{
    char *suffix = xasprintf("/%s", entry->kind);
    char *path = cache_link_path(cache, entry->id, suffix);
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    /* An entry with a second link is perf's own, and changes when the binary is overwritten. */
    const bool is_there =
        entry_matches(entry, fd) && fstat(fd, &status) == 0 && status.st_nlink == 1;
    int error = is_there ? 0 : cache_link(cache, entry);

    if (!is_there && !error)
        error = entry_copy(entry, path);
    if (fd >= 0)
        close(fd);
    free(path);
    free(suffix);
    return error;
}

static void *cache_work(void *argument)
{
    struct build_id_cache *cache = argument;
    struct cache_entry entry;

    while (read(cache->jobs[0], &entry, sizeof entry) == sizeof entry) {
        const int error = cache_store(cache, &entry);

        if (!cache->error)
            cache->error = error;
        close(entry.fd);
    }
    return NULL;
}

int build_id_cache_open(struct build_id_cache *cache)
{
    const char *home = getenv("HOME");
    if (pipe2(cache->jobs, O_CLOEXEC) < 0)
        return fail_with(-EMFILE, "cannot make a pipe: %s", strerror(errno));
    cache->directory = xasprintf("%s/.debug", home && *home ? home : ".");
    /* Signals must reach the main thread, to end its sleep. */
    const int error = signals_start_thread(&cache->thread, cache_work, cache);
    cache->has_thread = !error;
    if (error)
        return fail_with(-error, "cannot start a thread for the build-id cache: %s; -N needs none",
                         strerror(error));
    return 0;
}

int build_id_cache_find(const struct build_id_cache *cache, struct build_id id)
{
    if (!cache->directory)
        return -1;

    char *path = cache_link_path(cache, id, "/elf");
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    free(path);
    return fd;
}

void build_id_cache_add(struct build_id_cache *cache, struct cache_entry entry)
{
    if (entry.fd >= 0 && (!cache->has_thread || !entry.id.size ||
                          TEMP_FAILURE_RETRY(write(cache->jobs[1], &entry, sizeof entry)) < 0))
        close(entry.fd);
}

void build_id_cache_wait(struct build_id_cache *cache)
{
    if (!cache->has_thread)
        return;
    close(cache->jobs[1]);
    pthread_join(cache->thread, NULL);
    close(cache->jobs[0]);
    cache->has_thread = false;
}

void build_id_cache_close(struct build_id_cache *cache)
{
    build_id_cache_wait(cache);
    free(cache->directory);
    cache->directory = NULL;
}
