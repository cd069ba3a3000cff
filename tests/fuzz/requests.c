/* SPDX-License-Identifier: MIT */
/*
 * The input is a script for a site (site.h). Its first byte picks the machine. Each later line is
 * a step: a letter from `steps`, and its operands. A step that makes no sense is skipped. The
 * script is text so that most mutations still reach a grant, and so that a finding can be read.
 *
 *     R1 m1 ecycles,instructions    caller 1 reserves; each field starts with a letter from `keys`
 *     R1 s3 +2 G* ecycles           the same for the children of cgroup 2, whose descriptor is sent
 *     k1 /a/x                       the cgroup /a/x is created, owned by the plain user
 *     t30                           30 ms pass
 *     S1 1 cycles,faults            caller 1 gives lease 1 new events
 *     T1 1 4                        caller 1 ties lease 1 to the process 4
 *     d0 1 5 jobs                   caller 0 detaches lease 1, to be kept for 5 s, and exports it
 *     c0 1 1                        caller 0 reads (0), releases (1) or scrapes (2) that lease
 *     y1 0                          caller 1 asks for the first page of the history
 *     Q1 8 1                        caller 1 sends request type 8 (a read) for lease 1
 *
 * Caller 0 is root. Callers 1 and 3 are one plain user, 2 and 4 are one trusted user, and 5 may
 * count nothing. Their processes are pids 2 to 7. The plain user's processes are in its cgroup /a
 * (id 2), and the trusted user's are in /b (id 3).
 */
#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "proto/schema.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/site.h"

enum {
    STEPS_MAX = 64,
    CPUS = 8,
    CGROUP_IDS = 16,
};

static const char *const machines[] = {"intel-server", "hybrid", "arm-server", "amd-zen"};

/* One letter for each field of a request, in the order of the fields' tags. */
static const char keys[] = "emslfpicbtwWSPnGFCgjB";

struct step {
    struct site *site;
    char *at, *end; /* the unread operands, which end with a NUL */
};

static uint64_t step_number(struct step *step)
{
    return strtoull(step->at, &step->at, 0);
}

static int step_below(struct step *step, unsigned limit)
{
    return (int)(step_number(step) % limit);
}

static pid_t step_task(struct step *step)
{
    return step_below(step, 32);
}

static struct caller *step_caller(struct step *step)
{
    return &step->site->callers[step->at < step->end ? (uint8_t)*step->at++ % SITE_CALLERS : 0];
}

static void caller_ask(struct site *site, struct caller *caller, enum wire_type type,
                       const struct record *record, int descriptor)
{
    static uint8_t packet[WIRE_PACKET_MAX];
    const bool may_wait =
        record && record->kind == RECORD_REQUEST && (record->request.flags & PMUC_WAIT);
    struct wire_writer writer;

    wire_begin(&writer, packet, sizeof packet, type, ++caller->sent);
    if (record && wire_put(&writer, record) < 0)
        return;
    caller->awaited = may_wait || caller->ignores_replies ? 0 : caller->sent;
    site_send(site, caller, packet, writer.length, descriptor);
}

static struct caller *step_greeted_caller(struct step *step)
{
    struct caller *caller = step_caller(step);

    if (caller->fd < 0) {
        site_connect(step->site, caller);
        caller_ask(step->site, caller, WIRE_HELLO, NULL, NO_DESCRIPTOR);
    }
    return caller;
}

static void step_send_request(struct step *step, enum wire_type type)
{
    const struct schema *schema = schema_find(RECORD_REQUEST);
    struct caller *caller = step_greeted_caller(step);
    struct record record = {.kind = RECORD_REQUEST, .request = PMUC_REQUEST()};
    int descriptor = NO_DESCRIPTOR;

    for (char *word; (word = strsep(&step->at, " "));) {
        const char *key = *word ? strchr(keys, *word) : NULL;
        const struct field *field = key ? &schema->fields[key - keys] : NULL;

        if (*word == '+')
            descriptor = (int)(strtoul(word + 1, NULL, 0) % CGROUP_IDS);
        if (field && field->type == FIELD_STRING)
            field_set_string(field, &record, word + 1);
        else if (field && field->type != FIELD_BYTES)
            field_set(field, &record,
                      (struct bytes){(const uint8_t *)&(uint64_t){strtoull(word + 1, NULL, 0)},
                                     field->type == FIELD_32 ? 4 : 8});
    }
    caller_ask(step->site, caller, type, &record, descriptor);
}

static void step_reserve(struct step *step)
{
    step_send_request(step, WIRE_RESERVE);
}

static void step_encode(struct step *step)
{
    step_send_request(step, WIRE_ENCODE);
}

static void step_attach(struct step *step)
{
    step_send_request(step, WIRE_ATTACH);
}

/* Sends a request of any type. It names a lease unless the second operand is 0. */
static void step_query(struct step *step)
{
    struct caller *caller = step_greeted_caller(step);
    const enum wire_type type = step_below(step, WIRE_TIE + 2);
    const struct record record = {.kind = RECORD_HANDLE, .handle.id = step_number(step)};

    caller_ask(step->site, caller, type, record.handle.id ? &record : NULL,
               *step->at == '+' ? 0 : NO_DESCRIPTOR);
}

static void step_set_events(struct step *step)
{
    struct caller *caller = step_greeted_caller(step);
    struct record record = {.kind = RECORD_HANDLE, .handle.id = step_number(step)};

    record.handle.events = step->at;
    caller_ask(step->site, caller, WIRE_SET_EVENTS, &record, NO_DESCRIPTOR);
}

