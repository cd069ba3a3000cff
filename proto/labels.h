/* SPDX-License-Identifier: MIT */
/* The text of a cgroup's labels: lines of KEY=VALUE. See pmuc_label_cgroup(). */
#pragma once

#include <stdbool.h>
#include <string.h>

enum {
    LABELS_MAX = 8,
    LABELS_TEXT_MAX = 2048, /* bytes */
    LABEL_KEY_MAX = 32,
};

/* Neither string ends with a NUL. The lengths suit printf's "%.*s". */
struct cgroup_label {
    const char *key, *value;
    int key_length, value_length;
};

/* Takes the first label off `*labels`, or returns false if there is none. */
static inline bool labels_next(const char **labels, struct cgroup_label *label)
{
    const char *line = *labels;
    const size_t key_length = strcspn(line, "=\n");
    const char *value = line + key_length + (line[key_length] == '=');
    const size_t value_length = strcspn(value, "\n");

    *label = (struct cgroup_label){line, value, (int)key_length, (int)value_length};
    *labels = value + value_length + (value[value_length] == '\n');
    return *line;
}

/* Returns the label with this key. If there is none, the result's value is empty. */
static inline struct cgroup_label labels_find(const char *labels, const char *key)
{
    for (struct cgroup_label label; labels_next(&labels, &label);)
        if ((size_t)label.key_length == strlen(key) && memcmp(label.key, key, strlen(key)) == 0)
            return label;
    return (struct cgroup_label){key, "", (int)strlen(key), 0};
}
