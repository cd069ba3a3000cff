/* SPDX-License-Identifier: MIT */
/* Work whose counts are known in advance, shared by the workloads and the tests that run them. */
#ifndef TESTS_PROGRAMS_WORKLOAD_H
#define TESTS_PROGRAMS_WORKLOAD_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

/* Slots are words at fixed addresses, so that a watchpoint can be set before its target runs. */
#define SLOT_ADDRESS(slot) (0x10000000UL + 64UL * (slot))
#define SLOTS 64

/* Of the first 16 slots, the forker writes only these: one in each turn of the 4 registers. */
#define SLOT_IS_HOT(slot) ((slot) % 5 == 0)

static inline void slots_map(void)
{
    if (mmap((void *)SLOT_ADDRESS(0), SLOT_ADDRESS(SLOTS) - SLOT_ADDRESS(0), PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE | MAP_POPULATE, -1,
             0) == MAP_FAILED) {
        perror("cannot map the slots");
        exit(2);
    }
}

static inline void slot_hit(unsigned long slot, unsigned long times)
{
    while (times--)
        *(volatile uint32_t *)SLOT_ADDRESS(slot) = 1;
}

/* Executes `instructions` (even, and not 0) in user mode. */
static inline void loop_run(unsigned long instructions)
{
    unsigned long turns = instructions / 2;

#if defined(__x86_64__)
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(turns) : : "cc");
#elif defined(__aarch64__)
    __asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(turns) : : "cc");
#else
#error "the known loop is written for x86-64 and arm64"
#endif
}

static inline unsigned long clock_ms(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (unsigned long)now.tv_sec * 1000 + (unsigned long)now.tv_nsec / 1000000;
}

#endif
