/* SPDX-License-Identifier: MIT */
#include "client/cli/common/text.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
    REPLACEMENT_CHARACTER = 0xfffd,
    ESCAPED_BYTE_WIDTH = 4,
};

struct character {
    uint32_t code;
    size_t size;
    bool printable;
};

/* Matches control characters, and the Unicode marks that break a line or reverse its direction. */
static bool code_is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

/* Decodes UTF-8 by hand, since mbrtowc() does not know it in the C locale. */
static struct character character_at(const char *text)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const struct character invalid = {REPLACEMENT_CHARACTER, 1, false};
    const unsigned char *bytes = (const unsigned char *)text;
    uint32_t code = bytes[0];
    size_t size = 1;

    if (code >= 0x80) {
        if (code < 0xc0 || code >= 0xf8)
            return invalid;
        size = code >= 0xf0 ? 4 : code >= 0xe0 ? 3 : 2;
        code &= 0x7fU >> size;
        for (size_t i = 1; i < size; i++) {
            if ((bytes[i] & 0xc0) != 0x80)
                return invalid;
            code = code << 6 | (bytes[i] & 0x3fU);
        }
        if (code < least[size] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
            return invalid;
    }
    return (struct character){code, size, !code_is_control(code)};
}

static void character_print(FILE *out, const char *text, struct character character)
{
    if (character.printable)
        fwrite(text, 1, character.size, out);
    else
        for (size_t i = 0; i < character.size; i++)
            fprintf(out, "\\x%02x", (unsigned char)text[i]);
}

size_t text_width(const char *text)
{
    size_t width = 0;

    for (struct character character; *text; text += character.size) {
        character = character_at(text);
        width += character.printable ? 1 : ESCAPED_BYTE_WIDTH * character.size;
    }
    return width;
}

void text_print(FILE *out, const char *text, size_t width)
{
    size_t used = text_width(text);

    for (struct character character; *text; text += character.size) {
        character = character_at(text);
        character_print(out, text, character);
    }
    for (; used < width; used++)
        fputc(' ', out);
}

void text_print_json_escaped(FILE *out, const char *text, const char *quoted)
{
    for (struct character character; *text; text += character.size) {
        character = character_at(text);
        if (strchr(quoted, *text))
            fputc('\\', out);
        if (character.printable)
            character_print(out, text, character);
        else
            fprintf(out, "\\u%04x", character.code);
    }
}

void text_print_json(FILE *out, const char *text)
{
    fputc('"', out);
    text_print_json_escaped(out, text, "\"\\");
    fputc('"', out);
}

void text_print_csv(FILE *out, const char *text, const char *separator)
{
    if (!strstr(text, separator) && !strchr(text, '"')) {
        text_print(out, text, 0);
        return;
    }
    fputc('"', out);
    for (struct character character; *text; text += character.size) {
        character = character_at(text);
        if (*text == '"')
            fputc('"', out);
        character_print(out, text, character);
    }
    fputc('"', out);
}
