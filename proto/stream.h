/* SPDX-License-Identifier: MIT */
/*
 * A lease's samples and trace, as a run of bytes. There are too many for an attribute to each
 * field, so a record is a head that can grow, and then its arrays. docs/protocol.md has the layout.
 */
#pragma once

#include "pmuclient.h"

enum {
    STREAM_RECORD_MAX = 16384,
    STREAM_DATA_MAX = 16000, /* of a trace record */
    STREAM_SIZE_WITHIN = 4,  /* bytes of a record that tell its size */
};

/* Returns its size, a multiple of 8; or 0 if it is larger than STREAM_RECORD_MAX. */
size_t stream_pack(const struct pmuc_record *record, uint8_t out[STREAM_RECORD_MAX]);

size_t stream_size(const uint8_t head[STREAM_SIZE_WITHIN]);

/*
 * Reads the first record of `bytes`, which are aligned to 8, and into which its arrays and its name
 * then point. Returns its size, or -EBADMSG.
 */
int stream_unpack(const uint8_t *bytes, size_t length, struct pmuc_record *record);
