/* SPDX-License-Identifier: MIT */
#include "daemon/stream/queue.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "daemon/base/cleanup.h"
#include "proto/stream.h"

int queue_map(struct queue *queue, int fd, size_t capacity)
{
    uint8_t *bytes = mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (bytes == MAP_FAILED)
        return -ENOMEM;
    *queue = (struct queue){.bytes = bytes, .fd = fd, .capacity = capacity};
    return 0;
}

int queue_init(struct queue *queue, size_t capacity)
{
    AUTO(close_fd) int fd = memfd_create("pmubroker records", MFD_CLOEXEC);

    if (fd < 0 || ftruncate(fd, (off_t)capacity) < 0 || queue_map(queue, fd, capacity) < 0)
        return -ENOMEM;
    take_fd(&fd);
    return 0;
}

void queue_clear(struct queue *queue)
{
    if (queue->bytes) {
        munmap(queue->bytes, queue->capacity);
        close(queue->fd);
    }
    *queue = (struct queue){0};
}

static bool queue_append(struct queue *queue, const struct pmuc_record *record, size_t limit)
{
    uint8_t packed[STREAM_RECORD_MAX];
    const size_t end = (queue->start + queue->length) % queue->capacity;
    const size_t to_wrap = queue->capacity - end;
    /* Where the largest record would fit, the record is packed in place. */
    const bool is_in_place = MIN(to_wrap, queue->capacity - queue->length) >= STREAM_RECORD_MAX;
    const size_t size = stream_pack(record, is_in_place ? queue->bytes + end : packed);
    const size_t first = MIN(size, to_wrap);

    if (!size || queue->length + size > limit)
        return false;
    if (!is_in_place) {
        memcpy(queue->bytes + end, packed, first);
        memcpy(queue->bytes, packed + first, size - first);
    }
    queue->length += size;
    return true;
}

static bool queue_append_loss(struct queue *queue, size_t limit)
{
    if (!queue->loss.lost)
        return true;
    const struct pmuc_record record = {
        .type = PMUC_RECORD_LOST,
        .time = queue->loss.time,
        .cpu = queue->loss.cpu,
        .lost = queue->loss.lost,
    };

    if (queue_append(queue, &record, limit))
        queue->loss.lost = 0;
    return !queue->loss.lost;
}

/*
 * Samples and switches may not fill the queue, because a lost mapping record would cost every later
 * sample its symbol.
 */
bool queue_put(struct queue *queue, const struct pmuc_record *record)
{
    const size_t limit = queue->capacity - (record_is_frequent(record) ? queue->capacity / 8 : 0);

    return queue_append_loss(queue, limit) && queue_append(queue, record, limit);
}

void queue_lose(struct queue *queue, const struct pmuc_record *record, uint64_t n)
{
    queue->loss.lost += n;
    queue->loss.time = record->time;
    queue->loss.cpu = record->cpu;
}

static inline void queue_copy_out(const struct queue *queue, uint8_t *out, size_t size)
{
    const size_t first = queue->capacity - queue->start;

    if (size <= first) {
        memcpy(out, queue->bytes + queue->start, size);
        return;
    }
    memcpy(out, queue->bytes + queue->start, first);
    memcpy(out + first, queue->bytes, size - first);
}

size_t queue_take(struct queue *queue, uint8_t *out, size_t room)
{
    size_t taken = 0;

    for (;;) {
        uint8_t head[STREAM_SIZE_WITHIN];

        if (!queue->length)
            queue_append_loss(queue, queue->capacity);
        if (!queue->length)
            break;
        queue_copy_out(queue, head, sizeof head);
        const size_t size = stream_size(head);
        /* Only a damaged saved state can leave `start` or `length` inside a record. */
        if (size < sizeof head || size > MIN(queue->length, (size_t)STREAM_RECORD_MAX)) {
            queue->length = 0;
            queue_lose(queue, &(struct pmuc_record){0}, 1);
            continue;
        }
        if (size > room - taken)
            break;
        queue_copy_out(queue, out + taken, size);
        queue->start = (queue->start + size) % queue->capacity;
        queue->length -= size;
        taken += size;
    }
    /* Restarting at 0 means that a reader that keeps up touches only the first pages. */
    if (!queue->length)
        queue->start = 0;
    return taken;
}
