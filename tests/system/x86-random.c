/* SPDX-License-Identifier: MIT */
/* Seeded random event lists, judged by what the kernel does with the same events and no broker. */
#include <linux/perf_event.h>
#include <sys/syscall.h>

#include "tests/support/x86.h"

enum {
    LISTS = 200,
    WIDEST = 14,
};

struct list {
    struct known_event events[WIDEST];
    size_t n;
    const char *text;
};

static struct known_event choices[32];
static size_t n_choices;

static void choices_make(void)
{
    choices[n_choices++] = (struct known_event){"instructions:u", 1};
    choices[n_choices++] = (struct known_event){"cycles:u", 8};
    for (unsigned i = 1; i <= 8; i++)
        choices[n_choices++] = x86_raw(0xc5, i);
    for (unsigned i = 1; i <= 4; i++)
        choices[n_choices++] = x86_raw(x86_has(X86_AMD) ? 0x03 : 0xd1, i);
    if (x86_has(X86_AMD))
        return;
    for (unsigned i = 1; i <= 3; i++)
        choices[n_choices++] = x86_offcore(0x10000 + i);
    choices[n_choices++] = (struct known_event){"ref-cycles:u", 3};
    choices[n_choices++] = (struct known_event){"r1c0:u", 1};
    choices[n_choices++] = (struct known_event){"LLC-loads:u", 0};
    choices[n_choices++] = (struct known_event){"LLC-stores:u", 0};
    choices[n_choices++] = x86_raw(0xa4, 4);
    choices[n_choices++] = x86_raw(0xa3, 0x0c);
    choices[n_choices++] = x86_raw(0x48, 1);
}

/* No event comes twice, since the broker would count it once. */
static struct list list_pick(unsigned short number, size_t widest)
{
    unsigned short seed[3] = {number, number, number};
    struct list list = {.text = ""};
    uint32_t taken = 0;

    for (const size_t n = 1 + (size_t)nrand48(seed) % widest; list.n < n;) {
        const size_t choice = (size_t)nrand48(seed) % n_choices;

        if (taken >> choice & 1)
            continue;
        taken |= 1U << choice;
        list.text = text("%s%s%s", list.text, list.n ? "," : "", choices[choice].name);
        list.events[list.n++] = choices[choice];
    }
    return list;
}

/* Opens the list on this thread as perf would, and gives the events' mean share of the time. */
static double kernel_coverage(struct pmuc_conn *conn, const struct list *list, bool pinned,
                              unsigned long instructions)
{
    struct pmuc_snapshot *encodings;
    struct pmuc_encoding encoding;
    int fds[WIDEST];
    size_t n = 0;
    double sum = 0;

    assert_ok(pmuc_encode(conn, list->text, &encodings));
    for (size_t i = 0; pmuc_snapshot_encoding(encodings, i, &encoding) == 1; i++) {
        struct perf_event_attr attr = {.size = sizeof attr,
                                       .type = encoding.type,
                                       .config = encoding.config,
                                       .config1 = encoding.config1,
                                       .pinned = pinned,
                                       .exclude_kernel = 1,
                                       .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED |
                                                      PERF_FORMAT_TOTAL_TIME_RUNNING};

        if (strcmp(encoding.pmu, "cpu_atom") == 0)
            continue;
        fds[n] = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
        cr_assert_geq(fds[n++], 0, "%s: %s", encoding.name, strerror(errno));
    }
    pmuc_snapshot_free(encodings);
    cr_assert_eq(n, list->n);
    loop_run(instructions);
    for (size_t e = 0; e < n; e++) {
        uint64_t values[3];

        if (read(fds[e], values, sizeof values) == sizeof values)
            sum += (double)values[2] / (double)values[1];
    }
    while (n > 0)
        close(fds[--n]);
    return sum / (double)list->n;
}

static struct pmuc_conn *setup(void)
{
    need_x86(0);
    choices_make();
    broker_start();
    return client_connect();
}

SYSTEM_TEST(x86_random, granted_pin_is_exact_and_refused_one_does_not_fit)
{
    struct pmuc_conn *conn = setup();
    const struct puppet job = puppet_start();
    unsigned granted = 0;

    for (unsigned number = 0; number < LISTS; number++) {
        const struct list list = list_pick(number, COUNTERS + 3);
        struct pmuc_lease *lease;
        /* On an E-core the kernel might decide differently. */
        const int result =
            pmuc_reserve(conn,
                         &PMUC_REQUEST(.events = list.text, .mode = PMUC_PINNED, .pid = job.pid,
                                       .cpus = x86_has(X86_HYBRID) ? "0" : NULL),
                         &lease);

        if (result) {
            assert_returns(result, -EBUSY);
            cr_assert_lt(kernel_coverage(conn, &list, true, 1000), 0.99, "%s fits", list.text);
            continue;
        }
        granted++;
        puppet_do(job, "loop 1000000");
        for (size_t e = 0; e < list.n; e++) {
            const struct pmuc_count count = client_read(lease, e);

            cr_assert_eq(count.status, PMUC_EXACT, "%s of %s", count.name, list.text);
            cr_assert_gt(count.value, 0);
            if (list.events[e].rate)
                cr_assert_float_eq((double)count.value / list.events[e].rate, 1000000, 10000,
                                   "%s of %s is %" PRIu64, count.name, list.text, count.value);
        }
        assert_ok(pmuc_release(lease));
    }
    cr_log_info("%u of %d lists were granted", granted, LISTS);
    cr_assert(granted > LISTS / 10 && granted < LISTS * 9 / 10);
}

static double lease_coverage(struct pmuc_conn *conn, const struct list *list,
                             unsigned long instructions)
{
    struct pmuc_lease *lease = client_reserve(conn, .events = list->text);
    struct pmuc_count counts[WIDEST];
    double sum = 0;

    loop_run(instructions);
    assert_ok(pmuc_read(lease, counts, list->n));
    assert_ok(pmuc_release(lease));
    for (size_t e = 0; e < list->n; e++)
        sum += (double)counts[e].running_ns / (double)counts[e].enabled_ns;
    return sum / (double)list->n;
}

static double coverage_against_perf(struct pmuc_conn *conn, const struct list *list,
                                    unsigned long instructions)
{
    return lease_coverage(conn, list, instructions) /
           kernel_coverage(conn, list, false, instructions);
}

SYSTEM_TEST(x86_random, lone_flexible_lease_has_the_coverage_of_perf)
{
    struct pmuc_conn *conn = setup();
    const unsigned short lists = machine_is_quick() ? LISTS / 10 : LISTS;
    double worst = 2, sum = 0;

    for (unsigned short number = 0; number < lists; number++) {
        const struct list list = list_pick(number, WIDEST);
        double ratio = coverage_against_perf(conn, &list, 15000000);

        /* The 30 rotations of that loop can end part of the way through a round of the events. */
        if (ratio < 0.97 || ratio > 1.03)
            ratio = coverage_against_perf(conn, &list, 150000000);
        cr_expect_geq(ratio, 0.95, "%s has %.3f of perf's coverage", list.text, ratio);
        worst = ratio < worst ? ratio : worst;
        sum += ratio;
    }
    cr_log_info("coverage against perf's: %.3f in the mean, %.3f at worst", sum / lists, worst);
}
