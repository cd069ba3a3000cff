/* SPDX-License-Identifier: MIT */
#include "daemon/history/writer.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/base/thread.h"

#define WRITE_AFTER (250 * MILLISECOND)
#define SYNC_EVERY (5 * SECOND)
#define RETRY_AFTER (5 * SECOND)
#define SLOW_AFTER (10 * SECOND)

enum {
    WAIT_SECONDS = 4,
};

/* The thread touches nothing but this, so it can be left behind on a disk that hangs. */
struct history_write {
    pthread_t thread;
    int file;
    bool syncs, is_joined;
    int error;
    size_t n_blocks;
    struct copied_block {
        size_t number;
        struct cell cells[BLOCK_CELLS];
    } blocks[];
};

static int copied_block_write(struct copied_block *block, int file)
{
    for (struct cell *cell = block->cells; cell < block->cells + BLOCK_CELLS; cell++) {
        if (cell->kind == CELL_FREE && (block->number || cell != block->cells))
            *cell = (struct cell){0};
        cell->checksum = cell_checksum(cell);
    }
    for (size_t done = 0; done < sizeof block->cells;) {
        const ssize_t n = pwrite(file, (uint8_t *)block->cells + done, sizeof block->cells - done,
                                 (off_t)(block->number * sizeof block->cells + done));

        if (n <= 0)
            return n < 0 ? -errno : -EIO;
        done += (size_t)n;
    }
    return 0;
}

/* The last block goes first, so a full disk fails the write before it has overwritten anything. */
static void *history_write_main(void *argument)
{
    struct history_write *write = argument;
    struct stat status;

    for (size_t b = write->n_blocks; !write->error && b-- > 0;)
        write->error = copied_block_write(&write->blocks[b], write->file);
    if (!write->error && write->syncs && fdatasync(write->file) < 0)
        write->error = -errno;
    if (!write->error && fstat(write->file, &status) == 0 && !status.st_nlink)
        write->error = -ENOENT;
    return NULL;
}

/* The blocks of a write that has failed, or whose process has died, must be written again. */
static void image_undo_write(struct history_image *image)
{
    for (size_t w = 0; w < COUNT_OF(image->dirty); w++)
        image->dirty[w] |= image->writing[w];
}

void history_writer_init(struct history_writer *writer, struct archive *archive, int file)
{
    struct history_image *image = archive->image;

    *writer = (struct history_writer){.archive = archive, .file = file, .due_at = NEVER};
    image_undo_write(image);
    for (size_t w = 0; w < COUNT_OF(image->dirty); w++)
        archive->has_changed |= image->dirty[w] != 0;
}

static void history_writer_fail(struct history_writer *writer, const char *cause)
{
    struct history_image *image = writer->archive->image;
    const bool is_new = !image->failure.text[0];

    errmsg_write(
        &image->failure,
        "cannot write %.800s (%s); until it can, a stop of the broker loses the new entries",
        image->path, cause);
    if (is_new)
        log_error("%s", image->failure.text);
}

/* Returns false if there is no memory or no thread for the write. */
static bool history_writer_begin(struct history_writer *writer, bool syncs)
{
    struct history_image *image = writer->archive->image;
    size_t n = 0;

    history_image_touch(image, 0);
    for (size_t w = 0; w < COUNT_OF(image->dirty); w++)
        n += (size_t)__builtin_popcountll(image->dirty[w]);

    struct history_write *write = malloc(sizeof *write + n * sizeof *write->blocks);
    if (!write) {
        history_writer_fail(writer, strerror(ENOMEM));
        return false;
    }
    *write = (struct history_write){.file = writer->file, .syncs = syncs};
    image->cells->file.written_at = clock_read(CLOCK_REALTIME);
    for (size_t b = 0; write->n_blocks < n; b++) {
        struct copied_block *block = &write->blocks[write->n_blocks];

        if (!(image->dirty[b / 64] >> (b % 64) & 1))
            continue;
        block->number = b;
        memcpy(block->cells, &image->cells[b * BLOCK_CELLS], sizeof block->cells);
        write->n_blocks++;
    }
    if (!thread_start(&write->thread, history_write_main, write)) {
        free(write);
        history_writer_fail(writer, "no thread can be started");
        return false;
    }
    for (size_t w = 0; w < COUNT_OF(image->dirty); w++)
        image->writing[w] |= image->dirty[w];
    atomic_signal_fence(memory_order_seq_cst);
    memset(image->dirty, 0, sizeof image->dirty);
    writer->archive->has_changed = false;
    writer->write = write;
    return true;
}

/* Takes the result of a write whose thread has been joined. Returns false after a failure. */
static bool history_writer_end(struct history_writer *writer)
{
    AUTO(free_memory) struct history_write *write = TAKE(writer->write);
    struct history_image *image = writer->archive->image;

    if (write->error) {
        image_undo_write(image);
        writer->archive->has_changed = true;
        history_writer_fail(writer, write->error == -ENOENT ? "it has been removed"
                                                            : strerror(-write->error));
        return false;
    }
    /* A failed sync may have dropped any block that was written since the last good one. */
    writer->needs_sync = !write->syncs;
    if (write->syncs)
        memset(image->writing, 0, sizeof image->writing);
    if (image->failure.text[0])
        log_warning("%s is being written again", image->path);
    image->failure.text[0] = '\0';
    return true;
}

/* Returns how long to wait before the next step, or NEVER if no step is needed. */
static uint64_t history_writer_step(struct history_writer *writer, uint64_t now)
{
    if (writer->write && !writer->write->is_joined &&
        pthread_tryjoin_np(writer->write->thread, NULL) != 0) {
        if (now - writer->began_at >= SLOW_AFTER)
            history_writer_fail(writer, "the disk does not answer");
        return WRITE_AFTER;
    }
    if (writer->write && !history_writer_end(writer))
        return RETRY_AFTER;

    const bool syncs = now >= writer->sync_at;
    if (!writer->archive->has_changed && !(writer->needs_sync && syncs))
        return NEVER;
    if (!history_writer_begin(writer, syncs))
        return RETRY_AFTER;
    writer->began_at = now;
    if (syncs)
        writer->sync_at = now + SYNC_EVERY;
    return WRITE_AFTER;
}

uint64_t history_writer_run(struct history_writer *writer, uint64_t now)
{
    if (writer->file < 0 || writer->is_paused)
        return NEVER;
    if (writer->due_at == NEVER && writer->archive->has_changed)
        writer->due_at = now + WRITE_AFTER;
    if (now >= writer->due_at ||
        (writer->due_at == NEVER && writer->needs_sync && now >= writer->sync_at))
        writer->due_at = time_after(now, history_writer_step(writer, now));
    return writer->due_at == NEVER && writer->needs_sync ? writer->sync_at : writer->due_at;
}

bool history_writer_await(struct history_writer *writer)
{
    struct timespec deadline;

    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += WAIT_SECONDS;
    if (writer->write && !writer->write->is_joined)
        writer->write->is_joined = !pthread_timedjoin_np(writer->write->thread, NULL, &deadline);
    return !writer->write || writer->write->is_joined;
}

void history_writer_finish(struct history_writer *writer)
{
    struct history_image *image = writer->archive->image;

    if (writer->file < 0)
        return;
    if (history_writer_await(writer)) {
        if (writer->write)
            history_writer_end(writer);
        image->cells->file.is_open = 0;
        if (history_writer_begin(writer, true) && history_writer_await(writer) &&
            history_writer_end(writer))
            return;
    }
    log_error("the last entries have not reached %s", image->path);
}
