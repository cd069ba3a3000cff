/* SPDX-License-Identifier: MIT */
#include "client/cli/common/cgroup_name.h"

#include "client/cli/common/alloc.h"
#include "client/cli/common/json.h"
#include "client/cli/common/text.h"
#include "proto/labels.h"

char *cgroup_name(const char *labels, const char *otherwise)
{
    static const char *const pod_keys[] = {"namespace", "pod", "container"};
    struct memstream out;

    labels = labels ? labels : "";
    if (!labels_find(labels, "pod").value_length) {
        const struct cgroup_label name = labels_find(labels, "name");

        return name.value_length ? xasprintf("%.*s", name.value_length, name.value)
                                 : xasprintf("%s", otherwise);
    }
    memstream_open(&out);
    for (size_t k = 0, shown = 0; k < COUNT_OF(pod_keys); k++) {
        const struct cgroup_label part = labels_find(labels, pod_keys[k]);

        if (part.value_length)
            fprintf(out.file, "%s%.*s", shown++ ? "/" : "", part.value_length, part.value);
    }
    return memstream_close(&out);
}

char *cgroup_describe(const char *labels, const char *otherwise)
{
    char *name = cgroup_name(labels, "");
    struct memstream out;
    size_t shown = 0;

    labels = labels ? labels : "";
    memstream_open(&out);
    fputs(*name ? name : otherwise, out.file);
    if (*name) {
        const struct cgroup_label image = labels_find(labels, "image");

        if (image.value_length)
            fprintf(out.file, " (%.*s)", image.value_length, image.value);
    }
    for (struct cgroup_label label; !*name && labels_next(&labels, &label);)
        fprintf(out.file, "%s%.*s=%.*s",
                shown++      ? " "
                : *otherwise ? " ("
                             : "",
                label.key_length, label.key, label.value_length, label.value);
    if (shown && *otherwise)
        fputc(')', out.file);
    free(name);
    return memstream_close(&out);
}

json_t *cgroup_labels_to_json(const char *labels)
{
    json_t *object = labels && *labels ? json_object() : NULL;

    for (struct cgroup_label label; object && labels_next(&labels, &label);) {
        char *key = xasprintf("%.*s", label.key_length, label.key);
        char *value = xasprintf("%.*s", label.value_length, label.value);

        json_object_set_new(object, key, json_text(value));
        free(value);
        free(key);
    }
    return object;
}

void cgroup_labels_print_json(FILE *out, const char *before, const char *labels, const char *after)
{
    json_t *object = cgroup_labels_to_json(labels);
    char *text = object ? exit_if_null(json_dumps(object, 0)) : NULL;

    if (text) {
        fprintf(out, "%s\"labels\" : ", before);
        text_print_json_escaped(out, text, "");
        fputs(after, out);
    }
    free(text);
    json_decref(object);
}
