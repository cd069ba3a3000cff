/* SPDX-License-Identifier: MIT */
#include "daemon/stream/screen.h"

#include <errno.h>
#include <stdlib.h>

struct screen {
    struct screen_spec spec;
};

int screen_new(struct screen **screen, const struct screen_spec *spec)
{
    *screen = malloc(sizeof **screen);
    if (!*screen)
        return -ENOMEM;
    (*screen)->spec = *spec;
    return 0;
}

void screen_free(struct screen *screen)
{
    free(screen);
}

int screen_admit(struct screen *screen, const pid_t *tasks, size_t n)
{
    (void)screen;
    (void)tasks;
    (void)n;
    return 0;
}

void screen_begin(struct screen *screen)
{
    (void)screen;
}

/* Passes only what needs no check. */
bool screen_pass(struct screen *screen, struct capture *capture)
{
    const struct screen_spec *spec = &screen->spec;

    return capture->record.type == PMUC_RECORD_LOST ||
           (!spec->target && !spec->cgroup && !spec->viewer && spec->may_see_kernel);
}
