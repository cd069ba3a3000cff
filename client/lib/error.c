/* SPDX-License-Identifier: MIT */
#include "client/lib/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "pmuclient.h"

static _Thread_local char last_error[ERROR_MAX];

const char *pmuc_last_error(void)
{
    return last_error[0] ? last_error : "no error";
}

void error_describe(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(last_error, sizeof last_error, format, arguments);
    va_end(arguments);
}

int error_from_errno(const char *action)
{
    int code = errno;

    return error_set(-code, "cannot %s: %m", action);
}
