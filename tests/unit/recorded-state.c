/* SPDX-License-Identifier: MIT */
#include "tests/unit/recorded-state.h"

#include <err.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "daemon/base/time.h"
#include "daemon/broker/broker.h"
#include "daemon/pmu/linux/linux.h"
#include "daemon/restart/linux_facts.h"
#include "daemon/restart/restore.h"
#include "daemon/restart/settings_facts.h"
#include "daemon/server/server.h"
#include "daemon/sim/tracer.h"
#include "tests/unit/heap.h"
#include "tests/unit/sim-facts.h"

#define LINUX_MACHINE "tests/compat/state-host.ini"
#define STAND_IN "recorded stand-in"

static bool has_stand_ins;
static int first_free_fd;
static struct client clients[RECORDED_CLIENTS];

/* A memfd cannot be polled, unlike the rings and pidfds that it stands in for. */
int __real_epoll_ctl(int epoll_fd, int op, int fd, struct epoll_event *event);
int __wrap_epoll_ctl(int epoll_fd, int op, int fd, struct epoll_event *event)
{
    const int result = __real_epoll_ctl(epoll_fd, op, fd, event);

    return has_stand_ins && result < 0 && errno == EPERM ? 0 : result;
}

void recorded_populate(struct sim *sim)
{
    static const char *const paths[] = {"/a", "/a/x", "/a/y", "/b", "/c"};

    for (size_t p = 0; p < COUNT_OF(paths); p++)
        sim_cgroup_create(sim, paths[p], 0);
    for (pid_t pid = 0; pid < RECORDED_PIDS;)
        if ((pid = sim_fork(sim, 0, 1000)) < 0)
            errx(1, "cannot fork a simulated process");
}

static struct facts recorded_facts(struct recorded *recorded, struct journal_entry *record)
{
    return facts_of_record(&(struct facts){.version = recorded->recovery.index.version,
                                           .recovery = &recorded->recovery},
                           record);
}

/* The memfd's first page reads as that of a perf ring which has been saved before. */
static void recorded_open_files(struct recorded *recorded)
{
    const int memfd = memfd_create(STAND_IN, MFD_CLOEXEC), socket = eventfd(0, EFD_NONBLOCK);
    const struct perf_event_mmap_page page = {.aux_tail = 1};

    if (socket < 0 || ftruncate(memfd, 1 << 30) < 0 || write(memfd, &page, sizeof page) < 0)
        err(1, "cannot make the stand-ins");
    for (int fd = RECORDED_FIRST_FD; fd < RECORDED_FIRST_FD + RECORDED_FDS; fd++)
        if (dup2(memfd, fd) < 0 || descriptors_add(&recorded->files, fd) < 0)
            err(1, "cannot make the stand-ins");
    /* libevent polls the socket, which is the first fact of a peer. */
    journal_index_each(record, &recorded->recovery.index, SAVED_PEER)
    {
        struct facts facts = recorded_facts(recorded, record);
        const int fd = (int)facts_value(&facts, 0);

        if (descriptors_has(&recorded->files, fd))
            dup2(socket, fd);
    }
    has_stand_ins = true;
}

static void ignore_answer(UNUSED struct client *client, UNUSED uint32_t tag,
                          UNUSED struct lease *lease, UNUSED int error,
                          UNUSED const struct errmsg *errmsg)
{
}

static void ignore_notice(UNUSED struct client *client, UNUSED const struct pmuc_notice *notice)
{
}

static void recorded_prepare_sim(struct recorded *recorded)
{
    struct sim *sim = recorded->sim;
    struct pmu *pmu = sim_pmu(sim);
    const struct pmu_open dummy = {
        .encoding = &encoding_dummy, .task = -1, .leader = -1, .flags = PMU_DISABLED};
    struct client *client = clients;

    recorded_populate(sim);
    sim_advance(sim, SECOND);
    recorded->backend.cgroups = sim_cgroups(sim);
    recorded->backend.bpf_counter = sim_bpf_counter(sim);
    recorded->backend.tasks = sim_tasks(sim);
    recorded->backend.samplers = sim_samplers(sim);
    recorded->backend.tracers = sim_tracers(sim);
    recorded->store.machine = &sim_stand_in_facts;
    recorded->recovery.events = &recorded->events;
    for (int n = 0; n < RECORDED_HANDLES; n++)
        if (pmu->ops->open(pmu, &dummy) != n || descriptors_add(&recorded->events, n) < 0)
            errx(1, "cannot open a dummy event");
    journal_index_each(record, &recorded->recovery.index, SAVED_PEER)
    {
        if (client == clients + RECORDED_CLIENTS)
            break;
        *client = (struct client){
            .saved.key = record->key, .answer = ignore_answer, .notify = ignore_notice};
        list_init(&client->leases);
        record->client = client++;
    }
}

/* The real function would take the simulated PMU for the kernel's. */
static void skip_backend_facts(UNUSED struct facts *facts)
{
}

