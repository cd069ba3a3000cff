/* SPDX-License-Identifier: MIT */
#include "tests/support/recording.h"

#include <ctype.h>

#include "tests/support/harness.h"

/* The conversation is built in, since system tests run away from the source tree. */
__asm__(".pushsection .rodata\n"
        "conversation: .incbin \"tests/compat/v1.conversation\"\n"
        ".byte 0\n"
        ".popsection\n");
extern const char conversation[] __attribute__((visibility("hidden")));

enum {
    HEADER_SIZE = 12,
    ITEM_HEAD_SIZE = 4,
    MUST_UNDERSTAND = 0x8000,
    TAG_MASK = 0xfff,
    KIND_STREAM = 10,
};

#define TAG(number) (1U << (number))

/* Version 1's records, by kind. */
static const struct {
    unsigned last_tag;
    uint32_t varying; /* the tags whose values differ from run to run */
} kinds[] = {
    [1] = {2, TAG(2)},
    [2] = {4, TAG(1)},
    [3] = {22, 0},
    [4] = {1, 0},
    [5] = {19, TAG(5) | TAG(6) | TAG(7) | TAG(8)},
    [6] = {4, TAG(4)},
    [7] = {21, 0},
    [8] = {10, TAG(4)},
    [9] = {28, TAG(2) | TAG(3) | TAG(9) | TAG(10) | TAG(11)},
    [11] = {4, TAG(3)},
    [12] = {4, TAG(4)},
};

bool step_next(struct step *step)
{
    const char *line;

    if (!step->rest)
        step->rest = conversation;
    do {
        line = step->rest;
        if (!*line)
            return false;
        step->rest = strchr(line, '\n') + 1;
        step->line++;
    } while (*line == '#' || *line == '\n');

    step->kind = (enum step_kind)line[0];
    step->packet.length = 0;
    for (const char *at = line + 1; *at != '\n'; at += *at == ' ' ? 1 : 2) {
        if (*at == ' ')
            continue;
        if (!isxdigit(at[0]) || !isxdigit(at[1]) ||
            step->packet.length == sizeof step->packet.bytes)
            cr_assert_fail("line %u of the conversation is not a packet", step->line);
        step->packet.bytes[step->packet.length++] =
            (uint8_t)strtoul((char[]){at[0], at[1], '\0'}, NULL, 16);
    }
    return true;
}

unsigned recorded_u16(const struct recorded_packet *packet, size_t offset)
{
    return offset + 2 <= packet->length ? packet->bytes[offset] | packet->bytes[offset + 1] << 8U
                                        : 0;
}

/* A record or an attribute. Its key is 0 if there is none. */
struct item {
    const struct recorded_packet *packet;
    unsigned key;
    size_t start, end;
};

static struct item item_at(const struct recorded_packet *packet, size_t at, size_t limit)
{
    const size_t end = at + ITEM_HEAD_SIZE + recorded_u16(packet, at + 2);

    return end <= limit ? (struct item){packet, recorded_u16(packet, at), at + ITEM_HEAD_SIZE, end}
                        : (struct item){.packet = packet};
}

static struct item record_find(struct item record, unsigned tag)
{
    struct item found = item_at(record.packet, record.start, record.end);

    while (found.key && (found.key & TAG_MASK) != tag)
        found = item_at(record.packet, found.end, record.end);
    return found;
}

static bool item_equals(struct item a, struct item b)
{
    return a.key == b.key && a.end - a.start == b.end - b.start &&
           memcmp(a.packet->bytes + a.start, b.packet->bytes + b.start, a.end - a.start) == 0;
}

static bool record_is_kept(struct item recorded, struct item today)
{
    const unsigned kind = recorded.key & ~MUST_UNDERSTAND;

    if (recorded.key != today.key)
        return false;
    for (unsigned tag = 1; tag <= kinds[kind].last_tag; tag++) {
        const struct item was = record_find(recorded, tag), is = record_find(today, tag);

        if (kinds[kind].varying & TAG(tag) ? was.key && was.key != is.key : !item_equals(was, is))
            return false;
    }
    for (struct item is = item_at(today.packet, today.start, today.end); is.key;
         is = item_at(today.packet, is.end, today.end))
        if ((is.key & TAG_MASK) > kinds[kind].last_tag && (is.key & MUST_UNDERSTAND))
            return false;
    return true;
}

bool recorded_is_kept(const struct recorded_packet *recorded, const struct recorded_packet *today)
{
    struct item was = item_at(recorded, HEADER_SIZE, recorded->length);

    if (today->length < HEADER_SIZE || memcmp(recorded->bytes, today->bytes, HEADER_SIZE) != 0)
        return false;
    for (struct item is = item_at(today, HEADER_SIZE, today->length); is.key;
         is = item_at(today, is.end, today->length)) {
        if (was.key && record_is_kept(was, is))
            was = item_at(recorded, was.end, recorded->length);
        else if (is.key & MUST_UNDERSTAND)
            return false;
    }
    /* Whether a sample has been taken yet depends on timing. */
    return !was.key || was.key == KIND_STREAM;
}

const char *recorded_hex(const struct recorded_packet *packet)
{
    char *hex = text("%*s", (int)(2 * packet->length), "");

    for (size_t i = 0; i < packet->length; i++)
        sprintf(hex + 2 * i, "%02x", packet->bytes[i]);
    return hex;
}
