/* SPDX-License-Identifier: MIT */
/* Records and attributes are both items: a 16-bit key, a 16-bit length, and that many bytes. */
#include "proto/wire.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

#include "proto/schema.h"

enum {
    KEY_MUST_UNDERSTAND = 0x8000,
    KEY_KIND_MASK = 0x7fff,
    KEY_TYPE_SHIFT = 12,
    KEY_TYPE_MASK = 0x7,
    KEY_TAG_MASK = 0x0fff,
};

_Static_assert(sizeof(struct wire_header) == WIRE_HEADER_SIZE, "the header is copied as it is");

struct item_head {
    uint16_t key, length;
};

struct item {
    unsigned key;
    struct bytes body;
};

void wire_begin(struct wire_writer *writer, uint8_t *buffer, size_t capacity, enum wire_type type,
                uint32_t id)
{
    assert(capacity >= WIRE_HEADER_SIZE);
    writer->buffer = buffer;
    /* WIRE_PACKET_MAX also keeps every item's length within 16 bits. */
    writer->capacity = capacity < WIRE_PACKET_MAX ? capacity : WIRE_PACKET_MAX;
    writer->length = WIRE_HEADER_SIZE;
    memcpy(buffer, &(struct wire_header){WIRE_VERSION, (uint16_t)type, 0, id}, WIRE_HEADER_SIZE);
}

void wire_mark_more(struct wire_writer *writer)
{
    writer->buffer[offsetof(struct wire_header, flags)] |= WIRE_MORE;
}

/* Returns false if the item does not fit. */
static bool item_append(struct wire_writer *writer, unsigned key, struct bytes body)
{
    const struct item_head head = {(uint16_t)key, (uint16_t)body.size};

    if (writer->capacity - writer->length < sizeof head + body.size)
        return false;
    memcpy(writer->buffer + writer->length, &head, sizeof head);
    memcpy(writer->buffer + writer->length + sizeof head, body.start, body.size);
    writer->length += sizeof head + body.size;
    return true;
}

int wire_put(struct wire_writer *writer, const struct record *record)
{
    const struct schema *schema = schema_find(record->kind);
    struct wire_writer attempt = *writer;
    struct item_head head;

    assert(schema);
    /* The record's head is written last, when its length is known. */
    attempt.length += sizeof head;
    if (attempt.length > attempt.capacity)
        return -EMSGSIZE;
    for (size_t i = 0; i < schema->count; i++) {
        const struct field *field = &schema->fields[i];
        const struct bytes value = field_get(field, record);
        const unsigned key = field->tag | (unsigned)field->type << KEY_TYPE_SHIFT |
                             (field->must_understand ? KEY_MUST_UNDERSTAND : 0U);

        if (value.size > 0 && !item_append(&attempt, key, value))
            return -EMSGSIZE;
    }
    head.key = (uint16_t)(record->kind | (schema->must_understand ? KEY_MUST_UNDERSTAND : 0U));
    head.length = (uint16_t)(attempt.length - writer->length - sizeof head);
    memcpy(writer->buffer + writer->length, &head, sizeof head);
    *writer = attempt;
    return 0;
}

int wire_open(struct wire_reader *reader, const uint8_t *packet, size_t length,
              struct wire_header *header)
{
    if (length < WIRE_HEADER_SIZE)
        return -EBADMSG;
    memcpy(header, packet, sizeof *header);
    reader->next = packet + WIRE_HEADER_SIZE;
    reader->end = packet + length;
    return header->version == WIRE_VERSION ? 0 : -EPROTONOSUPPORT;
}

/* Returns 1 with the next item, 0 at the end, or -EBADMSG. */
static int item_next(struct wire_reader *reader, struct item *item)
{
    const size_t left = (size_t)(reader->end - reader->next);
    struct item_head head;

    if (left == 0)
        return 0;
    if (left < sizeof head)
        return -EBADMSG;
    memcpy(&head, reader->next, sizeof head);
    if (head.length > left - sizeof head)
        return -EBADMSG;
    *item = (struct item){head.key, {reader->next + sizeof head, head.length}};
    reader->next += sizeof head + head.length;
    return 1;
}

static int record_get(const struct item *whole, const struct schema *schema, struct record *record)
{
    struct wire_reader reader = {whole->body.start, whole->body.start + whole->body.size};
    unsigned last_tag = 0;
    struct item item;
    int result;

    memset(record, 0, sizeof *record);
    record->kind = whole->key & KEY_KIND_MASK;
    if (record->kind == RECORD_REQUEST)
        record->request.size = sizeof record->request;
    for (size_t i = 0; i < schema->count; i++)
        if (schema->fields[i].type == FIELD_STRING)
            field_set_string(&schema->fields[i], record, "");

    while ((result = item_next(&reader, &item)) > 0) {
        const unsigned tag = item.key & KEY_TAG_MASK;
        const unsigned type = item.key >> KEY_TYPE_SHIFT & KEY_TYPE_MASK;

        /* Rising tags rule out a repeated tag, which two readers might treat differently. */
        if (tag <= last_tag)
            return -EBADMSG;
        last_tag = tag;
        if (tag > schema->count) {
            if (item.key & KEY_MUST_UNDERSTAND)
                return -EOPNOTSUPP;
        } else if (type != schema->fields[tag - 1].type ||
                   !field_set(&schema->fields[tag - 1], record, item.body)) {
            return -EBADMSG;
        }
    }
    return result < 0 ? result : 1;
}

int wire_next(struct wire_reader *reader, struct record *record)
{
    struct item item;
    int result;

    while ((result = item_next(reader, &item)) > 0) {
        const struct schema *schema = schema_find(item.key & KEY_KIND_MASK);

        if (schema)
            return record_get(&item, schema, record);
        if (item.key & KEY_MUST_UNDERSTAND)
            return -EOPNOTSUPP;
    }
    return result;
}
