/* SPDX-License-Identifier: MIT */
#include <criterion/criterion.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "proto/schema.h"
#include "proto/wire.h"

#define HEADER 1, 0, 2, 0, 0, 0, 0, 0, 7, 0, 0, 0

/* Decodes a packet's first record from the bytes that follow the header. */
#define DECODE(record, ...)                                                                        \
    decode((const uint8_t[]){HEADER, __VA_ARGS__}, sizeof((const uint8_t[]){HEADER, __VA_ARGS__}), \
           record)

static uint8_t buffer[WIRE_PACKET_MAX + 100];

static const uint8_t raw[] = {1, 0, 2};

static int decode(const uint8_t *packet, size_t length, struct record *record)
{
    struct wire_reader reader;
    struct wire_header header;
    int result = wire_open(&reader, packet, length, &header);

    return result < 0 ? result : wire_next(&reader, record);
}

static struct record record_filled(enum record_kind kind)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    const struct schema *schema = schema_find(kind);
    struct record record = {.kind = kind};

    for (size_t i = 0; i < schema->count; i++) {
        const struct field *field = &schema->fields[i];
        const uint64_t number = 0x8877665584332211 + i;
        const struct bytes bits = {(const uint8_t *)&number, field->type == FIELD_32 ? 4 : 8};

        if (field->type == FIELD_STRING)
            field_set_string(field, &record, letters + i);
        else if (field->type == FIELD_BYTES)
            cr_assert(field_set(field, &record, (struct bytes){raw, sizeof raw}));
        else
            cr_assert(field_set(field, &record, bits));
    }
    return record;
}

Test(wire, the_bytes_are_those_of_the_specification)
{
    /* clang-format off */
    static const uint8_t expected[] = {
        1, 0, 2, 0, 1, 0, 0, 0, 4, 3, 2, 1,
        3, 0x80, 29, 0,
        1, 0xc0, 3, 0, 'c', 's', 0,
        2, 0x90, 4, 0, 1, 0, 0, 0,
        7, 0x90, 4, 0, 0xfe, 0xff, 0xff, 0xff,
        9, 0x40, 2, 0, 'x', 0,
        5, 0, 24, 0,
        4, 0x30, 8, 0, 0, 0, 0, 0, 0, 0, 0xf0, 0x3f,
        5, 0x20, 8, 0, 2, 1, 0, 0, 0, 0, 0, 0,
    };
    /* clang-format on */
    struct record request = {
        RECORD_REQUEST,
        .request = {.events = "cs", .mode = PMUC_PINNED, .priority = -2, .label = "x"}};
    struct record count = {RECORD_COUNT, .count = {.scale = 1, .value = 0x102}};
    struct wire_writer writer;

    wire_begin(&writer, buffer, sizeof buffer, WIRE_RESERVE, 0x01020304);
    cr_assert_eq(wire_put(&writer, &request), 0);
    cr_assert_eq(wire_put(&writer, &count), 0);
    wire_mark_more(&writer);
    cr_assert_eq(writer.length, sizeof expected);
    cr_assert_arr_eq(buffer, expected, sizeof expected);
}

Test(wire, every_field_of_every_record_survives)
{
    for (enum record_kind kind = RECORD_ERROR; kind < (enum record_kind)SCHEMA_KINDS; kind++) {
        const struct schema *schema = schema_find(kind);
        struct record sent = record_filled(kind);
        struct record got;
        struct wire_writer writer;

        wire_begin(&writer, buffer, sizeof buffer, WIRE_REPLY, 1);
        cr_assert_eq(wire_put(&writer, &sent), 0);
        cr_assert_eq(decode(buffer, writer.length, &got), 1);
        cr_assert_eq(got.kind, kind);
        for (const struct field *f = schema->fields; f < schema->fields + schema->count; f++) {
            const struct bytes ours = field_get(f, &sent), theirs = field_get(f, &got);

            cr_assert_eq(f->tag, f - schema->fields + 1);
            cr_assert_gt(ours.size, 0);
            cr_assert_eq(theirs.size, ours.size);
            cr_assert_arr_eq(theirs.start, ours.start, ours.size);
        }
    }
}

