/* SPDX-License-Identifier: MIT */
/* Counts a loop of 50,000,000 instructions in the manner of perf_event_open(2)'s example. */
#include <err.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/programs/workload.h"

int main(void)
{
    const struct perf_event_attr attr = {.size = sizeof attr,
                                         .config = PERF_COUNT_HW_INSTRUCTIONS,
                                         .disabled = 1,
                                         .exclude_kernel = 1,
                                         .exclude_hv = 1};
    const int fd = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
    uint64_t count;

    if (fd < 0)
        err(1, "perf_event_open");
    loop_run(1000000);
    if (ioctl(fd, PERF_EVENT_IOC_RESET, 0) < 0 || ioctl(fd, PERF_EVENT_IOC_ENABLE, 0) < 0)
        err(1, "cannot start the event");
    loop_run(50000000);
    if (ioctl(fd, PERF_EVENT_IOC_DISABLE, 0) < 0)
        err(1, "cannot stop the event");
    loop_run(1000000);
    if (read(fd, &count, sizeof count) != sizeof count)
        err(1, "read");
    printf("count %" PRIu64 "\n", count);
    return 0;
}
