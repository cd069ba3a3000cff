/* SPDX-License-Identifier: MIT */
#include "tests/fuzz/site.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/broker/broker.h"
#include "daemon/broker/outcome.h"
#include "daemon/broker/read.h"
#include "daemon/history/history.h"
#include "daemon/server/connection.h"
#include "daemon/server/reload.h"
#include "tests/fuzz/fuzz.h"

enum {
    PLAIN = 1000, /* has the default rights */
    TRUSTED,      /* may count anything within quotas, until a reload removes the rule */
    BARRED,       /* may count nothing */
    OBSERVATIONS_MAX = 32,
    WAKES_MAX = 24, /* how often the broker is woken on time in one step; keeps an input quick */
};

static const uid_t uids[SITE_CALLERS] = {0, PLAIN, TRUSTED, PLAIN, TRUSTED, BARRED};

static struct rule rules[] = {
    {.has_users = true, .users = {(id_t[]){BARRED}, 1}, .deny = RIGHTS_ALL},
    {
        .has_users = true,
        .users = {(id_t[]){TRUSTED}, 1},
        .allow = RIGHTS_ALL & ~RIGHT_ADMIN,
        .readable = {(char *[]){"*"}, 1},
        .sets = 1 << LIMIT_PINNED | 1 << LIMIT_LEASES | 1 << LIMIT_LEASE_TIME | 1 << LIMIT_PRIORITY,
        .limits = {[LIMIT_PINNED] = 6,
                   [LIMIT_LEASES] = 4,
                   [LIMIT_LEASE_TIME] = 2 * SECOND,
                   [LIMIT_PRIORITY] = 5},
    },
};

static struct standing standing = {
    "site:1",
    {.size = sizeof(struct pmuc_request),
     .events = "instructions",
     .scope = PMUC_SYSTEM,
     .cpus = "0",
     .label = "ipc",
     .hold_pmu = ""},
};

static struct standing standing_on_cgroups = {
    "site:1",
    {.size = sizeof(struct pmuc_request),
     .events = "instructions",
     .scope = PMUC_CGROUP,
     .cpus = "0-1",
     .label = "ipc",
     .hold_pmu = "",
     .cgroup_pattern = "*,a/x"},
};

static struct pool_settings core = {.name = "core", .flexible_reserve = 1};

/* Each reload moves on to the next of these. */
static const struct settings configurations[] = {
    {.slice_budget = 0.01, .rules = rules, .n_rules = 2},
    {.slice_budget = 0.01, .rules = rules, .n_rules = 2, .standing = &standing, .n_standing = 1},
    {.slice_budget = 0.05,
     .pools = &core,
     .n_pools = 1,
     .rules = rules,
     .n_rules = 1,
     .defaults =
         {.sets = 1 << LIMIT_CONNECTIONS | 1 << LIMIT_DESCRIPTORS | 1 << LIMIT_MEMORY,
          .limits = {[LIMIT_CONNECTIONS] = 1, [LIMIT_DESCRIPTORS] = 16, [LIMIT_MEMORY] = 16384}}},
    {.slice_budget = 0.01,
     .rules = rules,
     .n_rules = 2,
     .standing = &standing_on_cgroups,
     .n_standing = 1},
    {.slice_budget = 0.01,
     .rules = rules,
     .n_rules = 2,
     .standing = &standing_on_cgroups,
     .n_standing = 1,
     .cgroup_method = CGROUPS_KERNEL},
};

static struct site *current;
static uid_t uid_by_fd[1024];
static const struct tasks_ops *sim_ops;
static const struct cgroups_ops *sim_cgroups_ops;

/* Every socket belongs to this process, so a wrapper of getsockopt() gives each caller its uid. */
int __real_getsockopt(int fd, int level, int name, void *value, socklen_t *length);

int __wrap_getsockopt(int fd, int level, int name, void *value, socklen_t *length)
{
    if (level == SOL_SOCKET && name == SO_PEERGROUPS) {
        *length = 0;
        return 0;
    }
    const int result = __real_getsockopt(fd, level, name, value, length);

    if (result == 0 && level == SOL_SOCKET && name == SO_PEERCRED) {
        struct ucred *credentials = value;

        credentials->uid = credentials->gid = uid_by_fd[fd];
    }
    return result;
}

/* Makes a request for the caller's own process refer to the caller's simulated process. */
static int site_open_target(struct tasks *tasks, const struct target_spec *spec,
                            struct target **target, struct errmsg *errmsg)
{
    struct target_spec simulated = *spec;
    eventfd_t pid;

