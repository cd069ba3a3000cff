/* SPDX-License-Identifier: MIT */
#include "client/cli/record/blob.h"

#include <stdlib.h>
#include <string.h>

#include "client/cli/common/alloc.h"

void blob_add(struct blob *blob, const void *bytes, size_t size)
{
    if (size == 0)
        return;
    if (!blob->bytes || blob->capacity - blob->length < size) {
        blob->capacity = 2 * (blob->length + size);
        blob->bytes = exit_if_null(realloc(blob->bytes, blob->capacity));
    }
    memcpy(blob->bytes + blob->length, bytes, size);
    blob->length += size;
}

void blob_add_32(struct blob *blob, uint32_t value)
{
    blob_add(blob, &value, sizeof value);
}

void blob_add_64(struct blob *blob, uint64_t value)
{
    blob_add(blob, &value, sizeof value);
}

size_t blob_text_size(const char *text)
{
    return (strlen(text) / 8 + 1) * 8;
}

void blob_add_text(struct blob *blob, const char *text)
{
    static const char zeros[8];

    blob_add(blob, text, strlen(text));
    blob_add(blob, zeros, blob_text_size(text) - strlen(text));
}

void blob_clear(struct blob *blob)
{
    free(blob->bytes);
    *blob = (struct blob){0};
}
