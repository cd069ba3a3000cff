/* SPDX-License-Identifier: MIT */
/*
 * The packed form of samples and trace. They are too frequent for a tagged attribute per field, so
 * a record is a fixed head, which later versions may extend, followed by its arrays.
 */
#pragma once

#include "pmuclient.h"

enum {
    STREAM_RECORD_MAX = 65792, /* the kernel's largest record, with our longer head */
    STREAM_DATA_MAX = 16000,   /* bytes of data in a trace record */
    STREAM_SIZE_WITHIN = 4,    /* a record's size field lies within this many leading bytes */
};

/* Returns the packed size, a multiple of 8, or 0 if that would exceed STREAM_RECORD_MAX. */
size_t stream_pack(const struct pmuc_record *record, uint8_t out[STREAM_RECORD_MAX]);

size_t stream_size(const uint8_t head[STREAM_SIZE_WITHIN]);

/*
 * Reads the first record of `bytes`, which must be aligned to 8. The record's arrays and name then
 * point into `bytes`. Returns its packed size, or -EBADMSG.
 */
int stream_unpack(const uint8_t *bytes, size_t length, struct pmuc_record *record);
