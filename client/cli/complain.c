/* SPDX-License-Identifier: MIT */
#include "client/cli/complain.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/cli/text.h"
#include "pmuclient.h"

void complain(const char *format, ...)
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

int complain_if_failed(int result)
{
    if (result < 0)
        complain("%s", pmuc_last_error());
    return result;
}

void *complain_if_null(void *memory)
{
    if (!memory) {
        complain("out of memory");
        exit(EXIT_TROUBLE);
    }
    return memory;
}
