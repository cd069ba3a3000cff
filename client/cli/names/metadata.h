/* SPDX-License-Identifier: MIT */
/* Reads a runtime's files, whose type, size and content may be anything. */
#pragma once

#include <dirent.h>
#include <jansson.h>

#include "client/cli/common/alloc.h"

/*
 * Opens the directory `below` in `root`, or returns NULL. `root` is the admin's choice and may be
 * a symbolic link. No link is followed in `below`.
 */
DIR *metadata_open_directory(const char *root, const char *below);

/* Returns the name of the next entry that is not hidden, or NULL. Accepts NULL. */
const char *metadata_next_entry(DIR *directory);

/* Parses the JSON file at the formatted path in `root`, by the same rule. Returns NULL on failure.
 */
#define metadata_load(root, ...) metadata_load_owned(root, xasprintf(__VA_ARGS__))
json_t *metadata_load_owned(const char *root, char *below);

/* These accept NULL and values of any type. The first returns "" unless the member is a string. */
const char *metadata_text(const json_t *object, const char *key);

/* Parses a member whose string holds JSON, or returns NULL. */
json_t *metadata_embedded(const json_t *object, const char *key);
