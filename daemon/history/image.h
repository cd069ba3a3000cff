/* SPDX-License-Identifier: MIT */
/*
 * The layout of the history file, which docs/reference/history.md describes. A memfd holds a copy
 * of the file, so the event loop never touches the disk, and a crash of its process loses nothing.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "daemon/base/errmsg.h"

#define HISTORY_MAGIC "pmubroker history\n"

enum {
    HISTORY_FORMAT = 1,
    HISTORY_CELLS = 32768,
    CELL_PAYLOAD = 112,
    BLOCK_CELLS = 32, /* a block is what the broker writes at once */
    HISTORY_BLOCKS = HISTORY_CELLS / BLOCK_CELLS,
    ENTRY_BODY_MAX = 48 << 10,
};

enum entry_flag {
    ENTRY_ACTIVE = 1 << 0,     /* the lease has not ended */
    ENTRY_NOTE = 1 << 1,       /* it reports a loss, and everyone may see it */
    ENTRY_OF_ROOT = 1 << 2,    /* the owner was root outside any container */
    ENTRY_OTHER_PIDS = 1 << 3, /* the owner was in another pid namespace than the broker */
    ENTRY_CLIPPED = 1 << 4,    /* the path of the owner's cgroup has been cut short */
    ENTRY_LABELLED = 1 << 5,   /* the owner's cgroup had labels */
};

/* Wire records follow the head. Every change to the history has the next version number. */
struct entry_head {
    uint64_t died;    /* the version that replaced or removed the entry, or 0 */
    uint64_t serial;  /* the version that first added it */
    uint64_t account; /* whose share of the file it takes */
    uint64_t key;     /* an active lease's id, or a hash that like entries share, or 0 */
    uint64_t start, end;
    uint64_t user_ns, cgroup_id;
    uint32_t uid, rights;
    uint16_t size;   /* of the records */
    uint8_t flags;   /* enum entry_flag */
    uint8_t visible; /* bit N: the owner may see the lease with index N */
    uint32_t run;    /* how many like entries came just before */
};

enum cell_kind {
    CELL_FREE,
    CELL_FIRST,
    CELL_FURTHER,
};

struct file_head {
    char magic[20];
    uint32_t format;
    uint32_t n_cells; /* the cells from here on have never been used */
    uint32_t is_open; /* 0 once a broker has written everything and stopped */
    uint64_t written_at;
    uint64_t n_dropped, dropped_until; /* the entries that have made room for others */
};

struct cell {
    union {
        struct file_head file;  /* in cell 0 */
        struct entry_head head; /* in a CELL_FIRST */
        uint8_t payload[CELL_PAYLOAD];
    };
    uint64_t born; /* the version that wrote the entry */
    uint16_t next; /* or 0 */
    uint16_t kind; /* enum cell_kind */
    uint32_t checksum;
};

_Static_assert(sizeof(struct cell) == 128 && sizeof(struct entry_head) == 80,
               "a new layout needs a new HISTORY_FORMAT");

/* The members after `cells` are not in the file. They are part of the saved state's format. */
struct history_image {
    struct cell cells[HISTORY_CELLS];
    uint64_t dirty[HISTORY_BLOCKS / 64];   /* the blocks that the file lacks */
    uint64_t writing[HISTORY_BLOCKS / 64]; /* the blocks that may not have reached the disk */
    uint64_t loaded_version;               /* the latest one in the file, at the broker's start */
    uint64_t killed_at;                    /* the last write of a broker that did not stop; or 0 */
    struct errmsg damage;                  /* what was wrong with the file, or "" */
    struct errmsg failure;                 /* why the file is not being written, or "" */
    char path[PATH_MAX];
};

/* The first returns NULL on failure, and the second accepts that. */
struct history_image *history_image_map(int memory);
void history_image_unmap(struct history_image **image);

/* Checksums are computed only for the copies that go to the disk. */
uint32_t cell_checksum(const struct cell *cell);

static inline void history_image_touch(struct history_image *image, size_t cell)
{
    image->dirty[cell / BLOCK_CELLS / 64] |= UINT64_C(1) << (cell / BLOCK_CELLS % 64);
}

/* Returns how many cells an entry takes whose records have `size` bytes. */
static inline size_t entry_cells(size_t size)
{
    return (sizeof(struct entry_head) + size + CELL_PAYLOAD - 1) / CELL_PAYLOAD;
}
