/* SPDX-License-Identifier: MIT */
#include "daemon/history/image.h"

#include <sys/mman.h>

struct history_image *history_image_map(int memory)
{
    struct history_image *image =
        mmap(NULL, sizeof *image, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);

    return image == MAP_FAILED ? NULL : image;
}

void history_image_unmap(struct history_image **image)
{
    if (*image)
        munmap(*image, sizeof **image);
    *image = NULL;
}

/* This is FNV-1a. The format is part of the start value, so no other format's cell passes. */
uint32_t cell_checksum(const struct cell *cell)
{
    const uint8_t *bytes = (const uint8_t *)cell;
    uint32_t sum = UINT32_C(0x811c9dc5) + HISTORY_FORMAT;

    for (size_t b = 0; b < offsetof(struct cell, checksum); b++)
        sum = (sum ^ bytes[b]) * UINT32_C(0x01000193);
    return sum;
}