static int recorded_prepare_linux(struct recorded *recorded, struct errmsg *errmsg)
{
    static struct machine_facts machine;
    static const struct cpuset no_cpus;
    struct facts facts =
        recorded_facts(recorded, journal_index_next(&recorded->recovery.index, SAVED_HOST, NULL));

    machine = linux_facts;
    machine.backend = skip_backend_facts;
    recorded->store.machine = &machine;
    recorded->recovery.events = &recorded->files;
    host_facts(&facts, &recorded->host);
    if (facts.has_failed)
        return errmsg_set(errmsg, -EBADMSG, "the host record is unusable");
    if (linux_tasks_new(&recorded->backend.tasks, &no_cpus, errmsg) < 0 ||
        linux_samplers_new(&recorded->backend.samplers, errmsg) < 0 ||
        server_new(&recorded->server, recorded->broker, errmsg) < 0)
        errx(1, "%s", errmsg->text);
    recorded->store.server = recorded->server;
    return 0;
}

static int recorded_read_settings(struct recorded *recorded, struct errmsg *errmsg)
{
    struct journal_entry *record =
        journal_index_next(&recorded->recovery.index, SAVED_SETTINGS, NULL);

    if (!record || !(recorded->settings = calloc(1, sizeof *recorded->settings)))
        return errmsg_set(errmsg, -EBADMSG, "there is no settings record");

    struct facts facts = recorded_facts(recorded, record);
    settings_facts(&facts, recorded->settings);
    return facts.has_failed ? errmsg_set(errmsg, -EBADMSG, "the settings record is unusable") : 0;
}

static void recorded_open_store(struct recorded *recorded)
{
    static uint8_t bytes[2][4 << 20];
    static _Atomic uint64_t ends[2];
    static _Atomic uint32_t current;
    static uint64_t lease_at_work, progress;

    ends[0] = ends[1] = 0;
    recorded->store = (struct store){
        .saver = {.lease_at_work = &lease_at_work, .progress = &progress},
        .journals = {{.bytes = bytes[0], .capacity = sizeof *bytes, .end = &ends[0]},
                     {.bytes = bytes[1], .capacity = sizeof *bytes, .end = &ends[1]}},
        .current = &current,
        .broker = recorded->broker,
    };
    store_init(&recorded->store);
}

int recorded_load(struct recorded *recorded, const uint8_t *bytes, size_t length,
                  struct errmsg *errmsg)
{
    heap_track();
    first_free_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    *recorded = (struct recorded){.recovery = {.files = &recorded->files, .old_inotify = -1}};

    int error = journal_index_read(&recorded->recovery.index, bytes, length, errmsg);
    if (error || (error = recorded_read_settings(recorded, errmsg)))
        return error;

    const bool is_real = journal_index_next(&recorded->recovery.index, SAVED_HOST, NULL);
    if (sim_new(&recorded->sim, is_real ? LINUX_MACHINE : RECORDED_MACHINE, errmsg) < 0)
        errx(1, "%s", errmsg->text);
    recorded->backend.pmu = sim_pmu(recorded->sim);
    if (broker_new(&recorded->broker, &recorded->backend, sim_catalog(recorded->sim),
                   recorded->settings) < 0)
        errx(1, "cannot make a broker");
    recorded_open_files(recorded);
    recorded_open_store(recorded);
    if (is_real)
        error = recorded_prepare_linux(recorded, errmsg);
    else
        recorded_prepare_sim(recorded);
    return error ? error : restore_load(&recorded->recovery, &recorded->store, errmsg);
}

void recorded_resume(struct recorded *recorded)
{
    struct pmu *pmu = recorded->backend.pmu;

    for (int handle = 0; handle < RECORDED_HANDLES; handle++)
        if (descriptors_claim(&recorded->events, handle))
            pmu->ops->close(pmu, handle, PERF_TYPE_SOFTWARE);
    restore_take_over(&recorded->recovery, &recorded->store);
    restore_resume(&recorded->recovery, recorded->broker);
    restore_announce(recorded->broker);
}

/* libevent's memory is the only memory that heap_sweep() does not know. */
static void peers_free_events(const struct list *peers)
{
    list_each(peer, peers, const struct peer, link) {
        free_event(peer->readable);
        free_event(peer->writable);
        free_event(peer->throttle);
    }
}

static void unmap_stand_ins(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[512];
    void *start, *end;

    while (maps && fgets(line, sizeof line, maps))
        if ((strstr(line, STAND_IN) || strstr(line, "memfd:pmubroker")) &&
            sscanf(line, "%p-%p", &start, &end) == 2)
            munmap(start, (size_t)((char *)end - (char *)start));
    if (maps)
        fclose(maps);
}

void recorded_discard(struct recorded *recorded)
{
    struct server *server = recorded->server;

    if (server) {
        peers_free_events(&server->peers);
        peers_free_events(&server->context.closing);
        list_init(&server->peers);
        list_init(&server->context.closing);
        server_free(server);
    }
    if (has_stand_ins)
        unmap_stand_ins();
    has_stand_ins = false;
    closefrom(first_free_fd);
    heap_sweep();
}
