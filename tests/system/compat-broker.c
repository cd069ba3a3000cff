/* SPDX-License-Identifier: MIT */
/* A version 1 client's recorded requests, sent to today's broker. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "tests/support/harness.h"
#include "tests/support/raw.h"
#include "tests/support/recording.h"

/* What the broker had when the conversation was recorded. */
static const char machine[] = "[machine]\n"
                              "cpus = 2\n"
                              "[pmu cpu]\n"
                              "counters = 2\n"
                              "format.event = config:0-7\n"
                              "event.cpu-cycles = event=0x3c generic=cycles rate=3000\n"
                              "event.instructions = event=0xc0 generic=instructions rate=2000\n";
static const char config[] = "[defaults]\n"
                             "allow = all\n"
                             "max_priority = 5\n"
                             "max_sample_rate = unlimited\n"
                             "[lease node]\n"
                             "events = cycles\n"
                             "cpus = 1\n";

enum {
    LAST_REQUEST = 17,
    PAGE_SIZE_OF_TWO_ROWS = 8 + 2 * (8 + 2 * 72),
};

static void page_share(int fd, const struct recorded_packet *packet)
{
    const int page = memfd_create("page", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    struct raw_packet raw = {.length = packet->length};

    cr_assert(ftruncate(page, PAGE_SIZE_OF_TWO_ROWS) == 0 &&
              fcntl(page, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0);
    cr_assert_leq(packet->length, sizeof raw.bytes);
    memcpy(raw.bytes, packet->bytes, packet->length);
    cr_assert_eq(raw_send(fd, raw, page, 1), 0);
    close(page);
}

static void answer_check(int fd, const struct step *step)
{
    static struct recorded_packet today;
    const ssize_t length = recv(fd, today.bytes, sizeof today.bytes, 0);

    cr_assert_gt(length, 0, "line %u: the broker has hung up:\n%s", step->line, broker_log());
    today.length = (size_t)length;
    cr_assert(recorded_is_kept(&step->packet, &today), "line %u: the broker now answers %s",
              step->line, recorded_hex(&today));
}

SYSTEM_TEST(compat, the_broker_answers_a_version_1_client)
{
    static struct step step;
    unsigned types = 0;
    int fd = -1;

    text_to_file("machine.ini", machine);
    broker_start_with(config, "--simulate machine.ini");
    while (step_next(&step)) {
        const unsigned type = recorded_u16(&step.packet, 2);

        switch (step.kind) {
        case STEP_CONNECT:
            if (fd >= 0)
                close(fd);
            fd = raw_connect(0);
            break;
        case STEP_REQUEST:
            types |= 1U << type;
            if (type == WIRE_SHARE)
                page_share(fd, &step.packet);
            else
                cr_assert_gt(send(fd, step.packet.bytes, step.packet.length, MSG_NOSIGNAL), 0);
            break;
        case STEP_ANSWER:
            answer_check(fd, &step);
            break;
        case STEP_STOP:
            broker_stop();
            break;
        }
    }
    close(fd);
    cr_assert_eq(types, (2U << LAST_REQUEST) - 2, "the conversation lacks a type of request");
}
