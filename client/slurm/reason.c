/* SPDX-License-Identifier: MIT */
#include "client/slurm/reason.h"

#include <stdarg.h>
#include <stdio.h>

int reason_set(struct reason *reason, int error, const char *format, ...)
{
    struct reason made; /* the old text may be one of the arguments */
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(made.text, sizeof made.text, format, arguments);
    va_end(arguments);
    for (char *c = made.text; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = ' ';
    *reason = made;
    return error;
}
