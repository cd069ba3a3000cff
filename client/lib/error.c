/* SPDX-License-Identifier: MIT */
#include "client/lib/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "pmuclient.h"

static _Thread_local char sentence[ERROR_MAX];

const char *pmuc_last_error(void)
{
    return sentence[0] ? sentence : "no error";
}

void error_describe(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(sentence, sizeof sentence, format, arguments);
    va_end(arguments);
}

int error_from_errno(const char *action)
{
    int code = errno;

    return error_set(-code, "cannot %s: %m", action);
}
