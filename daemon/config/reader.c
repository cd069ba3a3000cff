/* SPDX-License-Identifier: MIT */
/*
 * Stock inih silently cuts a line at 199 bytes, a section's name at 49 and a value at a quoted
 * " ;". It also ignores an empty section, and takes an indented line to continue the one above. So
 * the line reader strips indentation and comments, and handles headers and such values itself.
 */
#include "daemon/config/reader.h"

#include <ctype.h>
#include <ini.h>
#include <string.h>

#include "daemon/base/cleanup.h"
#include "daemon/config/value.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

struct reader {
    const char *next, *end; /* the unread part of the file */
    const struct reader_callbacks *callbacks;
    unsigned *line;
    int error;
    struct errmsg *errmsg;

    char *buffer;
    char *pending; /* the line in `buffer`, until inih has reported a key for it */
    bool withheld; /* inih was given that line without its value */
    bool in_metrics;
};

/*
 * Drops the comment, and makes every blank a space. A quote opens only where a word starts. In a
 * metric's value, a # just before a letter starts a literal such as #smt_on.
 */
static int line_clean(char *line, bool in_metrics, struct errmsg *errmsg)
{
    const char *at = line;
    char *out = line;
    char quote = '\0';

    while (strncmp(at, BYTE_ORDER_MARK, 3) == 0)
        at += 3;
    for (char previous = ' '; *at; previous = *out++, at++) {
        const unsigned char byte = (unsigned char)*at;

        if (strncmp(at, NO_BREAK_SPACE, 2) == 0 || strchr("\t\f\v", *at)) {
            at += *at == NO_BREAK_SPACE[0];
            *out = ' ';
            continue;
        }
        const bool is_literal = in_metrics && *at == '#' && isalpha((unsigned char)at[1]) &&
                                memchr(line, '=', (size_t)(out - line));
        if (!quote && !is_literal && strchr("#;", *at) && strchr(" ]\"'", previous))
            break;
        if (byte < ' ' || byte == 0x7f)
            return errmsg_set(errmsg, -EINVAL, "there is a control character (0x%02x); remove it",
                              byte);
        if (byte > 0x7f && !quote)
            return errmsg_set(errmsg, -EINVAL,
                              "there is a character that is not ASCII (byte 0x%02x), perhaps a "
                              "curly quote, a dash or an invisible one; retype it, or put a name "
                              "that needs it in quotes",
                              byte);
        if (*at == quote)
            quote = '\0';
        else if (!quote && strchr("\"'", *at) && strchr(" =,", previous))
            quote = *at;
        *out = *at;
    }
    *out = '\0';
    return quote ? errmsg_set(errmsg, -EINVAL, "a quote (%c) is not closed on this line", quote)
                 : 0;
}

static int reader_on_header(struct reader *reader, char *line)
{
    char *end = strchr(line, ']');

    if (!end)
        return errmsg_set(reader->errmsg, -EINVAL, "the section's header lacks its ']'");
    if (end[1])
        return errmsg_set(reader->errmsg, -EINVAL,
                          "'%.60s' follows the header; give it a line of its own",
                          text_trim(end + 1));
    *end = '\0';
    reader->in_metrics = value_is(text_trim(line + 1), "metrics");
    return reader->callbacks->on_header(reader->callbacks->argument, text_trim(line + 1));
}

/* Reads up to an LF, CRLF or CR. A line that is not blank or a header is left in `pending`. */
static int reader_advance(struct reader *reader)
{
    const char *start = reader->next, *stop = start;

    ++*reader->line;
    for (; stop < reader->end && *stop != '\n' && *stop != '\r'; stop++)
        if (!*stop)
            return errmsg_set(reader->errmsg, -EINVAL,
                              "there is a NUL byte: the file is damaged, or is not text in UTF-8");
    reader->next = stop + (stop < reader->end);
    if (reader->next < reader->end && *stop == '\r' && *reader->next == '\n')
        reader->next++;
    free(reader->buffer);
    reader->buffer = strndup(start, (size_t)(stop - start));
    if (!reader->buffer)
        return errmsg_no_memory(reader->errmsg);

    const int error = line_clean(reader->buffer, reader->in_metrics, reader->errmsg);
    char *line = text_trim(reader->buffer);
    if (error || !*line)
        return error;
    if (*line == '[')
        return reader_on_header(reader, line);
    reader->pending = line;
    return 0;
}

/* Copies the pending line for inih. If inih would cut the value short, it gets only "KEY=". */
static void reader_give_line(struct reader *reader, char *out, size_t size)
{
    const char *line = reader->pending;
    size_t key_length = strcspn(line, "=:");

    reader->withheld = (size_t)snprintf(out, size, "%s", line) >= size || strchr(line, ';');
    while (key_length > 0 && line[key_length - 1] == ' ')
        key_length--;
    if (reader->withheld)
        snprintf(out, size, "%.*s=", (int)key_length, line);
}

static char *reader_next_line(char *out, int size, void *argument)
{
    struct reader *reader = argument;

    /* inih would go on after a line that it could not parse, but the first error must stand. */
    if (reader->pending)
        return NULL;
    while (!reader->error && !reader->pending && reader->next < reader->end)
        reader->error = reader_advance(reader);
    if (!reader->pending)
        return NULL;
    /*
     * Some builds of inih take a full buffer to mean that the line goes on, so one byte stays free.
     */
    reader_give_line(reader, out, (size_t)size - 1);
    return out;
}

static int reader_on_key(void *argument, UNUSED const char *section, const char *key,
                         const char *value)
{
    struct reader *reader = argument;
    char *line = reader->pending, *separator = strpbrk(line, "=:");

    /* "key: value" is an assignment, but "cycles:u" was meant to continue the line above. */
    if (!separator || !value || (*separator == ':' && separator[1] != ' '))
        return 0;
    reader->pending = NULL;

    AUTO(free_memory) char *copy = strdup(reader->withheld ? text_trim(separator + 1) : value);
    if (!copy)
        reader->error = errmsg_no_memory(reader->errmsg);
    else if (line[strlen(line) - 1] == '\\')
        reader->error =
            errmsg_set(reader->errmsg, -EINVAL,
                       "a '\\' does not join lines; a list goes on by repeating its key");
    else if (!*key)
        reader->error =
            errmsg_set(reader->errmsg, -EINVAL, "expected a key before the '%c'", *separator);
    else if (strlen(key) > CONFIG_NAME_MAX)
        reader->error =
            errmsg_set(reader->errmsg, -EINVAL, "a key is at most %d bytes long", CONFIG_NAME_MAX);
    else
        reader->error = reader->callbacks->on_key(reader->callbacks->argument, key, copy);
    return !reader->error;
}

int reader_parse(const struct config_file *file, const struct reader_callbacks *callbacks,
                 unsigned *line, struct errmsg *errmsg)
{
    struct reader reader = {file->text, file->text + file->length, callbacks, line,
                            .errmsg = errmsg};

    *line = 0;
    if (ini_parse_stream(reader_next_line, &reader, reader_on_key, &reader) < 0)
        reader.error = errmsg_no_memory(errmsg);
    else if (reader.pending)
        reader.error = errmsg_set(errmsg, -EINVAL,
                                  "'%.60s' is neither [section] nor key = value; a comment starts "
                                  "with #, and a list goes on by repeating its key",
                                  reader.pending);
    free(reader.buffer);
    return reader.error;
}
