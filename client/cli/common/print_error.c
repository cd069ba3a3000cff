/* SPDX-License-Identifier: MIT */
#include "client/cli/common/print_error.h"

#include <stdarg.h>
#include <stdio.h>

#include "client/cli/common/text.h"
#include "pmuclient.h"

void print_error(const char *format, ...)
{
    char line[4096];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fputs("pmuctl: ", stderr);
    text_print(stderr, line, 0);
    fputc('\n', stderr);
}

int print_if_failed(int result)
{
    if (result < 0)
        print_error("%s", pmuc_last_error());
    return result;
}
