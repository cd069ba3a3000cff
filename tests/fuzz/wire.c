/* SPDX-License-Identifier: MIT */
/*
 * The input is a packet. A record that decodes must encode into no more bytes, and then decode to
 * the same values.
 */
#include "proto/wire.h"

#include "proto/schema.h"
#include "tests/fuzz/fuzz.h"

static bool bytes_are_equal(struct bytes a, struct bytes b)
{
    return a.size == b.size && (!a.size || memcmp(a.start, b.start, a.size) == 0);
}

static void record_require_equal(const struct record *a, const struct record *b)
{
    const struct schema *schema = schema_find(a->kind);

    REQUIRE(schema && a->kind == b->kind);
    for (const struct field *field = schema->fields; field < schema->fields + schema->count;
         field++)
        REQUIRE(bytes_are_equal(field_get(field, a), field_get(field, b)));
}

/* The buffer is on the heap and has the exact size, so that ASan sees any overrun. */
static void record_round_trip(const struct record *record, const struct wire_header *header,
                              size_t taken)
{
    uint8_t *buffer = malloc(WIRE_HEADER_SIZE + taken);
    struct wire_writer writer;
    struct wire_reader reader;
    struct wire_header header_again;
    struct record again;

    REQUIRE(buffer);
    wire_begin(&writer, buffer, WIRE_HEADER_SIZE + taken, header->type, header->id);
    REQUIRE(wire_put(&writer, record) == 0);
    REQUIRE(wire_open(&reader, buffer, writer.length, &header_again) == 0);
    REQUIRE(header_again.type == header->type && header_again.id == header->id);
    REQUIRE(wire_next(&reader, &again) == 1);
    record_require_equal(record, &again);
    REQUIRE(wire_next(&reader, &again) == 0);

    wire_begin(&writer, buffer, writer.length - 1, header->type, header->id);
    REQUIRE(wire_put(&writer, record) == -EMSGSIZE && writer.length == WIRE_HEADER_SIZE);
    free(buffer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct wire_reader reader;
    struct wire_header header;
    struct record record;

    if (size > WIRE_PACKET_MAX)
        return 0;
    int result = wire_open(&reader, data, size, &header);
    if (result == -EBADMSG) {
        REQUIRE(size < WIRE_HEADER_SIZE);
        return 0;
    }
    REQUIRE(result == (header.version == WIRE_VERSION ? 0 : -EPROTONOSUPPORT));
    for (const uint8_t *at = reader.next; (result = wire_next(&reader, &record)) == 1;
         at = reader.next) {
        REQUIRE(reader.next > at && reader.next <= data + size);
        record_round_trip(&record, &header, (size_t)(reader.next - at));
    }
    REQUIRE(result == 0 ? reader.next == data + size : result == -EBADMSG || result == -EOPNOTSUPP);
    return 0;
}
