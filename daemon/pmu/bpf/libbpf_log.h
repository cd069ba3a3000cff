/* SPDX-License-Identifier: MIT */
/* Gets a BPF object from the daemon's own image into the kernel. */
#pragma once

#include <bpf/libbpf.h>

#include "daemon/base/errmsg.h"

#if !defined(LIBBPF_MAJOR_VERSION) || LIBBPF_MAJOR_VERSION < 1
#error "this needs libbpf 1.0 or later; `make BPF=0` builds without it"
#endif

struct loader_image {
    const char *name;
    const char *start, *end;
};

/* Defines `symbol`, a struct loader_image of the file that the Makefile names in BPF_OBJECT. */
#define LOADER_EMBED(symbol)                                                                       \
    __asm__(".pushsection .rodata\n"                                                               \
            ".balign 8\n"                                                                          \
            ".global " #symbol "_start, " #symbol "_end\n"                                         \
            ".hidden " #symbol "_start, " #symbol "_end\n" #symbol "_start:\n"                     \
            ".incbin \"" BPF_OBJECT "\"\n" #symbol "_end:\n"                                       \
            ".popsection");                                                                        \
    extern const char symbol##_start[] __attribute__((visibility("hidden")));                      \
    extern const char symbol##_end[] __attribute__((visibility("hidden")));                        \
    static const struct loader_image symbol = {#symbol, symbol##_start, symbol##_end}

/* Asks nothing of the kernel yet, so maps can still be sized. From here on libbpf is silent. */
int loader_open(struct bpf_object **object, const struct loader_image *image,
                struct errmsg *errmsg);

/*
 * Makes the maps and has the programs verified; attaches nothing. On failure libbpf's last words
 * are logged, and `errmsg` has the cause alone, for the caller to add the way out.
 */
int loader_load(struct bpf_object *object, struct errmsg *errmsg);

/* For AUTO(). */
void loader_close(struct bpf_object **object);
