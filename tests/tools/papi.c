/* SPDX-License-Identifier: MIT */
/*
 * papi EVENT EVENT: counts a loop of 50,000,000 instructions, and then times PAPI_read(). A guest's
 * clock counts the instructions of every process and of the kernel, so that is a read's whole cost.
 */
#include <err.h>
#include <papi.h>

#include "tests/programs/workload.h"

enum {
    READS = 101,
};

static void must(int result)
{
    if (result < 0)
        errx(1, "%s", PAPI_strerror(result));
}

static long clock_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static int compare_longs(const void *left, const void *right)
{
    const long *a = left, *b = right;

    return (*a > *b) - (*a < *b);
}

int main(int argc, char **argv)
{
    int set = PAPI_NULL;
    long long counts[2];
    long took[READS];

    if (argc != 3)
        errx(2, "usage: papi EVENT EVENT");
    must(PAPI_library_init(PAPI_VER_CURRENT));
    must(PAPI_create_eventset(&set));
    must(PAPI_add_named_event(set, argv[1]));
    must(PAPI_add_named_event(set, argv[2]));
    must(PAPI_start(set));
    loop_run(50000000);
    must(PAPI_read(set, counts));
    printf("count %lld\n", counts[0]);
    for (size_t r = 0; r < READS; r++) {
        const long start = clock_ns();

        must(PAPI_read(set, counts));
        took[r] = clock_ns() - start;
    }
    must(PAPI_stop(set, counts));
    qsort(took, READS, sizeof *took, compare_longs);
    printf("read_ns %ld\n", took[READS / 2]);
    return 0;
}