    for (size_t c = 0; c < SITE_CALLERS; c++)
        if (spec->pid == spec->viewer && spec->uid == uids[c])
            simulated.pid = current->callers[c].pid;
    if (spec->is_tie)
        simulated.pidfd = eventfd_read(spec->pidfd, &pid) == 0 ? (int)pid : 0;
    return sim_ops->open(tasks, &simulated, target, errmsg);
}

/* A caller's descriptor is an eventfd, whose value is the id of a simulated cgroup. */
static int site_open_cgroups(struct cgroups *cgroups, const struct cgroup_set_spec *spec,
                             struct cgroup_set **set, struct errmsg *errmsg)
{
    struct cgroup_set_spec simulated = *spec;
    eventfd_t id;

    if (spec->fd >= 0)
        simulated.fd = eventfd_read(spec->fd, &id) == 0 ? (int)id : 0;
    return sim_cgroups_ops->open(cgroups, &simulated, set, errmsg);
}

/* Gives the plain user /a, with id 2, and the trusted user /b, with id 3. */
static void site_start_cgroups(struct site *site)
{
    static struct cgroups_ops ops;
    struct cgroups *cgroups = sim_cgroups(site->sim);
    const int a = sim_cgroup_create(site->sim, "/a", PLAIN),
              b = sim_cgroup_create(site->sim, "/b", TRUSTED);

    sim_cgroups_ops = cgroups->ops;
    ops = *sim_cgroups_ops;
    ops.open = site_open_cgroups;
    cgroups->ops = &ops;
    for (size_t c = 0; c < SITE_CALLERS; c++)
        if (uids[c] == PLAIN || uids[c] == TRUSTED)
            REQUIRE(sim_cgroup_move(site->sim, uids[c] == PLAIN ? a : b, site->callers[c].pid) ==
                    0);
}

static void site_reload(struct reloader *reloader)
{
    struct server *server = current->server;

    (void)reloader;
    server_reconfigure(server, &configurations[++current->reloads % COUNT_OF(configurations)]);
    server_end_reload(server, 0, &(struct errmsg){""});
}

static uint64_t open_descriptors(void)
{
    uint64_t open = 0;

    for (int fd = 0; fd < 64; fd++)
        open |= (uint64_t)(fcntl(fd, F_GETFD) >= 0) << fd;
    return open;
}

void site_start(struct site *site, const char *machine)
{
    static struct reloader reloader = {site_reload};
    static struct tasks_ops ops;
    struct errmsg errmsg;

    *site = (struct site){.descriptors = open_descriptors()};
    current = site;
    REQUIRE(sim_new(&site->sim, machine, &errmsg) == 0);
    struct tasks *tasks = sim_tasks(site->sim);
    sim_ops = tasks->ops;
    ops = *sim_ops;
    ops.open = site_open_target;
    tasks->ops = &ops;
    site->backend = (struct backend){.pmu = sim_pmu(site->sim),
                                     .tasks = tasks,
                                     .cgroups = sim_cgroups(site->sim),
                                     .bpf_counter = sim_bpf_counter(site->sim)};
    REQUIRE(broker_new(&site->broker, &site->backend, sim_catalog(site->sim), configurations) == 0);
    REQUIRE(server_new(&site->server, site->broker, &errmsg) == 0);
    site->server->reloader = &reloader;

    const struct history_files files = {history_file_load(-1), -1};
    REQUIRE(broker_open_history(site->broker, &files, &errmsg) == 0);
    close(files.memory);
    for (size_t c = 0; c < SITE_CALLERS; c++) {
        site->callers[c] = (struct caller){.fd = -1, .pid = sim_fork(site->sim, 0, uids[c])};
        sim_run(site->sim, site->callers[c].pid, (int)c);
    }
    site_start_cgroups(site);
}

static void record_check(const struct record *record, uid_t reader)
{
    if (record->kind == RECORD_ERROR)
        REQUIRE(record->error.code > 0 && record->error.code < 4096 && *record->error.message);
    if (record->kind == RECORD_NOTICE)
        REQUIRE(record->notice.lease && *record->notice.message);
    if (record->kind == RECORD_COUNT) {
        const struct pmuc_count *count = &record->count;

        REQUIRE(count->status <= PMUC_NOT_SUPPORTED && count->error >= 0);
        REQUIRE(count->running_ns <= count->enabled_ns);
        REQUIRE(count->status != PMUC_EXACT || (count->value == count->raw && !count->lost_ns));
    }
    if (record->kind == RECORD_LEASE && reader != 0)
        REQUIRE(record->lease.uid == reader ||
                (reader == TRUSTED &&
                 (record->lease.lifetime == PMUC_STANDING || *record->lease.export_name)));
}

