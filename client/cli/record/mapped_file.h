/* SPDX-License-Identifier: MIT */
/*
 * Opens the file of a mapping, with the caller's own rights. By now the path may name another file,
 * the process may be gone, and the path may hold only in a container. So several ways are tried,
 * and a file counts only if it has the mapping's build id or, without one, the mapping's inode.
 */
#pragma once

#include <sys/stat.h>

#include "client/cli/record/build_id.h"
#include "pmuclient.h"

enum {
    FOREIGN_ROOTS_MAX = 32
};

/* A task for each recent container. It leads to the files of the container's exited tasks. */
struct foreign_roots {
    struct {
        pid_t task;
        ino_t mount_namespace;
    } items[FOREIGN_ROOTS_MAX];
    size_t next;
};

/* Remembers the task if it is in another mount namespace, for which no living task is known. */
void foreign_roots_note(struct foreign_roots *roots, pid_t task);

/* Returns a descriptor and fills `status`, or returns -1. */
int mapped_file_open(const struct foreign_roots *roots, const struct pmuc_record *mapping,
                     struct stat *status);

/* Opens the separate debug file that a distribution has for `id`, or returns -1. */
int mapped_file_open_debug(const struct pmuc_record *mapping, struct build_id id);

/* Tells whether the mapping's path names a binary here, which perf would take for the mapped one.
 */
bool mapped_file_has_namesake(const struct pmuc_record *mapping);

/* Returns a memfd with this process's vdso, or -1. */
int mapped_file_open_vdso(void);
