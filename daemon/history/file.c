/* SPDX-License-Identifier: MIT */
#include "daemon/history/file.h"

#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"

/* A version must leave room to count on, and for the flag of a cursor. */
#define VERSION_MAX (UINT64_C(1) << 62)

static int image_create(struct history_image **image)
{
    AUTO(close_fd) int memory = memfd_create("pmubroker history", MFD_CLOEXEC);

    if (memory < 0 || ftruncate(memory, sizeof **image) < 0 ||
        !(*image = history_image_map(memory)))
        return -1;
    return take_fd(&memory);
}

/* A block that cannot be read stays zeroed, which no checksum matches. Returns the file's cells. */
static size_t image_read_cells(struct history_image *image, int file)
{
    const size_t size = MIN((size_t)MAX(lseek(file, 0, SEEK_END), 0), sizeof image->cells);
    const size_t block = BLOCK_CELLS * sizeof(struct cell);

    for (size_t at = 0; at < size; at += block)
        if (pread(file, (uint8_t *)image->cells + at, block, (off_t)at) < 0)
            memset((uint8_t *)image->cells + at, 0, block);
    return (size + sizeof(struct cell) - 1) / sizeof(struct cell);
}

static bool cell_is_sound(const struct cell *cell)
{
    return cell->checksum == cell_checksum(cell) && cell->kind <= CELL_FURTHER &&
           cell->born < VERSION_MAX && (cell->kind != CELL_FIRST || cell->head.died < VERSION_MAX);
}

/* Frees the cells that are not sound, and returns how many of the first `promised` were not. */
static size_t image_check_cells(struct history_image *image, size_t n_read, size_t promised)
{
    struct file_head *head = &image->cells->file;
    size_t n_damaged = 0;

    for (size_t c = 1; c < MAX(n_read, promised); c++) {
        struct cell *cell = &image->cells[c];

        if (!cell_is_sound(cell)) {
            *cell = (struct cell){0};
            n_damaged += c < promised;
            history_image_touch(image, c);
        } else if (cell->kind != CELL_FREE) {
            head->n_cells = (uint32_t)c + 1;
            image->loaded_version = MAX(image->loaded_version, cell->born);
            if (cell->kind == CELL_FIRST)
                image->loaded_version = MAX(image->loaded_version, cell->head.died);
        }
    }
    return n_damaged;
}

/* Returns the suffix under which the file must be kept instead of being written to, or NULL. */
static const char *image_load(struct history_image *image, int file)
{
    const size_t n_read = image_read_cells(image, file);
    const struct file_head found = image->cells->file;
    const bool has_magic = memcmp(found.magic, HISTORY_MAGIC, sizeof HISTORY_MAGIC) == 0;
    const bool has_head = has_magic && found.format == HISTORY_FORMAT &&
                          cell_is_sound(image->cells) && found.n_cells <= HISTORY_CELLS;

    *image->cells = (struct cell){
        .file = {.magic = HISTORY_MAGIC, .format = HISTORY_FORMAT, .n_cells = 1, .is_open = 1}};
    if (has_head) {
        image->cells->file.n_dropped = found.n_dropped;
        image->cells->file.dropped_until = found.dropped_until;
        image->killed_at = found.is_open ? found.written_at : 0;
    }

    const size_t n_damaged = image_check_cells(image, n_read, has_head ? found.n_cells : n_read);
    if (has_magic && found.format > HISTORY_FORMAT) {
        errmsg_write(&image->damage, "%.900s has format %u, and this broker reads only up to %d",
                     image->path, found.format, HISTORY_FORMAT);
        return ".newer";
    }
    if (n_read && !has_magic && image->cells->file.n_cells == 1) {
        errmsg_write(&image->damage, "%.900s is damaged beyond repair, or is no history",
                     image->path);
        return ".damaged";
    }
    if (n_damaged || (n_read && !has_head))
        errmsg_write(&image->damage,
                     "%.900s was damaged or cut short; the entries in %zu of its bytes are lost",
                     image->path, (n_damaged + !has_head) * sizeof(struct cell));
    return NULL;
}

int history_file_load(int file)
{
    AUTO(history_image_unmap) struct history_image *image = NULL;
    const int memory = image_create(&image);

    if (memory >= 0)
        image_load(image, file);
    return memory;
}

