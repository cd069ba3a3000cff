/* SPDX-License-Identifier: MIT */
/* A growing byte buffer. Numbers are appended in this machine's byte order. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct blob {
    uint8_t *bytes;
    size_t length, capacity;
};

void blob_add(struct blob *blob, const void *bytes, size_t size);
void blob_add_32(struct blob *blob, uint32_t value);
void blob_add_64(struct blob *blob, uint64_t value);

/* Appends the text and one to eight NULs, for a total size that is a multiple of 8. */
void blob_add_text(struct blob *blob, const char *text);
size_t blob_text_size(const char *text);

/* Appends a string of perf's header: its size in 32 bits, and the text padded to 64 bytes. */
void blob_add_string(struct blob *blob, const char *text);

/* Appends the bytes and up to seven NULs, for a total size that is a multiple of 8. */
void blob_add_padded(struct blob *blob, const void *bytes, size_t size);
size_t blob_padded_size(size_t size);

void blob_clear(struct blob *blob);
