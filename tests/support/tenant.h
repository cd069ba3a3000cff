/* SPDX-License-Identifier: MIT */
/* A task in a scratch cgroup, which takes exactly the page faults that it is told to. */
#ifndef TESTS_SUPPORT_TENANT_H
#define TESTS_SUPPORT_TENANT_H

#include <stdbool.h>
#include <sys/types.h>

#define FAULTS "page-faults:u"

/* The steps, in order. */
struct tenant_order {
    unsigned faults;
    const char *move_to; /* the cgroup that it moves itself to, or NULL */
    unsigned faults_after;
    bool exits;
    uid_t becomes; /* a user, or 0 */
};

struct tenant {
    pid_t pid;
    struct tenant_desk *desk;
};

/* A tenant sleeps between orders; a spinner never gives up its CPU. */
struct tenant tenant_start(const char *cgroup);
struct tenant tenant_start_spinner(const char *cgroup);

/* Takes the fields of a struct tenant_order, and returns once it has been carried out. */
#define tenant_do(tenant, ...) tenant_order(tenant, &(struct tenant_order){__VA_ARGS__})
void tenant_order(struct tenant tenant, const struct tenant_order *order);

/* A tenant that takes so many faults there, and is gone. */
void tenant_visit(const char *cgroup, unsigned faults);

void tenant_bind(struct tenant tenant, int cpu);

#endif