/* Returns the owner of the directory, which it makes if need be. A failure shows at the open. */
static uid_t directory_make(const char *directory)
{
    char path[PATH_MAX];
    struct stat status;

    snprintf(path, sizeof path, "%s", directory);
    for (size_t at = 1; at + 1 < strlen(path); at++) {
        if (path[at] != '/' || path[at + 1] == '/')
            continue;
        path[at] = '\0';
        mkdir(path, 0755);
        path[at] = '/';
    }
    mkdir(directory, 0700);
    return stat(directory, &status) == 0 ? status.st_uid : geteuid();
}

/*
 * Returns the locked file, or -1. `*flaw` says why it cannot be written, if so. Whoever can write
 * the file can make up entries, so it must belong to this user or to `owner`.
 */
static int file_open(const char *path, uid_t owner, const char **flaw)
{
    const int flags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY;
    AUTO(close_fd) int file = open(path, flags | O_RDWR | O_CREAT, 0600);
    struct stat status;

    *flaw = file < 0 ? strerror(errno) : NULL;
    if (file < 0 && (file = open(path, flags | O_RDONLY)) < 0)
        return -1;
    if (fstat(file, &status) < 0 || !S_ISREG(status.st_mode) || status.st_nlink != 1 ||
        (status.st_uid != geteuid() && status.st_uid != owner)) {
        *flaw = "it is another user's, or no plain file with one name";
        return -1;
    }
    if (flock(file, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
        *flaw = "another broker is using it";
        return -1;
    }
    /* The service's user can then open a file that a broker started by root has made. */
    if (!*flaw &&
        (((status.st_mode & 077) && fchmod(file, 0600) < 0) ||
         (status.st_uid != owner && geteuid() == 0 && fchown(file, owner, (gid_t)-1) < 0)))
        *flaw = strerror(errno);
    return take_fd(&file);
}

/* Moves the file out of the way, and returns a new one. */
static int image_replace_file(struct history_image *image, const char *suffix, uid_t owner,
                              const char **flaw)
{
    char aside[PATH_MAX + 16];

    snprintf(aside, sizeof aside, "%s%s", image->path, suffix);
    if (rename(image->path, aside) < 0) {
        *flaw = strerror(errno);
        return -1;
    }
    errmsg_append(&image->damage, "; it is kept with the suffix %s", suffix);
    memset(image->dirty, 0, sizeof image->dirty);
    for (size_t c = 0; c < image->cells->file.n_cells; c++)
        history_image_touch(image, c);
    return file_open(image->path, owner, flaw);
}

/* Marks the file as open, so that the next start can tell a kill from a stop. */
static void image_mark_file(struct history_image *image, int file, bool is_new)
{
    struct cell first = *image->cells;

    first.file.written_at = clock_read(CLOCK_REALTIME);
    if (is_new)
        first.file.n_cells = 1;
    first.checksum = cell_checksum(&first);
    /* After a failure, the writer tries again and reports it. */
    if (pwrite(file, &first, sizeof first, 0) != sizeof first ||
        (lseek(file, 0, SEEK_END) > (off_t)sizeof image->cells &&
         ftruncate(file, sizeof image->cells) < 0))
        history_image_touch(image, 0);
}

int history_files_open(struct history_files *files, const char *directory, const char *socket_path,
                       struct errmsg *errmsg)
{
    AUTO(history_image_unmap) struct history_image *image = NULL;
    const char *flaw = "its name is too long";

    *files = (struct history_files){image_create(&image), -1};
    if (!image)
        return errmsg_set(errmsg, -ENOMEM, "cannot make a memfd for the history: %m");

    const uid_t owner = directory ? directory_make(directory) : geteuid();
    if (snprintf(image->path, sizeof image->path, directory ? "%s/history" : "%s.history",
                 directory ? directory : socket_path) < (int)sizeof image->path)
        files->file = file_open(image->path, owner, &flaw);

    const char *suffix = image_load(image, files->file);
    if (suffix || flaw)
        close_fd(&files->file);
    if (suffix && !flaw)
        files->file = image_replace_file(image, suffix, owner, &flaw);
    if (image->damage.text[0])
        log_warning("%s", image->damage.text);
    if (image->killed_at)
        log_warning("the last broker did not stop in order, so %s may lack its last entries",
                    image->path);
    if (!flaw) {
        image_mark_file(image, files->file, suffix);
        return 0;
    }
    close_fd(&files->file);
    errmsg_write(&image->failure,
                 "cannot write %.800s (%s), so new entries last only until the broker stops; mend "
                 "that, or start it with another --state-dir",
                 image->path, flaw);
    log_warning("%s", image->failure.text);
    return 0;
}
