/* SPDX-License-Identifier: MIT */
#include "client/cli/common/alloc.h"

#include <stdarg.h>
#include <stdbool.h>
#include <string.h>

#include "client/cli/common/print_error.h"

void *exit_if_null(void *memory)
{
    if (!memory) {
        print_error("out of memory");
        exit(EXIT_ERROR);
    }
    return memory;
}

char *xasprintf(const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return exit_if_null(length < 0 ? NULL : text);
}

void comma_append_owned(char **list, char *item)
{
    size_t length = *list ? strlen(*list) : 0;

    *list = exit_if_null(realloc(*list, length + strlen(item) + 2));
    if (length > 0)
        (*list)[length++] = ',';
    memcpy(*list + length, item, strlen(item) + 1);
    free(item);
}

void memstream_open(struct memstream *stream)
{
    stream->file = exit_if_null(open_memstream(&stream->text, &stream->size));
}

char *memstream_close(struct memstream *stream)
{
    const bool is_cut = ferror(stream->file);
    const bool is_closed = fclose(stream->file) == 0;

    stream->file = NULL;
    return exit_if_null(is_closed && !is_cut ? stream->text : NULL);
}
