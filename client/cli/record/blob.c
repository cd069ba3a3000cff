/* SPDX-License-Identifier: MIT */
#include "client/cli/record/blob.h"

#include <stdlib.h>
#include <string.h>

#include "client/cli/common/alloc.h"

void blob_grow(struct blob *blob, size_t size)
{
    blob->capacity = 2 * (blob->length + size);
    blob->bytes = exit_if_null(realloc(blob->bytes, blob->capacity));
}

size_t blob_padded_size(size_t size)
{
    return (size + 7) / 8 * 8;
}

void blob_add_padded(struct blob *blob, const void *bytes, size_t size)
{
    static const char zeros[8];

    blob_add(blob, bytes, size);
    blob_add(blob, zeros, blob_padded_size(size) - size);
}

size_t blob_text_size(const char *text)
{
    return blob_padded_size(strlen(text) + 1);
}

void blob_add_text(struct blob *blob, const char *text)
{
    blob_add_padded(blob, text, strlen(text) + 1);
}

void blob_add_string(struct blob *blob, const char *text)
{
    /* perf assumes this padding when it works out which parts the CPU topology has. */
    static const char zeros[64];
    const size_t length = strlen(text), padding = sizeof zeros - length % sizeof zeros;

    blob_add_32(blob, (uint32_t)(length + padding));
    blob_add(blob, text, length);
    blob_add(blob, zeros, padding);
}

void blob_clear(struct blob *blob)
{
    free(blob->bytes);
    *blob = (struct blob){0};
}
