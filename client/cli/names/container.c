/* SPDX-License-Identifier: MIT */
#include "client/cli/names/container.h"

#include "client/cli/common/alloc.h"
#include "client/cli/common/text.h"
#include "proto/labels.h"

enum {
    VALUE_MAX = 390, /* bytes */
};

_Static_assert(5 * (VALUE_MAX + sizeof "container=") <= LABELS_TEXT_MAX, "the broker takes five");

/* A newline is escaped with the other control characters, so a value cannot add a label. */
static void label_print(FILE *out, const char *key, const char *value)
{
    struct memstream stream;

    if (!value || !*value)
        return;
    memstream_open(&stream);
    text_print(stream.file, value, 0);

    char *clean = memstream_close(&stream);
    int length = (int)strnlen(clean, VALUE_MAX);
    while ((clean[length] & 0xc0) == 0x80) /* the middle of a UTF-8 character */
        length--;
    fprintf(out, "%s=%.*s\n", key, length, clean);
    free(clean);
}

char *container_labels(const struct container *container)
{
    struct memstream out;

    memstream_open(&out);
    label_print(out.file, "name", container->name);
    label_print(out.file, "image", container->image);
    label_print(out.file, "container", container->container);
    label_print(out.file, "pod", container->pod);
    label_print(out.file, "namespace", container->namespace);

    char *labels = memstream_close(&out);
    if (*labels)
        return labels;
    free(labels);
    return NULL;
}

char *container_pod_labels(const char *labels)
{
    const struct cgroup_label pod = labels_find(labels, "pod");
    const struct cgroup_label namespace = labels_find(labels, "namespace");

    return pod.value_length ? xasprintf("pod=%.*s\nnamespace=%.*s\n", pod.value_length, pod.value,
                                        namespace.value_length, namespace.value)
                            : NULL;
}
