/* SPDX-License-Identifier: MIT */
/* The records that packets carry. Most are the public header's own structs. */
#pragma once

#include <stdint.h>

#include "pmuclient.h"

enum record_kind {
    RECORD_ERROR = 1,
    RECORD_BROKER,
    RECORD_REQUEST,
    RECORD_HANDLE,
    RECORD_COUNT,
    RECORD_NOTICE,
    RECORD_ENCODING,
    RECORD_POOL,
    RECORD_LEASE,
    RECORD_STREAM,
    RECORD_EVENT,
    RECORD_TOTAL,
    RECORD_METRIC,
    RECORD_LABELS,
    RECORD_DETACH,
    RECORD_QUERY,
    RECORD_HISTORY,
};

struct bytes {
    const uint8_t *start;
    size_t size;
};

struct record_error {
    uint32_t code; /* a positive Linux errno */
    const char *message;
};

struct record_handle {
    uint64_t id;
    const char *events; /* only for WIRE_SET_EVENTS */
};

struct record_metric {
    const char *name, *pmu, *unit, *note;
    uint32_t n_events;
    struct bytes formula; /* the steps of proto/formula.h; none if there is a note */
};

struct record_labels {
    uint64_t cgroup_id;
    const char *text;
};

struct record_detach {
    uint64_t id;
    const char *export_name, *note;
    uint64_t keep_ns;
    struct bytes metrics; /* a whole packet of metric records, or none */
};

struct record_query {
    uint64_t since_ns;
    const char *label;
    uint32_t flags, uid;
    uint64_t cursor; /* from the last page, or 0 */
};

struct record {
    enum record_kind kind;
    union {
        struct record_error error;
        struct pmuc_broker_info broker;
        struct pmuc_request request;
        struct record_handle handle;
        struct pmuc_count count;
        struct pmuc_notice notice;
        struct pmuc_encoding encoding;
        struct pmuc_pool_info pool;
        struct pmuc_lease_info lease;
        struct pmuc_event_info event;
        struct pmuc_total total;
        struct record_metric metric;
        struct record_detach detach;
        struct record_labels labels;
        struct record_query query;
        struct pmuc_history_entry history;
        struct bytes stream; /* records of proto/stream.h */
    };
};
