/* SPDX-License-Identifier: MIT */
/* A growing run of bytes, with numbers in this machine's order. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* All zero is empty. */
struct blob {
    uint8_t *bytes;
    size_t length, capacity;
};

void blob_add(struct blob *blob, const void *bytes, size_t size);
void blob_add_32(struct blob *blob, uint32_t value);
void blob_add_64(struct blob *blob, uint64_t value);

/* The text, and from one to eight NULs to make a multiple of 8. */
void blob_add_text(struct blob *blob, const char *text);
size_t blob_text_size(const char *text);

void blob_clear(struct blob *blob);
