/* SPDX-License-Identifier: MIT */
/*
 * proto/ holds what the daemon and its clients must agree on: the wire format, the shared page, the
 * arithmetic of rows, the limits of a request and the syntax of CPU lists. It needs only libc.
 *
 * This header encodes and decodes the packets of docs/protocol.md, with no I/O. A packet is a
 * header and a run of records. A record is a kind and a run of typed, length-prefixed attributes,
 * which a table in schema.c maps onto a struct. A reader skips an unknown record or attribute
 * unless it is marked must-understand. A field that is 0 or "" is left out.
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
 * Each request's comment reads "its records -> the reply's records". Any reply may instead be one
 * `error`. A grant is a handle, then a count for each row, with its strings.
 */
enum wire_type {
    WIRE_HELLO = 1,  /* nothing, with the sender's pidfd if it can make one -> broker */
    WIRE_RESERVE,    /* request, with its target's pidfd or its cgroup's directory -> a grant */
    WIRE_ADOPT,      /* handle -> a grant */
    WIRE_RELEASE,    /* handle -> nothing */
    WIRE_START,      /* handle -> nothing */
    WIRE_STOP,       /* handle -> nothing */
    WIRE_RESET,      /* handle -> nothing */
    WIRE_READ,       /* handle -> a count for each row, without its name, unit and note */
    WIRE_CANCEL,     /* handle, with the id of a WIRE_RESERVE to fail if it is queued -> nothing */
    WIRE_ENCODE,     /* request, of which only `events` matters -> an encoding for each event */
    WIRE_STATUS,     /* nothing -> pools, then leases, then totals */
    WIRE_REVOKE,     /* handle -> nothing */
    WIRE_RELOAD,     /* nothing -> nothing */
    WIRE_ATTACH,     /* request, whose `label` names a standing lease -> a grant */
    WIRE_FETCH,      /* handle -> streams, with some of the records that are waiting, if any */
    WIRE_SHARE,      /* handle, with a memfd to be the lease's page -> nothing */
    WIRE_LIST,       /* request, whose `events` is the filter -> events */
    WIRE_SET_EVENTS, /* handle, with its `events` -> a grant */
    WIRE_TIE,        /* handle, with a pidfd -> nothing */
    WIRE_RESTART,    /* nothing -> nothing, once the installed binary serves */
    WIRE_SAMPLING,   /* handle -> an encoding for each event, with how it is sampled */
    WIRE_METRICS,    /* request, with names in `events` -> a request with their events, metrics */
    WIRE_LABEL,      /* labels -> nothing */
    WIRE_DETACH,     /* detach -> nothing */
    WIRE_READ_DETACHED,    /* handle -> lease, counts with their strings, then as WIRE_METRICS */
    WIRE_RELEASE_DETACHED, /* handle -> nothing */
    WIRE_READ_EXPORTED,    /* handle -> as WIRE_READ_DETACHED; or, for the id 0, leases */
    WIRE_HISTORY, /* query -> histories, each with leases and counts; a handle if more follow */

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

void wire_mark_more(struct wire_writer *writer);

/*
 * Reads the header. -EBADMSG: the packet is too short. -EPROTONOSUPPORT: it has another version.
 * `header` and `reader` are then still filled, since an error record is the same in every version.
 */
int wire_open(struct wire_reader *reader, const uint8_t *packet, size_t length,
              struct wire_header *header);

/*
 * Returns 1 with the next record, or 0 at the end. Strings point into the packet, and an absent one
 * is "". Enum fields are not range-checked. -EBADMSG: the record is malformed. -EOPNOTSUPP: an
 * unknown record or attribute is marked must-understand.
 */
int wire_next(struct wire_reader *reader, struct record *record);