static void step_history(struct step *step)
{
    struct caller *caller = step_greeted_caller(step);
    struct record record = {.kind = RECORD_QUERY, .query.cursor = step_number(step)};

    record.query.label = step->at;
    caller_ask(step->site, caller, WIRE_HISTORY, &record, NO_DESCRIPTOR);
}

static void step_tie(struct step *step)
{
    struct caller *caller = step_greeted_caller(step);
    const struct record record = {.kind = RECORD_HANDLE, .handle.id = step_number(step)};

    caller_ask(step->site, caller, WIRE_TIE, &record, step_task(step));
}

/* The operands are a lease, how many seconds to keep it, and a name to export it under. */
static void step_detach(struct step *step)
{
    struct caller *caller = step_greeted_caller(step);
    struct record record = {.kind = RECORD_DETACH, .detach.id = step_number(step)};

    record.detach.keep_ns = step_number(step) * SECOND;
    record.detach.export_name = step->at + strspn(step->at, " ");
    caller_ask(step->site, caller, WIRE_DETACH, &record, NO_DESCRIPTOR);
}

static void step_query_detached(struct step *step)
{
    struct caller *caller = step_greeted_caller(step);
    const enum wire_type type = (enum wire_type)(WIRE_READ_DETACHED + step_below(step, 3));
    const struct record record = {.kind = RECORD_HANDLE, .handle.id = step_number(step)};

    caller_ask(step->site, caller, type, &record, NO_DESCRIPTOR);
}

static void step_send_bytes(struct step *step)
{
    struct caller *caller = step_greeted_caller(step);

    site_send(step->site, caller, (uint8_t *)step->at, (size_t)(step->end - step->at),
              NO_DESCRIPTOR);
}

static void step_connect(struct step *step)
{
    site_connect(step->site, step_caller(step));
}

static void step_hang_up(struct step *step)
{
    site_hang_up(step->site, step_caller(step));
}

static void step_toggle_reading(struct step *step)
{
    step_caller(step)->ignores_replies ^= true;
    site_poll(step->site);
}

static void step_pass_time(struct step *step)
{
    site_pass_time(step->site, (uint64_t)step_below(step, 4000) * MILLISECOND);
}

static void step_fork(struct step *step)
{
    const pid_t parent = step_task(step);

    sim_fork(step->site->sim, parent, (uid_t)(1000 + step_below(step, 2)));
}

static void step_start_thread(struct step *step)
{
    sim_start_thread(step->site->sim, step_task(step));
}

static void step_exec(struct step *step)
{
    const pid_t task = step_task(step);

    sim_exec(step->site->sim, task, step_below(step, 2));
}

static void step_exit(struct step *step)
{
    sim_exit(step->site->sim, step_task(step));
}

static void step_move(struct step *step)
{
    const pid_t task = step_task(step);

    sim_run(step->site->sim, task, step_below(step, CPUS + 1));
}

static void step_hotplug(struct step *step)
{
    const int cpu = 1 + step_below(step, CPUS - 1);

    sim_set_online(step->site->sim, cpu, step_below(step, 2));
    site_poll(step->site);
}

static void step_watchdog(struct step *step)
{
    sim_set_watchdog(step->site->sim, step_below(step, 2));
}

static void step_fail_backend(struct step *step)
{
    sim_fail_after(step->site->sim, (unsigned)step_below(step, 256), EMFILE);
}

static void step_mkdir(struct step *step)
{
    const int owner = step_below(step, 3);

    sim_cgroup_create(step->site->sim, step->at + strspn(step->at, " "),
                      owner ? (uid_t)(999 + owner) : 0);
}

static void step_rmdir(struct step *step)
{
    sim_cgroup_remove(step->site->sim, step_below(step, CGROUP_IDS));
}

static void step_change_cgroup(struct step *step)
{
    const pid_t task = step_task(step);

    sim_cgroup_move(step->site->sim, step_below(step, CGROUP_IDS), task);
}

static void step_poll(struct step *step)
{
    site_poll(step->site);
}

static void (*const steps[UINT8_MAX + 1])(struct step *step) = {
    ['R'] = step_reserve,       ['E'] = step_encode,
    ['A'] = step_attach,        ['Q'] = step_query,
    ['B'] = step_send_bytes,    ['C'] = step_connect,
    ['H'] = step_hang_up,       ['D'] = step_toggle_reading,
    ['t'] = step_pass_time,     ['f'] = step_fork,
    ['h'] = step_start_thread,  ['e'] = step_exec,
    ['x'] = step_exit,          ['m'] = step_move,
    ['o'] = step_hotplug,       ['w'] = step_watchdog,
    ['!'] = step_fail_backend,  ['p'] = step_poll,
    ['k'] = step_mkdir,         ['r'] = step_rmdir,
    ['v'] = step_change_cgroup, ['S'] = step_set_events,
    ['T'] = step_tie,           ['d'] = step_detach,
    ['y'] = step_history,       ['c'] = step_query_detached,
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(free_memory) char *script = calloc(size + 1, 1);
    struct site site;

    REQUIRE(script);
    if (size == 0)
        return 0;
    memcpy(script, data, size);
    site_start(&site, machines[data[0] % COUNT_OF(machines)]);

    char *line = script + 1;
    for (int n = 0; n < STEPS_MAX && line < script + size; n++) {
        char *newline = memchr(line, '\n', (size_t)(script + size - line));
        struct step step = {&site, line + 1, newline ? newline : script + size};

        *step.end = '\0';
        if (steps[(uint8_t)*line])
            steps[(uint8_t)*line](&step);
        line = step.end + 1;
    }
    site_stop(&site);
    return 0;
}
