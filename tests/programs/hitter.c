/* SPDX-License-Identifier: MIT */
/* hitter SLOTS MS: writes the first SLOTS in turn for MS of CPU time; prints the hits on each. */
#include "tests/programs/workload.h"

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;

    unsigned long slots = strtoul(argv[1], NULL, 0);
    unsigned long ms = strtoul(argv[2], NULL, 0);
    unsigned long hits = 0;

    slots_map();
    while (clock_ms(CLOCK_PROCESS_CPUTIME_ID) < ms)
        for (int turn = 0; turn < 10; turn++, hits++)
            for (unsigned long slot = 0; slot < slots; slot++)
                slot_hit(slot, 1);
    printf("%lu\n", hits);
    return 0;
}
