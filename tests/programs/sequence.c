/* SPDX-License-Identifier: MIT */
/*
 * sequence FIRST COUNT [core]: for each seed, makes random perf_event calls on itself, and prints
 * every result. The events are watchpoints, or with `core` user-mode instructions, which a guest
 * counts exactly. The output therefore depends only on the seed and on who answers the calls.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <stdbool.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/programs/workload.h"

enum {
    EVENTS = 7,
    REGISTERS = 4,
    STEPS = 60,
};

static struct event {
    int fd; /* 0 if the entry is free */
    struct perf_event_attr attr;
    struct event *leader;
    uint64_t id;
    bool has_childs_counts, has_joined;
} events[EVENTS];

static bool counts_core;
static uint64_t state;
static unsigned registers_used, registers_closed;
static int to_child, from_child; /* 0 unless a child is alive */

static unsigned roll(unsigned sides)
{
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (unsigned)(state >> 33) % sides;
}

static long show(const char *call, const struct event *event, long result)
{
    printf("%s %d: %s\n", call, event ? (int)(event - events) : -1,
           result < 0 ? strerrorname_np(errno) : "ok");
    return result;
}

static struct event *pick_open(void)
{
    struct event *event = &events[roll(EVENTS)];

    return event->fd ? event : NULL;
}

static void hit_all(void)
{
    for (unsigned slot = 0; slot < 3; slot++)
        slot_hit(slot, slot + 1);
}

/* Breaks the call in one of the ways that the kernel refuses. */
static void spoil(struct perf_event_attr *attr, int *pid, int *cpu, int *group, long *flags)
{
    switch (roll(registers_used < REGISTERS ? 10 : 9)) {
    case 0:
        attr->size = 8;
        break;
    case 1:
        attr->read_format |= 1 << 20;
        break;
    case 2:
        attr->type = 987654;
        break;
    case 3:
        *pid = *cpu = -1;
        break;
    case 4:
        *pid = INT32_MAX;
        break;
    case 5:
        *group = 999;
        break;
    case 6:
        *flags = 1 << 10;
        break;
    case 7:
        *cpu = -2;
        break;
    case 8:
        attr->type = PERF_TYPE_SOFTWARE;
        attr->config = 500;
        break;
    default:
        attr->type = PERF_TYPE_BREAKPOINT;
        attr->bp_len = 3;
        attr->bp_addr = SLOT_ADDRESS(0) + 7;
    }
}

static void step_open(void)
{
    struct event *event = &events[roll(EVENTS)], *leader = roll(2) ? pick_open() : NULL;
    const bool watches = roll(4) && registers_used < REGISTERS;
    struct perf_event_attr attr = {
        .type = watches ? PERF_TYPE_BREAKPOINT : PERF_TYPE_SOFTWARE,
        .size = sizeof attr,
        .config = watches ? 0 : PERF_COUNT_SW_DUMMY,
        .bp_type = HW_BREAKPOINT_W,
        .bp_len = 4,
        .exclude_kernel = 1,
        .exclude_hv = 1,
    };
    int pid = 0, cpu = -1, group = leader ? leader->fd : -1;
    long flags = PERF_FLAG_FD_CLOEXEC;

    attr.bp_addr = SLOT_ADDRESS(roll(3));
    if (watches && counts_core)
        attr = (struct perf_event_attr){.size = sizeof attr,
                                        .config = PERF_COUNT_HW_INSTRUCTIONS,
                                        .exclude_kernel = 1,
                                        .exclude_hv = 1};
    attr.read_format = roll(32);
    attr.disabled = roll(2);
    attr.inherit = leader && roll(8) ? leader->attr.inherit : roll(2);
    attr.pinned = !roll(leader ? 10 : 4);
    attr.enable_on_exec = attr.inherit && attr.disabled && !roll(3);
    /* A call has at most one fault, since the proxy may find two faults in another order. */
    if (!leader && !roll(4))
        spoil(&attr, &pid, &cpu, &group, &flags);
    /* A group that grows beside a living child can no longer be read. */
    if (event->fd || (leader && to_child && attr.inherit))
        return;
    printf("type %u format %#x disabled %u inherit %u on_exec %u leader %d ", attr.type,
           (unsigned)attr.read_format, attr.disabled, attr.inherit, attr.enable_on_exec,
           leader ? (int)(leader - events) : -1);

    const long fd =
        show("open", event, syscall(SYS_perf_event_open, &attr, pid, cpu, group, flags));
    if (fd < 0)
        return;
    *event = (struct event){.fd = (int)fd, .attr = attr, .leader = leader ? leader : event};
    event->has_joined = leader;
    ioctl(event->fd, PERF_EVENT_IOC_ID, &event->id);
    registers_used += attr.type != PERF_TYPE_SOFTWARE;
}

