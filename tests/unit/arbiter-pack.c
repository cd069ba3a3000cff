/* SPDX-License-Identifier: MIT */
/* Which event groups share a kernel group, against layouts worked out by hand. */
#include <criterion/criterion.h>
#include <string.h>

#include "daemon/arbiter/pack.h"
#include "daemon/base/cleanup.h"

Test(pack, table)
{
    static const struct {
        unsigned counters;
        uint8_t pinned;
        const char *sizes; /* a digit for each group; x is one event that needs counter 0 */
        const char *packs; /* the pack of each group */
    } cases[] = {
        {6, 0, "111111111111", "000000111111"}, /* two full packs */
        {6, 2, "111111111111", "000011112222"}, /* packs fit beside the pins */
        {6, 0, "111111", "012345"},             /* nothing rotates, so packs gain nothing */
        {6, 0, "1111111", "0123456"},           /* any pack would leave counters idle */
        {6, 0, "11111111", "00112233"},         /* three packs of 2 fill the PMU */
        {4, 0, "2222", "0011"},                 /* groups stay whole */
        {4, 0, "333", "012"},                   /* no two fit together */
        {4, 3, "111", "012"},                   /* one counter is left */
        {4, 0, "x111x111", "00001111"},         /* a pack has counter 0 once */
        {4, 0, "211111", "000111"}, /* a group of several events accepts 90% of the running time */
        {4, 0, "111111111", "012345678"}, /* single events need 98% of it */
    };

    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        const struct load pinned = {.events[UNCONSTRAINED] = cases[c].pinned};
        const size_t n = strlen(cases[c].sizes);
        struct counter_model model;
        struct load groups[16] = {0};
        size_t pack_of[16];
        char packs[17] = "";

        counter_model_init(&model, cases[c].counters);
        cr_assert_eq(counter_model_add(&model, (struct constraint){.counters = 1}), 1);
        for (size_t g = 0; g < n; g++) {
            const char size = cases[c].sizes[g];

            load_add_events(&groups[g], size == 'x', size == 'x' ? 1 : (unsigned)(size - '0'));
        }
        cr_expect_eq(pack_groups(groups, n, &pinned, &model, pack_of),
                     cases[c].packs[n - 1] - '0' + 1);
        for (size_t g = 0; g < n; g++)
            packs[g] = (char)('0' + pack_of[g]);
        cr_expect_str_eq(packs, cases[c].packs, "%s is packed as %s", cases[c].sizes, packs);
    }
}
