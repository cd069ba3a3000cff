/* SPDX-License-Identifier: MIT */
/* Max-min shares and minimum shares, against values worked out by hand. */
#include <criterion/criterion.h>

#include "daemon/arbiter/min_shares.h"
#include "daemon/arbiter/share.h"
#include "daemon/base/cleanup.h"

enum {
    LEASES_MAX = 3,
    GROUPS_MAX = 4,
};

static const struct share_case {
    const char *name;
    double room;
    unsigned cost[GROUPS_MAX];
    struct {
        uint32_t user, user_weight, weight, min_share;
        const char *groups; /* a digit for each group that the lease wants */
    } leases[LEASES_MAX];
    double limit_of_first; /* of group 0, if not 0 */
    double share[GROUPS_MAX];
} share_cases[] = {
    {"all fit", 6, {3, 3}, {{1, 1, 1, 0, "0"}, {2, 1, 1, 0, "1"}}, 0, {1, 1}},
    {"equal users", 4, {4, 4}, {{1, 1, 1, 0, "0"}, {2, 1, 1, 0, "1"}}, 0, {0.5, 0.5}},
    {"a small lease is served in full",
     4,
     {1, 4},
     {{1, 1, 1, 0, "0"}, {2, 1, 1, 0, "1"}},
     0,
     {1, 0.75}},
    {"weights of users", 4, {4, 4}, {{1, 3, 1, 0, "0"}, {2, 1, 1, 0, "1"}}, 0, {0.75, 0.25}},
    {"a lease's weight does not count against other users",
     4,
     {4, 4},
     {{1, 1, 100, 0, "0"}, {2, 1, 1, 0, "1"}},
     0,
     {0.5, 0.5}},
    {"more leases gain a user nothing",
     4,
     {4, 4, 4},
     {{1, 1, 3, 0, "0"}, {1, 1, 1, 0, "1"}, {2, 1, 1, 0, "2"}},
     0,
     {0.375, 0.125, 0.5}},
    {"a lease's groups get equal time", 3, {1, 2, 3}, {{1, 1, 1, 0, "012"}}, 0, {0.5, 0.5, 0.5}},
    {"a minimum share, with its margin",
     4,
     {4, 4},
     {{1, 1, 1, 80, "0"}, {2, 1, 1, 0, "1"}},
     0,
     {0.824, 0.176}},
    {"a shared group is paid for once",
     4,
     {4, 4},
     {{1, 1, 1, 0, "0"}, {2, 1, 1, 0, "0"}, {3, 1, 1, 0, "1"}},
     0,
     {0.5, 0.5}},
    {"time past a group's limit goes to the next",
     2,
     {2, 2},
     {{1, 1, 1, 0, "01"}},
     0.25,
     {0.25, 0.75}},
};

Test(share, table)
{
    for (const struct share_case *row = share_cases; row < share_cases + COUNT_OF(share_cases);
         row++) {
        struct demand demands[LEASES_MAX];
        struct share_request requests[LEASES_MAX * GROUPS_MAX];
        double share[GROUPS_MAX];
        size_t n = 0;

        for (size_t l = 0; l < LEASES_MAX && row->leases[l].groups; l++) {
            demands[l] = (struct demand){.lease = l + 1,
                                         .user = row->leases[l].user,
                                         .user_weight = row->leases[l].user_weight,
                                         .weight = row->leases[l].weight,
                                         .min_share = row->leases[l].min_share};
            for (const char *g = row->leases[l].groups; *g; g++)
                requests[n++] = (struct share_request){
                    &demands[l], (size_t)(*g - '0'),
                    *g == '0' && row->limit_of_first ? row->limit_of_first : 1};
        }
        cr_assert_eq(share_solve(&(struct share_problem){row->room, row->cost, share, GROUPS_MAX,
                                                         requests, n}),
                     0);
        for (size_t g = 0; g < GROUPS_MAX; g++)
            cr_expect_float_eq(share[g], row->share[g], 1e-6, "%s: group %zu has %f", row->name, g,
                               share[g]);
    }
}

Test(share, minimum_shares_table)
{
    static const struct {
        uint8_t pinned; /* of 4 counters */
        struct {
            uint8_t size, percent, key;
        } groups[GROUPS_MAX];
        bool fit;
    } cases[] = {
        {0, {{4, 50, 0}, {4, 50, 0}}, true},
        {0, {{4, 50, 0}, {4, 51, 0}}, false},
        {0, {{3, 60, 0}, {2, 41, 0}}, false}, /* 2.62 counters on average, but never side by side */
        {0, {{3, 60, 0}, {2, 40, 0}, {1, 100, 0}}, true},
        {1, {{3, 100, 0}}, true},
        {2, {{3, 1, 0}}, false},
        {0, {{4, 60, 7}, {4, 100, 7}}, true}, /* one shared group */
    };
    struct counter_model model;

    counter_model_init(&model, 4);
    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        const struct load pinned = {.events[UNCONSTRAINED] = cases[c].pinned};
        struct group_demand groups[GROUPS_MAX];
        struct guarantee list[GROUPS_MAX];
        size_t n = 0;

        for (size_t g = 0; g < GROUPS_MAX && cases[c].groups[g].size; g++) {
            groups[g] = (struct group_demand){.load.events[UNCONSTRAINED] = cases[c].groups[g].size,
                                              .key = cases[c].groups[g].key};
            n = guarantees_add(list, n, &groups[g], cases[c].groups[g].percent);
        }
        cr_expect_eq(guarantees_fit(list, n, &pinned, &model), cases[c].fit, "case %zu", c);
    }
}
