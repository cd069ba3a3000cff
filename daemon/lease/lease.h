/* SPDX-License-Identifier: MIT */
/*
 * A lease, from its request to its end.
 *
 * request.c checks a request, stakes.c builds the stakes and quota.c charges for them. grant.c
 * admits and opens them, and refusal.c says why not. rows.c gives the results, notice.c tells of
 * trouble, and lease.c has the rest of its life. ward.h has its cgroups.
 */
#pragma once

#include "daemon/arbiter/admit.h"
#include "daemon/base/table.h"
#include "daemon/events/event_list.h"
#include "daemon/lease/gaps.h"
#include "daemon/lease/ledger.h"
#include "daemon/lease/totals.h"
#include "daemon/pmu/cgroups.h"
#include "daemon/pmu/pmu.h"
#include "daemon/pmu/tasks.h"
#include "daemon/stream/queue.h"

struct broker;
struct page;
struct pool;
struct sample_filter;
struct stake;
struct trace;
struct ward;

enum lease_state {
    LEASE_WARMING, /* its slow calls are with the worker */
    LEASE_QUEUED,
    LEASE_ATTACHING, /* it has room, and is open on some of its target's threads */
    LEASE_ACTIVE,
    LEASE_ENDED, /* only its final rows are left */
};

struct lease {
    struct broker *broker;
    uint64_t id;
    struct table_entry entry;
    struct list link;        /* in the broker's leases, by age */
    struct list client_link; /* in its client's, or else the broker's orphans */
    struct list queue_link;
    struct list attach_link;
    struct list timer_link;
    uint64_t deadline;

    enum lease_state state;
    struct client *client; /* NULL once a family lease's owner has gone */
    struct identity owner;
    struct ledger *ledger;
    size_t charges[LIMITS];
    size_t shared_descriptors; /* its part of the ledger's */
    uint32_t tag;
    uint64_t born;

    struct pmuc_request request; /* owns its strings */
    struct event_list events;
    char **notes; /* by event: why it cannot be counted, on some core types or at all; or NULL */
    struct cpuset cpus;
    bool awaits_pmu; /* a standing lease whose PMU has no driver yet; it has no events */
    bool by_cpu;     /* a target's events are opened on each CPU */
    struct target *target;
    size_t n_threads; /* that it has been opened on */
    uint64_t attach_at;
    struct stake **stakes;
    size_t n_stakes;
    struct pmu_warmup warmup;

    struct cgroup_set *cgroup_set; /* NULL unless it is on cgroups */
    struct list wards;             /* by age */
    size_t n_wards, n_unserved;
    bool uses_bpf;
    bool missed_a_cgroup; /* that may still be running */
    struct table wards_by_id;
    uint64_t lost_notifications; /* the meter's count, when last looked at */

    /* See departures.h. */
    struct list departed; /* wards, by age */
    uint64_t departures, misses;
    struct standing_reader {
        const struct client *client;
        uint64_t departures;
    } * readers;
    size_t n_readers;

    unsigned bpf_features; /* a bit for each enum bpf_feature that it has subscribed to */
    uint64_t bpf_epoch;

    struct sampler *sampler; /* while it takes samples */
    struct sample_filter *sample_filter;
    struct queue queue;  /* has no bytes if the lease only counts */
    uint64_t moves_seen; /* of tasks between cgroups, by the meter */
    bool told_of_records;
    struct {
        uint64_t window, left;
    } rate;
    uint64_t samples_taken, samples_lost, samples_withheld;

    const struct source *trace_source; /* NULL unless it is a trace lease */
    struct trace *trace;
    uint64_t bytes_traced;
    bool missed_a_cpu;

    struct page *page; /* shared with its client */
    uint64_t page_generation;
    struct list refresh_link;
    uint64_t refresh_at;

    bool counting;
    bool was_revoked;
    struct gaps gaps;
    uint64_t unseen_switches; /* the meter's count, at the last audit */
    struct pmuc_count *rows;  /* as last published; of a pattern, only a template for its wards' */
    struct draft {
        struct pmuc_count count;
        uint64_t unseen; /* time on CPUs where the counter never ran */
    } * drafts;
    size_t n_rows;

    enum pmuc_notice_type trouble; /* PMUC_RESUMED when there is none */
    uint64_t trouble_key;          /* of the CPUs that it was reported on */
};

static inline bool lease_has_pattern(const struct lease *lease)
{
    return *lease->request.cgroup_pattern;
}

/* Whether it must learn nothing of the tasks in its cgroups that its owner could not trace. */
static inline bool lease_sees_own_tasks_only(const struct lease *lease)
{
    return lease->request.scope == PMUC_CGROUP && lease->request.mode != PMUC_HOLD &&
           !(lease->owner.rights & (RIGHT_ANY_TASK | RIGHT_ANY_CGROUP | RIGHT_SYSTEM));
}

/* lease.c */

/* The client's callback answers, now or later. `fd`, the target's, is borrowed, or -1. */
void lease_request(struct broker *broker, struct client *client, const struct pmuc_request *request,
                   int fd, uint32_t tag);

/* Tries to grant a lease that is waiting, and answers unless it goes on waiting. */
void lease_try(struct lease *lease);

/* Takes the next step for the attach that has waited longest, if one is due. */
void broker_go_on_attaching(struct broker *broker);
uint64_t broker_next_attach(const struct broker *broker);