/* Catches a member that was added to a struct and not to its table. */
Test(wire, the_tables_cover_their_structs)
{
    const size_t sizes[SCHEMA_KINDS] = {
        [RECORD_ERROR] = sizeof(struct record_error),
        [RECORD_BROKER] = sizeof(struct pmuc_broker_info),
        /* Its size stays behind, and its cgroup goes as a descriptor. */
        [RECORD_REQUEST] = sizeof(struct pmuc_request) - sizeof(size_t) - sizeof(char *),
        [RECORD_HANDLE] = sizeof(struct record_handle),
        [RECORD_COUNT] = sizeof(struct pmuc_count),
        [RECORD_NOTICE] = sizeof(struct pmuc_notice),
        [RECORD_ENCODING] = sizeof(struct pmuc_encoding),
        [RECORD_POOL] = sizeof(struct pmuc_pool_info),
        [RECORD_LEASE] = sizeof(struct pmuc_lease_info),
        [RECORD_STREAM] = sizeof(struct bytes),
        /* Padding follows each of its two 32-bit fields. */
        [RECORD_EVENT] = sizeof(struct pmuc_event_info) - 2 * sizeof(uint32_t),
        [RECORD_TOTAL] = sizeof(struct pmuc_total),
        [RECORD_METRIC] = sizeof(struct record_metric),
        [RECORD_LABELS] = sizeof(struct record_labels),
        [RECORD_DETACH] = sizeof(struct record_detach),
        [RECORD_QUERY] = sizeof(struct record_query),
        /* The library fills in its two indexes. */
        [RECORD_HISTORY] = sizeof(struct pmuc_history_entry) - 2 * sizeof(uint32_t),
    };

    for (unsigned kind = RECORD_ERROR; kind < SCHEMA_KINDS; kind++) {
        const struct schema *schema = schema_find(kind);
        size_t covered = 0;

        for (size_t i = 0; i < schema->count; i++)
            covered += schema->fields[i].type == FIELD_32      ? 4
                       : schema->fields[i].type == FIELD_BYTES ? sizeof(struct bytes)
                                                               : 8;
        cr_assert_eq((covered + 7) / 8 * 8, sizes[kind], "record %u", kind);
    }
}

Test(wire, absent_fields_are_zero_or_empty)
{
    struct record record = record_filled(RECORD_REQUEST);

    cr_assert_eq(DECODE(&record, 3, 0x80, 0, 0), 1);
    cr_assert_str_eq(record.request.events, "");
    cr_assert_str_eq(record.request.hold_pmu, "");
    cr_assert_eq(record.request.pid, 0);
    cr_assert_eq(record.request.size, sizeof record.request);
}

Test(wire, the_unknown_is_skipped_unless_it_must_be_understood)
{
    struct record record;

    cr_assert_eq(DECODE(&record, 99, 0, 1, 0, 0xff, 4, 0, 0, 0), 1);
    cr_assert_eq(record.kind, RECORD_HANDLE);
    cr_assert_eq(DECODE(&record, 99, 0x80, 0, 0), -EOPNOTSUPP);
    cr_assert_eq(DECODE(&record, 4, 0, 5, 0, 99, 0x70, 1, 0, 0xff), 1);
    cr_assert_eq(DECODE(&record, 4, 0, 5, 0, 99, 0xf0, 1, 0, 0xff), -EOPNOTSUPP);
}

