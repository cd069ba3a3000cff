/* SPDX-License-Identifier: MIT */
/* Reads the GNU build id and the loadable segments of an ELF file, and the kernel's build id. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    BUILD_ID_MAX = 20 /* perf keeps no more than this */
};

/* The layout is that of perf.data's table of build ids. Unused bytes are 0. */
struct build_id {
    uint8_t bytes[BUILD_ID_MAX];
    uint32_t size; /* 0 if there is no id */
};

struct build_id_text {
    char hex[2 * BUILD_ID_MAX + 1];
};

struct segment {
    uint64_t address, offset, size; /* `address` is the link-time one; `size` is in the file */
    bool is_code;
};

struct elf_summary {
    struct build_id id;
    struct segment *segments; /* the caller frees it */
    size_t n_segments;
};

struct build_id build_id_of_bytes(const uint8_t *bytes, size_t size);
struct build_id build_id_of_file(int fd);
struct build_id build_id_of_kernel(void);
bool build_id_equal(struct build_id a, struct build_id b);
struct build_id_text build_id_format(struct build_id id);

/* A file that is not ELF has no id and no segments. */
struct elf_summary elf_summarize(int fd);
