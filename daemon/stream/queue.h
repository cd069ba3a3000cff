/* SPDX-License-Identifier: MIT */
/*
 * A lease's packed records, until its client fetches them. The queue is bounded, so a slow reader
 * loses only its own newest records, and finds a PMUC_RECORD_LOST in their place.
 */
#pragma once

#include <stdbool.h>

#include "pmuclient.h"

struct queue {
    uint8_t *bytes;
    int fd; /* the memfd behind `bytes`, which keeps the records through a restart */
    size_t capacity;
    size_t start, length; /* a record may wrap round the end */
    /* A loss that has yet to be queued, if `lost` is not 0. */
    struct {
        uint64_t lost, time;
        int32_t cpu;
    } loss;
};

static inline bool record_is_frequent(const struct pmuc_record *record)
{
    return record->type == PMUC_RECORD_SAMPLE || record->type == PMUC_RECORD_SWITCH;
}

int queue_init(struct queue *queue, size_t capacity);

/* Makes an empty queue on an existing memfd, which it takes over on success. */
int queue_map(struct queue *queue, int fd, size_t capacity);

/* Accepts a zeroed queue. */
void queue_clear(struct queue *queue);

/* Returns false if the record did not fit. The caller then calls queue_lose(). */
bool queue_put(struct queue *queue, const struct pmuc_record *record);

/* Notes that `n` records were lost, at the time and on the CPU of `record`. */
void queue_lose(struct queue *queue, const struct pmuc_record *record, uint64_t n);

/* Moves whole records out, and returns their size. STREAM_RECORD_MAX is room for any. */
size_t queue_take(struct queue *queue, uint8_t *out, size_t room);
