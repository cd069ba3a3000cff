/* SPDX-License-Identifier: MIT */
/* A growing byte buffer. Numbers are appended in this machine's byte order. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct blob {
    uint8_t *bytes;
    size_t length, capacity;
};

/* Makes room for at least `size` more bytes. */
void blob_grow(struct blob *blob, size_t size);

/* These are inline, because each field of each sample is added with one. */
static inline void blob_add(struct blob *blob, const void *bytes, size_t size)
{
    if (size == 0)
        return;
    if (!blob->bytes || blob->capacity - blob->length < size)
        blob_grow(blob, size);
    memcpy(blob->bytes + blob->length, bytes, size);
    blob->length += size;
}

static inline void blob_add_32(struct blob *blob, uint32_t value)
{
    blob_add(blob, &value, sizeof value);
}

static inline void blob_add_64(struct blob *blob, uint64_t value)
{
    blob_add(blob, &value, sizeof value);
}

/* Appends the text and one to eight NULs, for a total size that is a multiple of 8. */
void blob_add_text(struct blob *blob, const char *text);
size_t blob_text_size(const char *text);

/* Appends a string of perf's header: its size in 32 bits, and the text padded to 64 bytes. */
void blob_add_string(struct blob *blob, const char *text);

/* Appends the bytes and up to seven NULs, for a total size that is a multiple of 8. */
void blob_add_padded(struct blob *blob, const void *bytes, size_t size);
size_t blob_padded_size(size_t size);

void blob_clear(struct blob *blob);
