/* SPDX-License-Identifier: MIT */
/*
 * The broker's end of a socketpair. The socket buffers packets, so a test can send the reply
 * first, make the call, and then look at the request, all in one thread.
 */
#pragma once

#include <criterion/criterion.h>

#include "proto/wire.h"

struct fake {
    int fd;
    struct pmuc_conn *conn;
    uint32_t last_id; /* of the requests answered so far */

    /* The request last taken by fake_receive(). */
    struct wire_header header;
    struct record record;
    pid_t pidfd_pid; /* the process whose pidfd came with it, or 0 */
    ino_t fd_inode;  /* of any descriptor that did, or 0 */
    uint8_t packet[WIRE_PACKET_MAX];
};

/* Each test has a process, and so a fake, of its own. */
extern struct fake fake;

/* Records for fake_send() and fake_reply(): an array and its length. */
#define RECORDS(...)                                                                               \
    (const struct record[]){__VA_ARGS__},                                                          \
        sizeof((const struct record[]){__VA_ARGS__}) / sizeof(struct record)
#define NO_RECORDS NULL, 0
#define HANDLE(number)                                                                             \
    {                                                                                              \
        RECORD_HANDLE, .handle.id = (number)                                                       \
    }
#define COUNT(...)                                                                                 \
    {                                                                                              \
        RECORD_COUNT, .count = { __VA_ARGS__ }                                                     \
    }
#define REFUSAL(number, text)                                                                      \
    {                                                                                              \
        RECORD_ERROR, .error = {(number), (text) }                                                 \
    }

/* Gives the client's end. */
int fake_listen(void);
void fake_connect(void);
void fake_close(void);
void fake_hang_up(void);

void fake_send(enum wire_type type, uint32_t id, bool more, const struct record *records, size_t n);

/* Answers the first request that has no answer yet. */
void fake_reply(const struct record *records, size_t n);
void fake_notify(uint64_t lease, enum pmuc_notice_type type);

/* Waits for the next request, and asserts its type. */
void fake_receive(enum wire_type type);
bool fake_is_readable(int fd);

/* A lease with id 7 and two rows, "a" and "b". */
struct pmuc_lease *fake_grant(void);

#define assert_failure(call, code, words)                                                          \
    do {                                                                                           \
        int result_ = (call);                                                                      \
        cr_assert_eq(result_, -(code), "got %d: %s", result_, pmuc_last_error());                  \
        cr_assert(strstr(pmuc_last_error(), words), "got: %s", pmuc_last_error());                 \
    } while (0)
