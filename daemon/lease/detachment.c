/* SPDX-License-Identifier: MIT */
#include "daemon/lease/detachment.h"

#include <stdlib.h>
#include <string.h>

struct detachment *detachment_new(const struct record_detach *wanted, const char *cgroup)
{
    struct detachment *made = malloc(sizeof *made);

    if (!made)
        return NULL;
    *made = (struct detachment){
        .export_name = strdup(wanted->export_name),
        .note = strdup(wanted->note),
        .metrics = wanted->metrics.size ? malloc(wanted->metrics.size) : NULL,
        .metrics_size = wanted->metrics.size,
        .keep_ns = wanted->keep_ns,
        .cgroup = strdup(cgroup),
    };
    if (!made->export_name || !made->note || !made->cgroup ||
        (made->metrics_size && !made->metrics)) {
        detachment_free(made);
        return NULL;
    }
    if (made->metrics)
        memcpy(made->metrics, wanted->metrics.start, made->metrics_size);
    return made;
}

void detachment_free(struct detachment *detachment)
{
    if (!detachment)
        return;
    free(detachment->export_name);
    free(detachment->note);
    free(detachment->metrics);
    free(detachment->cgroup);
    free(detachment);
}

size_t detachment_memory(const struct detachment *detachment)
{
    return detachment ? sizeof *detachment + strlen(detachment->note) + strlen(detachment->cgroup) +
                            detachment->metrics_size
                      : 0;
}

bool detachment_is_exported(const struct detachment *detachment, uint64_t now)
{
    return *detachment->export_name &&
           (!detachment->ended_at || now < time_after(detachment->ended_at, EXPORTED_AFTER_END));
}

uint64_t detachment_deadline(const struct detachment *detachment)
{
    if (detachment->is_released)
        return time_after(detachment->ended_at, EXPORTED_AFTER_END);
    return detachment->keep_ns ? time_after(detachment->ended_at, detachment->keep_ns) : NEVER;
}
