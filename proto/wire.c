/* SPDX-License-Identifier: MIT */
/* Records and attributes are both items: a 16-bit key, a 16-bit length, and that many bytes. */
#include "proto/wire.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

#include "proto/schema.h"

enum {
    HEADER_TYPE_AT = 2,
    HEADER_FLAGS_AT = 4,
    HEADER_ID_AT = 8,

    ITEM_HEAD_SIZE = 4,
    KEY_MUST_UNDERSTAND = 0x8000,
    KEY_KIND_MASK = 0x7fff,
    KEY_TYPE_SHIFT = 12,
    KEY_TYPE_MASK = 0x7,
    KEY_TAG_MASK = 0x0fff,
};

struct item {
    unsigned key;
    const uint8_t *body;
    size_t length;
};

static void store_le(uint8_t *at, uint64_t value, size_t size)
{
    for (size_t i = 0; i < size; i++)
        at[i] = (uint8_t)(value >> (8 * i));
}

static uint64_t load_le(const uint8_t *at, size_t size)
{
    uint64_t value = 0;

    for (size_t i = 0; i < size; i++)
        value |= (uint64_t)at[i] << (8 * i);
    return value;
}

static size_t number_size(enum field_type type)
{
    return type == FIELD_32 ? 4 : 8;
}

void wire_begin(struct wire_writer *writer, uint8_t *buffer, size_t capacity, enum wire_type type,
                uint32_t id)
{
    assert(capacity >= WIRE_HEADER_SIZE);
    writer->buffer = buffer;
    /* WIRE_PACKET_MAX also keeps every item's length within 16 bits. */
    writer->capacity = capacity < WIRE_PACKET_MAX ? capacity : WIRE_PACKET_MAX;
    writer->length = WIRE_HEADER_SIZE;
    store_le(buffer, WIRE_VERSION, 2);
    store_le(buffer + HEADER_TYPE_AT, type, 2);
    store_le(buffer + HEADER_FLAGS_AT, 0, 4);
    store_le(buffer + HEADER_ID_AT, id, 4);
}

void wire_mark_more(struct wire_writer *writer)
{
    uint8_t *flags = writer->buffer + HEADER_FLAGS_AT;

    store_le(flags, load_le(flags, 4) | WIRE_MORE, 4);
}

/* Appends an item's head, and returns where its body goes, or NULL if it does not fit. */
static uint8_t *item_append(struct wire_writer *writer, unsigned key, size_t length)
{
    uint8_t *head = writer->buffer + writer->length;

    if (writer->capacity - writer->length < ITEM_HEAD_SIZE + length)
        return NULL;
    store_le(head, key, 2);
    store_le(head + 2, length, 2);
    writer->length += ITEM_HEAD_SIZE + length;
    return head + ITEM_HEAD_SIZE;
}

static bool attribute_put(struct wire_writer *writer, const struct field *field,
                          const struct record *record)
{
    unsigned key = field->tag | (unsigned)field->type << KEY_TYPE_SHIFT |
                   (field->must_understand ? KEY_MUST_UNDERSTAND : 0U);
    uint8_t *body;

    if (field->type == FIELD_STRING) {
        const char *text = field_get_string(field, record);
        size_t size = strlen(text) + 1;

        if (size == 1)
            return true;
        body = item_append(writer, key, size);
        if (body)
            memcpy(body, text, size);
    } else if (field->type == FIELD_BYTES) {
        const struct bytes bytes = field_get_bytes(field, record);

        if (bytes.size == 0)
            return true;
        body = item_append(writer, key, bytes.size);
        if (body)
            memcpy(body, bytes.start, bytes.size);
    } else {
        uint64_t bits = field_get_bits(field, record);

        if (bits == 0)
            return true;
        body = item_append(writer, key, number_size(field->type));
        if (body)
            store_le(body, bits, number_size(field->type));
    }
    return body != NULL;
}

int wire_put(struct wire_writer *writer, const struct record *record)
{
    const struct schema *schema = schema_find(record->kind);
    struct wire_writer attempt = *writer;

    assert(schema);
    unsigned key = record->kind | (schema->must_understand ? KEY_MUST_UNDERSTAND : 0U);
    uint8_t *body = item_append(&attempt, key, 0);
    if (!body)
        return -EMSGSIZE;
    for (size_t i = 0; i < schema->count; i++)
        if (!attribute_put(&attempt, &schema->fields[i], record))
            return -EMSGSIZE;
    store_le(body - 2, attempt.length - writer->length - ITEM_HEAD_SIZE, 2);
    *writer = attempt;
    return 0;
}

int wire_open(struct wire_reader *reader, const uint8_t *packet, size_t length,
              struct wire_header *header)
{
    if (length < WIRE_HEADER_SIZE)
        return -EBADMSG;
    header->version = (uint16_t)load_le(packet, 2);
    header->type = (uint16_t)load_le(packet + HEADER_TYPE_AT, 2);
    header->flags = (uint32_t)load_le(packet + HEADER_FLAGS_AT, 4);
    header->id = (uint32_t)load_le(packet + HEADER_ID_AT, 4);
    reader->next = packet + WIRE_HEADER_SIZE;
    reader->end = packet + length;
    return header->version == WIRE_VERSION ? 0 : -EPROTONOSUPPORT;
}

/* Returns 1 with the next item, 0 at the end, or -EBADMSG. */
static int item_next(struct wire_reader *reader, struct item *item)
{
    size_t left = (size_t)(reader->end - reader->next);

    if (left == 0)
        return 0;
    if (left < ITEM_HEAD_SIZE)
        return -EBADMSG;
    item->key = (unsigned)load_le(reader->next, 2);
    item->length = (size_t)load_le(reader->next + 2, 2);
    item->body = reader->next + ITEM_HEAD_SIZE;
    if (item->length > left - ITEM_HEAD_SIZE)
        return -EBADMSG;
    reader->next = item->body + item->length;
    return 1;
}

static bool attribute_get(const struct item *item, const struct field *field, struct record *record)
{
    if ((item->key >> KEY_TYPE_SHIFT & KEY_TYPE_MASK) != field->type)
        return false;
    if (field->type == FIELD_STRING) {
        const char *text = (const char *)item->body;

        if (strnlen(text, item->length) + 1 != item->length)
            return false;
        field_set_string(field, record, text);
    } else if (field->type == FIELD_BYTES) {
        field_set_bytes(field, record, (struct bytes){item->body, item->length});
    } else {
        if (item->length != number_size(field->type))
            return false;
        field_set_bits(field, record, load_le(item->body, item->length));
    }
    return true;
}

static int record_get(const struct item *whole, const struct schema *schema, struct record *record)
{
    struct wire_reader reader = {whole->body, whole->body + whole->length};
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
        unsigned tag = item.key & KEY_TAG_MASK;

        /* Rising tags rule out a repeated tag, which two readers might treat differently. */
        if (tag <= last_tag)
            return -EBADMSG;
        last_tag = tag;
        if (tag > schema->count) {
            if (item.key & KEY_MUST_UNDERSTAND)
                return -EOPNOTSUPP;
        } else if (!attribute_get(&item, &schema->fields[tag - 1], record)) {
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
