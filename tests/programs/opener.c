/* SPDX-License-Identifier: MIT */
/*
 * opener WORD...: a static tool that has never heard of the broker. It does what each word says.
 *
 *   watch, sample    open a watchpoint on the next slot, which counts or samples
 *   core             open instructions:u
 *   timed            give later events both times in their read_format
 *   kernel           let later events count kernel mode
 *   onexec           give later events inherit, disabled and enable_on_exec
 *   enable           enable the newest event
 *   pid=N, cpu=N, cgroup=DIRECTORY    name the target of later events
 *   newbit, newfield    set something in later attrs that no kernel knows
 *   hit=N            write N times to every slot
 *   read, close      print every event's count; close the newest event
 *   fork             leave a child that keeps the descriptors until its stdin ends
 *   wait=FIFO        wait until the FIFO's writer closes it
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/programs/workload.h"

static union {
    struct perf_event_attr attr;
    uint64_t words[32];
} base = {.attr = {.size = sizeof base, .exclude_kernel = 1, .exclude_hv = 1}};
static int fds[SLOTS], n_fds, pid, cpu = -1;
static unsigned long flags;

static void open_event(const char *kind)
{
    __typeof__(base) event = base;

    event.attr.config = PERF_COUNT_HW_INSTRUCTIONS;
    if (strcmp(kind, "core") != 0) {
        event.attr.type = PERF_TYPE_BREAKPOINT;
        event.attr.config = 0;
        event.attr.bp_type = HW_BREAKPOINT_W;
        event.attr.bp_addr = SLOT_ADDRESS(n_fds);
        event.attr.bp_len = 4;
        event.attr.sample_period = strcmp(kind, "sample") == 0 ? 1000000 : 0;
    }
    fds[n_fds] = (int)syscall(SYS_perf_event_open, &event, pid, cpu, -1, flags);
    if (fds[n_fds] < 0)
        printf("%s\n", strerrorname_np(errno));
    else
        n_fds++;
}

static void read_events(void)
{
    uint64_t words[3];

    for (int f = 0; f < n_fds; f++) {
        const ssize_t size = read(fds[f], words, sizeof words);

        if (size < 0)
            printf("%s\n", strerrorname_np(errno));
        else if (size == sizeof words && words[2] < words[1] && words[2])
            printf("%.0f scaled\n", (double)words[0] * (double)words[1] / (double)words[2]);
        else
            printf("%" PRIu64 "\n", words[0]);
    }
}

static void await_end(int fd)
{
    for (char byte; read(fd, &byte, 1) > 0;)
        continue;
}

static void set_value(const char *word, const char *value)
{
    const long number = strtol(value, NULL, 10);

    if (*word == 'p') {
        pid = (int)number;
    } else if (strncmp(word, "cpu", 3) == 0) {
        cpu = (int)number;
    } else if (*word == 'c') {
        pid = open(value, O_RDONLY);
        flags = PERF_FLAG_PID_CGROUP;
    } else if (*word == 'h') {
        for (long hit = 0; hit < number; hit++)
            for (int slot = 0; slot < 8; slot++)
                slot_hit((unsigned long)slot, 1);
    } else {
        await_end(open(value, O_RDONLY));
    }
}

static void obey(const char *word)
{
    if (strchr(word, '=')) {
        set_value(word, strchr(word, '=') + 1);
    } else if (strcmp(word, "timed") == 0) {
        base.attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    } else if (strcmp(word, "kernel") == 0) {
        base.attr.exclude_kernel = 0;
    } else if (strcmp(word, "onexec") == 0) {
        base.attr.inherit = base.attr.disabled = base.attr.enable_on_exec = 1;
    } else if (strcmp(word, "enable") == 0) {
        ioctl(fds[n_fds - 1], PERF_EVENT_IOC_ENABLE, 0);
    } else if (strncmp(word, "new", 3) == 0) {
        base.words[word[3] == 'b' ? 5 : 31] |= UINT64_C(1) << 63;
    } else if (strcmp(word, "read") == 0) {
        read_events();
    } else if (strcmp(word, "close") == 0) {
        close(fds[--n_fds]);
    } else if (strcmp(word, "fork") != 0) {
        open_event(word);
    } else if (fork() == 0) {
        await_end(STDIN_FILENO);
        _exit(0);
    }
}

int main(int argc, char **argv)
{
    slots_map();
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int a = 1; a < argc; a++)
        obey(argv[a]);
    return 0;
}
