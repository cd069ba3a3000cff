/* SPDX-License-Identifier: MIT */
#include "client/cli/common/alloc.h"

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

char *xvasprintf(const char *format, va_list arguments)
{
    char *text;

    return exit_if_null(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *xasprintf(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    char *text = xvasprintf(format, arguments);
    va_end(arguments);
    return text;
}

void comma_append(char **list, const char *format, ...)
{
    size_t length = *list ? strlen(*list) : 0;
    va_list arguments;

    va_start(arguments, format);
    char *item = xvasprintf(format, arguments);
    va_end(arguments);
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
