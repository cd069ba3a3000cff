/* SPDX-License-Identifier: MIT */
#include "daemon/base/fault.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void fault_write(struct fault *fault, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(fault->text, sizeof fault->text, format, args);
    va_end(args);
}

void fault_append(struct fault *fault, const char *format, ...)
{
    const size_t used = strlen(fault->text);
    va_list args;

    va_start(args, format);
    vsnprintf(fault->text + used, sizeof fault->text - used, format, args);
    va_end(args);
}