/* By proxy, an inherited event's counter stays with its lease until the child has gone. */
static void event_close(struct event *event)
{
    const bool has_counter = event->attr.type != PERF_TYPE_SOFTWARE;

    show("close", event, close(event->fd));
    event->fd = 0;
    registers_closed += has_counter && to_child;
    registers_used -= has_counter && !to_child;
    for (struct event *sibling = events; sibling < events + EVENTS; sibling++)
        if (sibling->leader == event)
            sibling->leader = sibling;
}

static void step_close(void)
{
    struct event *event = pick_open();

    /* A child keeps its own copies of a group whose leader the parent closes. */
    if (event && !(to_child && event->attr.inherit))
        event_close(event);
}

static void print_word(const char *kind, uint64_t word)
{
    for (const struct event *event = events; *kind == 'i' && event < events + EVENTS; event++)
        if (event->fd && event->id == word)
            word = (uint64_t)(event - events);
    printf(" %s=%" PRIu64, kind, *kind == 't' ? word > 0 : word);
}

static void step_read(void)
{
    const struct event *event = pick_open();
    uint64_t words[64], *word = words;

    if (!event)
        return;
    const long size = show("read", event, read(event->fd, words, roll(8) ? sizeof words : 8));
    const uint64_t format = event->attr.read_format;
    if (size < 0)
        return;
    const uint64_t n = format & PERF_FORMAT_GROUP ? *word : 1;

    printf("  %ld bytes", size);
    print_word("first", *word++);
    if ((format & 3) == 3 && !event->has_joined)
        print_word("scaled", word[0] != word[1]);
    for (int t = __builtin_popcountll(format & 3); t > 0; t--)
        print_word("time", *word++);
    for (uint64_t i = 0; i < n; i++) {
        if (format & PERF_FORMAT_GROUP)
            print_word("value", *word++);
        if (format & PERF_FORMAT_ID)
            print_word("id", *word++);
        if (format & 1 << 4)
            print_word("lost", *word++);
    }
    printf("\n");
}

/* The kernel's reset leaves the counts of children that have exited, and the proxy's does not. */
static bool group_has_childs_counts(const struct event *member)
{
    for (const struct event *event = events; event < events + EVENTS; event++)
        if (event->fd && event->leader == member->leader && event->has_childs_counts)
            return true;
    return false;
}

/* By proxy, an event that starts or stops waiting for an exec is reopened, and loses its children.
 */
static bool child_has_waiting_event(void)
{
    for (const struct event *event = events; to_child && event < events + EVENTS; event++)
        if (event->fd && event->attr.enable_on_exec)
            return true;
    return false;
}

static void step_ioctl(void)
{
    static const unsigned long commands[] = {PERF_EVENT_IOC_ENABLE,  PERF_EVENT_IOC_ENABLE,
                                             PERF_EVENT_IOC_ENABLE,  PERF_EVENT_IOC_DISABLE,
                                             PERF_EVENT_IOC_DISABLE, PERF_EVENT_IOC_RESET,
                                             PERF_EVENT_IOC_REFRESH, _IO('$', 99)};
    const unsigned choice = roll(8), flag = roll(2);
    const struct event *event = pick_open();

    if (!event || child_has_waiting_event() ||
        (commands[choice] == PERF_EVENT_IOC_RESET && group_has_childs_counts(event)))
        return;
    printf("%#lx %u ", commands[choice], flag);
    show("ioctl", event, ioctl(event->fd, commands[choice], flag));
}

