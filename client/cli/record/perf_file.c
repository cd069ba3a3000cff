/* SPDX-License-Identifier: MIT */
/*
 * In perf.data the event names follow the records, where a full disk would leave no room for them.
 * So each batch of records is written with this tail, and the next batch overwrites it. If a batch
 * does not fit, the old tail's blocks are still allocated, and the tail is rewritten after the last
 * record that leaves room for it.
 */
#include "client/cli/record/perf_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"
#include "client/cli/record/perf_records.h"

enum {
    PENDING_MAX = 256 << 10,
    PRIVATE_MODE = 0600,
};

/* Returns how many bytes were written. After a short write, errno has the cause. */
static size_t file_put(const struct perf_file *file, const struct blob *blob, uint64_t offset)
{
    size_t done = 0;

    while (done < blob->length) {
        const long length = TEMP_FAILURE_RETRY(
            file->is_pipe ? write(file->fd, blob->bytes + done, blob->length - done)
                          : pwrite(file->fd, blob->bytes + done, blob->length - done,
                                   (off_t)(offset + done)));

        if (length == 0)
            errno = ENOSPC;
        if (length <= 0)
            break;
        done += (size_t)length;
    }
    return done;
}

static bool file_put_head(struct perf_file *file)
{
    file->scratch.length = 0;
    perf_format_head(&file->format, file->data_size, &file->scratch);
    file->head_size = file->scratch.length;
    return file_put(file, &file->scratch, 0) == file->head_size;
}

/* Repairs the file after only `written` bytes of `records` bytes plus the tail were written. */
static bool file_salvage(struct perf_file *file, size_t records, size_t written)
{
    size_t kept = 0;

    while (kept < records) {
        const size_t next = kept + perf_records_size(file->pending.bytes + kept);

        if (next + file->tail_size > written)
            break;
        kept = next;
    }
    file->data_size += kept;

    const uint64_t end = file->head_size + file->data_size;
    file->scratch.length = 0;
    /* Only the old tail is sure to fit. The mappings still have the build ids that it lacks. */
    file->format.features.sections[FEATURE_BUILD_ID].length = file->build_ids_size;
    perf_format_tail(&file->format, end, &file->scratch);
    /* A copy-on-write file system may refuse even this overwrite. perf can do without the tail. */
    if (file_put(file, &file->scratch, end) < file->tail_size)
        file->format.features.bits = file->tail_size = 0;
    return file->data_size > 0 && file_put_head(file) &&
           ftruncate(file->fd, (off_t)(end + file->tail_size)) == 0;
}

static void file_fail(struct perf_file *file, int code, bool is_readable)
{
    if (file->error)
        return;
    file->error = -code;
    if (file->is_pipe)
        print_error("cannot write to %s: %s", file->path, strerror(code));
    else
        print_error("cannot write to %s: %s; %smake room, or name another file with -o", file->path,
                    strerror(code), is_readable ? "it is readable up to that point; " : "");
}

static void file_flush(struct perf_file *file)
{
    const uint64_t end = file->head_size + file->data_size;
    const size_t records = file->pending.length;

    if (file->error || records == 0)
        return;
    if (!file->is_pipe)
        perf_format_tail(&file->format, end + records, &file->pending);

    const size_t written = file_put(file, &file->pending, end);
    if (written < file->pending.length) {
        const int code = errno;

        file_fail(file, code, !file->is_pipe && file_salvage(file, records, written));
    } else {
        file->data_size += records;
        file->tail_size = written - records;
        file->build_ids_size = file->format.features.sections[FEATURE_BUILD_ID].length;
        if (!file->is_pipe && !file_put_head(file))
            file_fail(file, errno, false);
    }
    file->pending.length = 0;
}

static int path_keep_old(const char *path)
{
    struct stat status;

    if (stat(path, &status) < 0 || S_ISCHR(status.st_mode))
        return 0;
    if (!S_ISREG(status.st_mode))
        return fail_with(-EINVAL, "%s is not a regular file; name another with -o", path);
    if (status.st_size == 0)
        return 0;
    /* Refuse a symlink: it may be one such as /dev/stdout, which must not be renamed. */
    if (lstat(path, &status) == 0 && S_ISLNK(status.st_mode))
        return fail_with(-EINVAL, "%s links to a file with data; give -o that file's own name",
                         path);

    char *old = xasprintf("%s.old", path);
    const int code = rename(path, old) < 0 ? errno : 0;
    if (code)
        print_error("cannot keep %s as %s: %s; name another file with -o", path, old,
                    strerror(code));
    free(old);
    return -code;
}

int perf_file_open(struct perf_file *file, const char *path)
{
    struct stat status;
    const int result = path_keep_old(path);

    if (result < 0)
        return result;
    file->fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOCTTY, PRIVATE_MODE);
    if (file->fd < 0)
        return fail_with(-EIO, "cannot create %s: %s; name another file with -o", path,
                         strerror(errno));
    file->path = path;
    /* Set the mode, since an existing empty file would keep its own. Errors are ignored, because
     * some file systems have no modes. */
    if (fstat(file->fd, &status) == 0 && S_ISREG(status.st_mode))
        fchmod(file->fd, PRIVATE_MODE);
    if (!file_put_head(file))
        file_fail(file, errno, false);
    /* Write a round marker at once, because perf treats a file with no record as truncated. */
    file->round_has_records = true;
    return perf_file_end_round(file);
}

int perf_file_open_pipe(struct perf_file *file, int fd)
{
    file->path = "standard output";
    file->fd = fd;
    file->is_pipe = true;
    perf_format_pipe_head(&file->format, &file->pending);
    return perf_file_end_round(file);
}

void perf_file_add(struct perf_file *file, const struct pmuc_record *record)
{
    if (file->error)
        return;
    perf_records_add(&file->format, record, &file->pending);
    file->round_has_records = true;
    if (file->pending.length >= PENDING_MAX + 4 * file->tail_size)
        file_flush(file);
}

int perf_file_end_round(struct perf_file *file)
{
    if (file->round_has_records)
        perf_records_add_round(&file->pending);
    file->round_has_records = false;
    file_flush(file);
    return file->error;
}

int perf_file_close(struct perf_file *file)
{
    if (file->path) {
        file_flush(file);
        if (close(file->fd) < 0)
            file_fail(file, errno, false);
    }
    file->path = NULL;
    perf_format_clear(&file->format);
    blob_clear(&file->pending);
    blob_clear(&file->scratch);
    return file->error;
}
