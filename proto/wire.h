/* SPDX-License-Identifier: MIT */
/*
 * The wire format: packets in and out of byte buffers, with no I/O. docs/protocol.md is the
 * specification.
 *
 * A packet is a header and a run of records. A record is a kind and a run of typed, length-prefixed
 * attributes, and is described by a table that maps it onto a struct. A reader skips an unknown
 * record or attribute unless it is marked must-understand. A field that is 0 or "" is left out.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/records.h"

enum {
    WIRE_VERSION = 1,
    WIRE_HEADER_SIZE = 12,
    WIRE_PACKET_MAX = 65536,
};

/*
 * Each request's comment: its records -> the reply's records. Any reply may be one `error`. A grant
 * is a handle, then a count for each row, with its strings. docs/protocol.md has the rest.
 */
enum wire_type {
    WIRE_HELLO = 1, /* nothing, with the sender's pidfd if it can make one -> broker */
    WIRE_RESERVE,   /* request, with its target's pidfd or its cgroup's directory -> a grant */
    WIRE_ADOPT,     /* handle -> a grant */
    WIRE_RELEASE,   /* handle -> nothing */
    WIRE_START,     /* handle -> nothing */
    WIRE_STOP,      /* handle -> nothing */
    WIRE_RESET,     /* handle -> nothing */
    WIRE_READ,      /* handle -> a count for each row, without its name, unit and note */
    WIRE_CANCEL,    /* handle, with the id of a WIRE_RESERVE to fail if it is queued -> nothing */
    WIRE_ENCODE,    /* request, of which only `events` matters -> an encoding for each event */
    WIRE_STATUS,    /* nothing -> pools, then leases, then totals */
    WIRE_REVOKE,    /* handle -> nothing */
    WIRE_RELOAD,    /* nothing -> nothing */
    WIRE_ATTACH,    /* request, whose `label` names a standing lease -> a grant */
    WIRE_FETCH,     /* handle -> streams, with some of the records that are waiting, if any */
    WIRE_SHARE,     /* handle, with a memfd to be the lease's page -> nothing */
    WIRE_LIST,      /* request, whose `events` is the filter -> events */

    WIRE_REPLY = 0x100, /* carries the request's id */
    WIRE_NOTICE,        /* notice; id 0; may come between a reply's packets */
    WIRE_STRANGER,      /* error: the answer to a process that does not own the connection */
    WIRE_FINAL,         /* handle, then streams, then counts; id 0; the broker is stopping */
    WIRE_REST, /* nothing, with a file of the last packets, each after its 32-bit length; id 0 */
};

enum wire_flag {
    WIRE_MORE = 1 << 0, /* the reply goes on in another packet */
};

struct wire_header {
    uint16_t version;
    uint16_t type;  /* enum wire_type */
    uint32_t flags; /* enum wire_flag */
    uint32_t id;
};

struct wire_writer {
    uint8_t *buffer;
    size_t capacity;
    size_t length;
};

struct wire_reader {
    const uint8_t *next;
    const uint8_t *end;
};

/* Starts a packet in `buffer`, which holds at least a header. */
void wire_begin(struct wire_writer *writer, uint8_t *buffer, size_t capacity, enum wire_type type,
                uint32_t id);

/* Appends a record, or leaves the packet as it was and returns -EMSGSIZE. NULL strings are "". */
int wire_put(struct wire_writer *writer, const struct record *record);

/* Sets WIRE_MORE. */
void wire_mark_more(struct wire_writer *writer);

/*
 * Reads the header. -EBADMSG: too short. -EPROTONOSUPPORT: another version; `header` and
 * `reader` are filled, since an error record looks the same in every version.
 */
int wire_open(struct wire_reader *reader, const uint8_t *packet, size_t length,
              struct wire_header *header);

/*
 * 1 with the next record, 0 at the end. Strings point into the packet, and an absent one is "".
 * Enum fields are not range-checked. -EBADMSG: malformed. -EOPNOTSUPP: something unknown is marked
 * must-understand.
 */
int wire_next(struct wire_reader *reader, struct record *record);