static void step_prctl(void)
{
    const int option = roll(2) ? PR_TASK_PERF_EVENTS_ENABLE : PR_TASK_PERF_EVENTS_DISABLE;

    if (!child_has_waiting_event())
        show(option == PR_TASK_PERF_EVENTS_ENABLE ? "enable all" : "disable all", NULL,
             prctl(option, 0, 0, 0, 0));
}

static void step_dup(void)
{
    struct event *event = pick_open();

    if (!event)
        return;
    const int copy = (int)show("dup", event, fcntl(event->fd, F_DUPFD_CLOEXEC, 3));
    close(event->fd);
    event->fd = copy;
}

static void child_end(void)
{
    close(to_child);
    close(from_child);
    wait(NULL);
    to_child = 0;
    registers_used -= registers_closed;
    registers_closed = 0;
    printf("the child exits\n");
}

/* The child closes its descriptors, and then writes to the slots once for each byte it gets. */
static _Noreturn void child_main(int in, int out)
{
    char byte = 0;

    for (const struct event *event = events; event < events + EVENTS; event++)
        if (event->fd)
            close(event->fd);
    while (write(out, &byte, 1) == 1 && read(in, &byte, 1) == 1)
        hit_all();
    _exit(0);
}

static void step_fork(void)
{
    const bool execs = !roll(3);
    int down[2], up[2];
    char byte;

    if (to_child) {
        child_end();
        return;
    }
    if (pipe(down) < 0 || pipe(up) < 0)
        exit(2);
    if (fork() == 0) {
        close(down[1]);
        /* With no environment and no random addresses, every exec takes the same instructions. */
        if (execs && personality(ADDR_NO_RANDOMIZE) >= 0)
            execle("/proc/self/exe", "sequence", "hit", NULL, (char *[]){NULL});
        child_main(down[0], up[1]);
    }
    close(down[0]);
    close(up[1]);
    to_child = down[1];
    from_child = up[0];
    printf("a child %s\n", read(from_child, &byte, 1) == 1 ? "waits" : "has run exec");
    for (struct event *event = events; event < events + EVENTS; event++)
        event->has_childs_counts |= event->attr.inherit;
    if (execs)
        child_end();
}

static void step_work(void)
{
    char byte = 0;

    hit_all();
    if (to_child && (write(to_child, &byte, 1) != 1 || read(from_child, &byte, 1) != 1))
        exit(2);
    printf("work\n");
}

/* Given an event that is not inherited, the kernel never swaps its context with a child's. */
static void prevent_swaps(uint32_t type, uint64_t config)
{
    const struct perf_event_attr attr = {.type = type, .config = config, .exclude_kernel = 1};

    if (syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC) < 0)
        exit(2);
}

int main(int argc, char **argv)
{
    static void (*const steps[])(void) = {
        step_open,  step_open,  step_open,  step_open,  step_read, step_read,
        step_read,  step_read,  step_work,  step_work,  step_work, step_ioctl,
        step_ioctl, step_ioctl, step_close, step_prctl, step_dup,  step_fork};

    slots_map();
    if (argc < 3) {
        hit_all();
        return 0;
    }
    counts_core = argc > 3;
    prevent_swaps(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
    if (counts_core)
        prevent_swaps(PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS);
    for (unsigned long seed = strtoul(argv[1], NULL, 10), n = strtoul(argv[2], NULL, 10); n > 0;
         n--, seed++) {
        printf("seed %lu\n", seed);
        state = seed;
        for (int step = 0; step < STEPS; step++) {
            steps[roll(sizeof steps / sizeof *steps)]();
            /* The kernel starts a running group's new sibling only at a context switch. */
            usleep(counts_core ? 5000 : 50);
        }
        if (to_child)
            child_end();
        for (struct event *event = events; event < events + EVENTS; event++)
            if (event->fd)
                event_close(event);
    }
    return 0;
}
