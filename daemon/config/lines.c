/* SPDX-License-Identifier: MIT */
/*
 * What inih does with a long line, a long or empty section, indentation and comments depends on how
 * it was built, and it cuts text without a word. So it sees one clean assignment at a time, only as
 * far as the separator, and every build reads that alike.
 */
#include "daemon/config/lines.h"

#include <errno.h>
#include <ini.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/config/value.h"

static const char byte_order_mark[] = "\xef\xbb\xbf";
static const char no_break_space[] = "\xc2\xa0";

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* By its mark, or by the zero beside each of its first two characters. */
static bool file_is_wide(const struct config_file *file)
{
    const char *text = file->text;

    if (file->length >= 2 && (!memcmp(text, "\xff\xfe", 2) || !memcmp(text, "\xfe\xff", 2)))
        return true;
    return file->length >= 4 &&
           ((text[0] && !text[1] && !text[3]) || (text[3] && !text[0] && !text[2]));
}

/* Copies the next line, which LF, CRLF or CR ends. */
static int lines_fetch(struct lines *lines, struct errmsg *errmsg)
{
    const char *start = lines->file->text + lines->offset;
    const size_t left = lines->file->length - lines->offset;
    size_t length = 0;

    if (lines->number++ == 0 && file_is_wide(lines->file))
        return errmsg_set(errmsg, -EINVAL, "the file is in UTF-16 or UTF-32; save it as UTF-8");
    while (length < left && start[length] != '\n' && start[length] != '\r')
        length++;
    if (memchr(start, '\0', length))
        return errmsg_set(errmsg, -EINVAL,
                          "there is a NUL byte: the file is damaged, or is not text in UTF-8");
    const bool is_crlf = length + 1 < left && start[length] == '\r' && start[length + 1] == '\n';
    lines->offset += length + (is_crlf ? 2 : 1);
    free(lines->buffer);
    lines->buffer = strndup(start, length);
    return lines->buffer ? 0 : errmsg_no_memory(errmsg);
}

static int byte_check(const char *at, bool quoted, struct errmsg *errmsg)
{
    const unsigned char byte = (unsigned char)*at;

    if (byte < ' ' || byte == 0x7f)
        return errmsg_set(errmsg, -EINVAL, "there is a control character (0x%02x); remove it",
                          byte);
    if (byte < 0x80 || quoted)
        return 0;
    if (starts_with(at, "\xe2\x80") && at[2] && strchr("\x98\x99\x9c\x9d\x9e", at[2]))
        return errmsg_set(errmsg, -EINVAL, "there is a typographic quote; write \" or '");
    return errmsg_set(errmsg, -EINVAL,
                      "there is a character that is not ASCII (byte 0x%02x), perhaps a dash or an "
                      "invisible one; retype it, or put a name that needs it in quotes",
                      byte);
}

/* Drops the comment, and makes every blank a space. Quotes open only where a word starts. */
static int line_clean(char *line, struct errmsg *errmsg)
{
    const char *at = line;
    char *out = line;
    char quote = '\0';

    while (starts_with(at, byte_order_mark))
        at += strlen(byte_order_mark);
    for (char previous = ' '; *at; previous = *out++, at++) {
        if (starts_with(at, no_break_space) || strchr("\t\f\v", *at)) {
            at += *at == no_break_space[0];
            *out = ' ';
            continue;
        }
        if (!quote && strchr("#;", *at) && strchr(" ]\"'", previous))
            break;
        const int error = byte_check(at, quote, errmsg);
        if (error)
            return error;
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

static int lines_take_header(struct lines *lines, char *line, struct errmsg *errmsg)
{
    char *end = strchr(line, ']');

    if (!end)
        return errmsg_set(errmsg, -EINVAL, "the section's header lacks its ']'");
    if (end[1])
        return errmsg_set(errmsg, -EINVAL, "'%.60s' follows the header; give it a line of its own",
                          value_trim(end + 1));
    *end = '\0';
    lines->value = value_trim(line + 1);
    return LINE_HEADER;
}

static int lines_on_key(void *argument, const char *section, const char *key, const char *value)
{
    struct lines *lines = argument;

    (void)section;
    (void)value;
    return key && *key && snprintf(lines->key, sizeof lines->key, "%s", key) <= CONFIG_NAME_MAX;
}

static int lines_take_assignment(struct lines *lines, char *line, struct errmsg *errmsg)
{
    char *separator = line + strcspn(line, "=:");
    char head[CONFIG_NAME_MAX + 2];
    size_t length = (size_t)(separator - line);

    /* "key: value" is an assignment, but "cycles:u" is the rest of the line above. */
    if (!*separator || (*separator == ':' && separator[1] != ' '))
        return errmsg_set(errmsg, -EINVAL,
                          "'%.60s' is neither [section] nor key = value; a comment starts with #, "
                          "and a list goes on by repeating its key",
                          line);
    if (line[strlen(line) - 1] == '\\')
        return errmsg_set(errmsg, -EINVAL,
                          "a '\\' does not join lines; a list goes on by repeating its key");
    while (length > 0 && line[length - 1] == ' ')
        length--;
    if (length > CONFIG_NAME_MAX)
        return errmsg_set(errmsg, -EINVAL, "a key is at most %d bytes long", CONFIG_NAME_MAX);
    snprintf(head, sizeof head, "%.*s=", (int)length, line);
    lines->key[0] = '\0';

    const int result = ini_parse_string(head, lines_on_key, lines);
    if (result < 0)
        return errmsg_no_memory(errmsg);
    if (result > 0 || strlen(lines->key) != length)
        return errmsg_set(errmsg, -EINVAL, "expected a key before the '%c'", *separator);
    lines->value = value_trim(separator + 1);
    return LINE_ASSIGNMENT;
}

int lines_next(struct lines *lines, struct errmsg *errmsg)
{
    while (lines->offset < lines->file->length) {
        int error = lines_fetch(lines, errmsg);

        if (!error)
            error = line_clean(lines->buffer, errmsg);
        if (error)
            return error;
        char *line = value_trim(lines->buffer);
        if (*line)
            return *line == '[' ? lines_take_header(lines, line, errmsg)
                                : lines_take_assignment(lines, line, errmsg);
    }
    return LINE_END;
}

void lines_clear(struct lines *lines)
{
    free(lines->buffer);
    lines->buffer = NULL;
}