/* Refuses a lease that has not been granted, and frees it. */
void lease_refuse(struct lease *lease, int error, const struct errmsg *errmsg);

/* Takes back its counters and keeps its final rows, then tells its client why. May free it. */
void lease_end(struct lease *lease, enum reclaim cause, const char *reason);

/* Ends it if need be, and frees it. */
void lease_release(struct lease *lease, enum reclaim cause, const char *reason);

/* Its owner has gone: it ends, unless it is a family's. */
void lease_abandon(struct lease *lease);
void lease_adopt(struct lease *lease, struct client *client);

/* Sets its deadline from its time limit, counted from its grant. */
void lease_start_clock(struct lease *lease);

/* Its deadline has come. */
void lease_expire(struct lease *lease);

void lease_set_counting(struct lease *lease, bool counting);
void lease_reset(struct lease *lease);

/* notice.c */

/* `cpus` may be NULL. */
void lease_notify(const struct lease *lease, enum pmuc_notice_type type, const struct cpuset *cpus,
                  const char *message);

/* Tells the client if trouble has come, changed or gone. */
void lease_review(struct lease *lease);

/* request.c */
int lease_describe(struct lease *lease, const struct pmuc_request *request, int fd,
                   struct errmsg *errmsg);

/* Whether it names a PMU that a driver may yet bring. Then `errmsg` says which. */
bool request_awaits_pmu(const struct pmuc_request *request, const struct catalog *catalog,
                        struct errmsg *errmsg);

/* Its target is its owner, so there is no other end to watch for. */
bool lease_ends_with_target(const struct lease *lease);

bool lease_needs_live_tasks(const struct lease *lease);

/* Names no task, and asks for one that its owner could trace. */
struct target_spec lease_tracer(const struct lease *lease);

/* Whether its owner could ask for its target now, with no right to other people's. */
int lease_recheck_target(const struct lease *lease, struct errmsg *errmsg);

/* quota.c */

/* Sets how much of something it is charged. Lowering cannot fail. */
int lease_set_charge(struct lease *lease, enum limit limit, size_t n, struct errmsg *errmsg);

/* Whether its stakes from `first` on would make planning too slow. */
int lease_check_complexity(const struct lease *lease, size_t first, struct errmsg *errmsg);

/* Whether its owner's firm leases, up to this one, stay within max_pinned. */
int lease_check_pinned(const struct lease *lease, struct errmsg *errmsg);

/* That, its pinned counters and its memory; and for following a target of so many tasks. */
int lease_charge_stakes(struct lease *lease, size_t first, struct errmsg *errmsg);
int lease_charge_memory(struct lease *lease, struct errmsg *errmsg);
int lease_charge_target(struct lease *lease, size_t n_tasks, struct errmsg *errmsg);

/* What it asked for, or what its owner may have; 0 is none. */
uint64_t lease_time_limit(const struct lease *lease);

/* stakes.c */
bool lease_uses_debug_registers(const struct lease *lease);

/* The CPUs on which it opens events in a pool; `pool` may be NULL. */
struct cpuset lease_cpus_in(const struct lease *lease, const struct pool *pool);

/* Finds or adds that stake. NULL when out of memory. */
struct stake *lease_stake_in(struct lease *lease, struct ward *ward, struct pool *pool);

bool event_is_counted(const struct event *event);

/* Whether the event is meant for the core PMU `core`, which cannot count it. */
bool event_is_missing_on(const struct event *event, const struct source *core);

/* Adds a stake for each pool: for one ward, or for the lease as a whole if that is NULL. */
int lease_build_stakes(struct lease *lease, struct ward *ward, struct errmsg *errmsg);

/* One ward's, or all if that is NULL. */
void lease_free_stakes(struct lease *lease, const struct ward *ward);

/* holds.c */
int lease_gather_holds(struct lease *lease, struct ward *ward, struct errmsg *errmsg);
int lease_gather_trace(struct lease *lease, struct ward *ward, struct pool *pool,
                       struct errmsg *errmsg);

/* grant.c: on failure the stakes are queued as before. `may_wait`: room could yet be found. */
int lease_grant(struct lease *lease, bool *may_wait, struct errmsg *errmsg);

/* After either has given -EINPROGRESS. */
int lease_go_on_granting(struct lease *lease, bool *may_wait, struct errmsg *errmsg);

/* The sentence for an errno from opening its events. Returns the errno for the client. */
int lease_explain_open(const struct lease *lease, int error, bool *may_wait, struct errmsg *errmsg);

/* The same for the stakes from `first` on, which an active lease has just gained. */
int lease_grant_from(struct lease *lease, size_t first, bool *may_wait, struct errmsg *errmsg);

/* refusal.c */
int stake_explain_refusal(const struct stake *stake, const struct verdict *verdict,
                          struct errmsg *errmsg);

/* rows.c */
size_t lease_rows_per_event(const struct lease *lease);
int lease_make_rows(struct lease *lease);

/* Reads the counters, and brings `rows` up to date. */
void lease_read(struct lease *lease);
void lease_zero_rows(struct lease *lease);

/* Which of an event's rows a CPU belongs in, searching on from `column`. */
size_t lease_column(const struct lease *lease, size_t column, int cpu);

/* With `is_lost`, the part is that of a placeholder, and all its time is a gap. */
void draft_add(struct draft *draft, const struct pmuc_count *part, bool is_lost);

/* Brings one ward's rows up to date. */
void ward_read(struct ward *ward);