/* Reads and checks one packet. Returns false if there was none. */
static bool caller_listen(struct caller *caller, uid_t uid)
{
    static uint8_t packet[WIRE_PACKET_MAX];
    struct wire_reader reader;
    struct wire_header header;
    struct record record;
    int result;

    if (caller->fd < 0 || caller->ignores_replies)
        return false;
    const ssize_t length = recv(caller->fd, packet, sizeof packet, MSG_DONTWAIT | MSG_TRUNC);
    if (length < 0 && errno == EAGAIN)
        return false;
    if (length <= 0) {
        close_fd(&caller->fd);
        return false;
    }
    REQUIRE(length <= WIRE_PACKET_MAX && wire_open(&reader, packet, (size_t)length, &header) == 0);
    REQUIRE(header.type == WIRE_REPLY || header.type == WIRE_NOTICE);
    while ((result = wire_next(&reader, &record)) == 1)
        record_check(&record, uid);
    REQUIRE(result == 0);
    if (header.id == caller->awaited && !(header.flags & WIRE_MORE))
        caller->awaited = 0;
    return true;
}

/*
 * Whether the server has yet to read a request. It stops reading from a caller that ignores its
 * replies, and must catch up afterwards.
 */
static bool caller_is_ahead(const struct caller *caller)
{
    int unread = 0;

    return caller->fd >= 0 && !caller->ignores_replies &&
           ioctl(caller->fd, SIOCOUTQ, &unread) == 0 && unread;
}

static void lease_check_rights(const struct lease *lease)
{
    REQUIRE(lease->owner.uid != BARRED);
    if (lease->owner.uid != PLAIN)
        return;
    REQUIRE(lease->request.scope != PMUC_SYSTEM && lease->request.priority <= 0);
    for (size_t e = 0; e < lease->events.n_events; e++) {
        const struct event *event = &lease->events.events[e];

        for (size_t p = 0; p < event->n_parts; p++)
            REQUIRE(event->parts[p].encoding.type == PERF_TYPE_SOFTWARE ||
                    (event->parts[p].encoding.exclude & EXCLUDE_KERNEL));
    }
}

static void site_settle(struct site *site)
{
    for (bool busy = true; busy;) {
        /*
         * The server's timer follows the host's clock, so site_advance() wakes the server in its
         * place.
         */
        event_del(site->server->wakeups[0]);
        REQUIRE(event_base_loop(site->server->base, EVLOOP_ONCE | EVLOOP_NONBLOCK) >= 0);
        busy = !list_is_empty(&site->server->context.background.jobs);
        background_collect(&site->server->context.background, true);
        for (size_t c = 0; c < SITE_CALLERS; c++) {
            while (caller_listen(&site->callers[c], uids[c]))
                busy = true;
            busy |= caller_is_ahead(&site->callers[c]);
        }
    }
    for (const struct caller *caller = site->callers; caller < site->callers + SITE_CALLERS;
         caller++)
        REQUIRE(caller->fd < 0 || !caller->awaited);
    list_each(lease, &site->broker->leases, const struct lease, link)
        if (lease->state != LEASE_ENDED)
            lease_check_rights(lease);
}

void site_connect(struct site *site, struct caller *caller)
{
    int fds[2];

    site_hang_up(site, caller);
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, fds) == 0);
    REQUIRE((size_t)fds[1] < COUNT_OF(uid_by_fd));
    *caller = (struct caller){.fd = fds[0], .pid = caller->pid};
    uid_by_fd[fds[1]] = uids[caller - site->callers];
    /* A user's second connection has a tiny send buffer, so that its replies soon queue up. */
    if (caller - site->callers >= 3)
        REQUIRE(setsockopt(fds[1], SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int)) == 0);
    server_add_peer(site->server, fds[1]);
    site_settle(site);
}

void site_hang_up(struct site *site, struct caller *caller)
{
    if (caller->fd < 0)
        return;
    close_fd(&caller->fd);
    site_settle(site);
}

