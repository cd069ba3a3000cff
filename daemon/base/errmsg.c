/* SPDX-License-Identifier: MIT */
#include "daemon/base/errmsg.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void errmsg_write(struct errmsg *errmsg, const char *format, ...)
{
    struct errmsg message;
    va_list args;

    va_start(args, format);
    vsnprintf(message.text, sizeof message.text, format, args);
    va_end(args);
    *errmsg = message;
}

void errmsg_append(struct errmsg *errmsg, const char *format, ...)
{
    const size_t used = strlen(errmsg->text);
    va_list args;

    va_start(args, format);
    vsnprintf(errmsg->text + used, sizeof errmsg->text - used, format, args);
    va_end(args);
}