Test(wire, malformed_attributes_are_refused)
{
    struct record record;

    cr_assert_eq(DECODE(&record, 1, 0, 6, 0, 2, 0x40, 2, 0, 'a', 0), 1);
    cr_assert_eq(DECODE(&record, 1, 0, 6, 0, 2, 0x40, 2, 0, 'a', 'b'), -EBADMSG, "no NUL");
    cr_assert_eq(DECODE(&record, 1, 0, 6, 0, 2, 0x40, 2, 0, 0, 0), -EBADMSG, "an inner NUL");
    cr_assert_eq(DECODE(&record, 1, 0, 4, 0, 2, 0x40, 0, 0), -EBADMSG, "no bytes");
    cr_assert_eq(DECODE(&record, 1, 0, 6, 0, 2, 0x40, 3, 0, 'a', 'b', 0), -EBADMSG, "overrun");
    cr_assert_eq(DECODE(&record, 1, 0, 6, 0, 2, 0x10, 2, 0, 'a', 0), -EBADMSG, "wrong type");
    cr_assert_eq(DECODE(&record, 1, 0, 6, 0, 1, 0x10, 2, 0, 1, 0), -EBADMSG, "short number");
    cr_assert_eq(DECODE(&record, 1, 0, 10, 0, 2, 0x40, 1, 0, 0, 2, 0x40, 1, 0, 0), -EBADMSG,
                 "repeat");
    cr_assert_eq(DECODE(&record, 1, 0, 4, 0, 0, 0, 0, 0), -EBADMSG, "tag 0");
}

Test(wire, another_version_is_named)
{
    const uint8_t packet[WIRE_HEADER_SIZE] = {9, 0, 1, 0, 0, 0, 0, 0, 5};
    struct wire_reader reader;
    struct wire_header header;

    cr_assert_eq(wire_open(&reader, packet, sizeof packet - 1, &header), -EBADMSG);
    cr_assert_eq(wire_open(&reader, packet, sizeof packet, &header), -EPROTONOSUPPORT);
    cr_assert_eq(header.version, 9);
    cr_assert_eq(header.id, 5);
}

Test(wire, a_packet_fills_to_the_byte_and_no_further)
{
    static char text[WIRE_PACKET_MAX];
    const size_t most = WIRE_PACKET_MAX - WIRE_HEADER_SIZE - 4 - 4 - 1;
    struct record record = {RECORD_ERROR, .error.message = text};
    struct wire_writer writer;

    memset(text, 'x', most + 1);
    wire_begin(&writer, buffer, sizeof buffer, WIRE_REPLY, 1);
    cr_assert_eq(wire_put(&writer, &record), -EMSGSIZE);
    cr_assert_eq(writer.length, WIRE_HEADER_SIZE);
    text[most] = '\0';
    cr_assert_eq(wire_put(&writer, &record), 0);
    cr_assert_eq(writer.length, WIRE_PACKET_MAX);
    cr_assert_eq(decode(buffer, writer.length, &record), 1);
    cr_assert_eq(strlen(record.error.message), most);
}

/* Each copy is exactly sized, so that a sanitizer sees any read past its end. */
Test(wire, cut_and_damaged_packets_stay_in_bounds)
{
    struct record record = record_filled(RECORD_LEASE);
    struct wire_writer writer;

    wire_begin(&writer, buffer, sizeof buffer, WIRE_REPLY, 1);
    cr_assert_eq(wire_put(&writer, &record), 0);
    for (size_t at = WIRE_HEADER_SIZE + 1; at < writer.length; at++) {
        uint8_t *cut = memcpy(malloc(at), buffer, at);
        uint8_t *damaged = memcpy(malloc(writer.length), buffer, writer.length);
        bool orderly = true;

        cr_assert_eq(decode(cut, at, &record), -EBADMSG);
        for (unsigned byte = 0; byte <= UINT8_MAX; byte++) {
            damaged[at] = (uint8_t)byte;
            int result = decode(damaged, writer.length, &record);
            if (result == 1)
                orderly &= strlen(record.lease.state) < writer.length;
            else
                orderly &= result == 0 || result == -EBADMSG || result == -EOPNOTSUPP;
        }
        cr_assert(orderly, "byte %zu", at);
        free(cut);
        free(damaged);
    }
}