void site_send(struct site *site, struct caller *caller, const uint8_t *packet, size_t length,
               int descriptor)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } extra = {.header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)packet, length}, .msg_iovlen = 1};
    AUTO(close_fd)
    int passed = descriptor == NO_DESCRIPTOR ? -1 : eventfd((unsigned)descriptor, EFD_NONBLOCK);

    if (passed >= 0) {
        memcpy(CMSG_DATA(&extra.header), &passed, sizeof passed);
        message.msg_control = extra.bytes;
        message.msg_controllen = sizeof extra.bytes;
    }
    if (sendmsg(caller->fd, &message, MSG_NOSIGNAL) < 0)
        caller->awaited = 0;
    site_settle(site);
}

void site_poll(struct site *site)
{
    server_wake(site->server, false);
    site_settle(site);
}

static void site_advance(struct site *site, uint64_t nanoseconds)
{
    struct pmu *pmu = sim_pmu(site->sim);
    const uint64_t end = pmu_now(pmu) + nanoseconds;

    for (unsigned wakes = 1; pmu_now(pmu) < end; wakes++) {
        /* After WAKES_MAX wake-ups the broker is woken late, as on a busy machine. */
        const uint64_t until = wakes < WAKES_MAX ? MIN(end, broker_deadline(site->broker)) : end;

        sim_advance(site->sim, time_since(pmu_now(pmu), until));
        if (broker_deadline(site->broker) > pmu_now(pmu))
            continue;
        server_wake(site->server, true);
        REQUIRE(broker_deadline(site->broker) > pmu_now(pmu));
    }
}

/* The first row of one cgroup of a lease, and the simulator's true count for that row. */
struct observation {
    uint64_t lease;
    struct pmuc_count row;
    uint64_t truth;
};

static uint64_t site_truth(const struct site *site, const struct lease *lease,
                           const struct pmuc_count *row)
{
    const struct event *event = &lease->events.events[row->event];
    uint64_t truth = 0;

    for (const struct event_part *part = event->parts; part < event->parts + event->n_parts; part++)
        cpuset_each(cpu, lease->cpus)
            if ((row->cpu < 0 || row->cpu == cpu) &&
                (!part->source || !part->source->has_cpus || cpuset_has(&part->source->cpus, cpu)))
                truth += sim_cgroup_truth(site->sim, (int)row->cgroup_id, cpu, &part->encoding);
    return truth;
}

/* Reads the leases that are counting cgroups, and returns the number of observations. */
static size_t site_observe(struct site *site, struct observation seen[OBSERVATIONS_MAX])
{
    size_t n = 0;

    list_each(lease, &site->broker->leases, struct lease, link) {
        if (lease->request.scope != PMUC_CGROUP || lease->state != LEASE_ACTIVE ||
            !lease->counting || !lease->n_rows)
            continue;
        broker_read(site->broker, lease);
        list_each(cgrp, &lease->cgroups, const struct lease_cgroup, link)
            if (cgrp->cgroup && n < OBSERVATIONS_MAX)
                seen[n++] = (struct observation){lease->id, *cgrp->rows,
                                                 site_truth(site, lease, cgrp->rows)};
    }
    broker_settle(site->broker);
    return n;
}

void site_pass_time(struct site *site, uint64_t nanoseconds)
{
    struct observation before[OBSERVATIONS_MAX], after[OBSERVATIONS_MAX];
    const size_t n_before = site_observe(site, before);

    site_advance(site, nanoseconds);
    const size_t n_after = site_observe(site, after);

    for (const struct observation *new = after; new < after + n_after; new ++) {
        REQUIRE(new->row.raw <= new->truth);
        for (const struct observation *old = before; old < before + n_before; old++)
            if (old->lease == new->lease &&
                old->row.cgroup_id == new->row.cgroup_id &&new->row.status == PMUC_EXACT)
                REQUIRE(new->row.value - old->row.value == new->truth - old->truth);
    }
    site_settle(site);
}

void site_stop(struct site *site)
{
    for (size_t c = 0; c < SITE_CALLERS; c++)
        close_fd(&site->callers[c].fd);
    site_poll(site);
    REQUIRE(list_is_empty(&site->server->peers));
    list_each(lease, &site->broker->leases, const struct lease, link)
        REQUIRE(lease->request.lifetime != PMUC_OWNER);

    struct history *history = site->broker->outcomes.history;
    server_free(site->server);
    broker_free(site->broker);
    REQUIRE(list_is_empty(&history->archive.active) &&
            !history->archive.image->cells->file.n_dropped);
    history_free(history);

    const struct sim_stats stats = sim_stats(site->sim);
    REQUIRE(stats.handles == 0 && stats.targets == 0 && stats.cgroup_references == 0);
    sim_free(site->sim);
    REQUIRE(open_descriptors() == site->descriptors);
}
