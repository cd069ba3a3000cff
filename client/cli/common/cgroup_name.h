/* SPDX-License-Identifier: MIT */
/* Shows a cgroup by its labels. Each function takes `cgroup_labels`, and accepts NULL. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* Returns NAMESPACE/POD/CONTAINER, or the container's name, or else `otherwise`; for free(). */
char *cgroup_name(const char *labels, const char *otherwise);

/*
 * Returns that name and the image, as in "web (nginx:1.27)", for free(). For a cgroup that is no
 * container or pod, it returns `otherwise` and the labels, as in "/job_7 (job_id=7 user=alice)".
 */
char *cgroup_describe(const char *labels, const char *otherwise);

/* Returns an object with a member for each label, or NULL if there is none. */
json_t *cgroup_labels_to_json(const char *labels);

/* If there are labels, prints that object as the member "labels", between `before` and `after`. */
void cgroup_labels_print_json(FILE *out, const char *before, const char *labels, const char *after);
