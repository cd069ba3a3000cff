/* SPDX-License-Identifier: MIT */
/* Sampling leases, through the library. Page faults give exact numbers of samples. */
#include <fcntl.h>
#include <sched.h>
#include <sys/wait.h>

#include "tests/support/harness.h"
#include "tests/support/record_summary.h"

#define EVERY_FAULT .events = FAULTS, .sample_period = 1
#define ALICE_SAMPLES "[rule alice]\nusers = 1000\nallow = sampling\n"

/* Takes exactly that many page faults, provided that it has run before. */
static void take_faults(unsigned times)
{
    static volatile char *page;

    if (!page)
        page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    while (times--) {
        *page = 1;
        madvise((char *)page, 1, MADV_DONTNEED);
    }
}

static struct record_summary record_summary_of(struct pmuc_lease *lease)
{
    struct record_summary summary = {0};

    record_summary_gather(&summary, lease);
    return summary;
}

static struct pmuc_conn *start(void)
{
    need_counting();
    broker_start_for_sampling("");
    return client_connect();
}

static struct cgroup_task start_cgroup_task(void)
{
    need_cgroups();
    return cgroup_task_start("");
}

SYSTEM_TEST(sampling, a_period_takes_one_in_so_many_in_every_scope)
{
    const struct cgroup_task task = start_cgroup_task();
    struct pmuc_conn *conn = start();
    static const enum pmuc_scope scopes[] = {PMUC_PROCESS, PMUC_THREAD, PMUC_CGROUP, PMUC_SYSTEM};

    cgroup_task_bind(task, 0);
    for (size_t s = 0; s < 4; s++) {
        struct pmuc_lease *lease =
            client_reserve(conn, .events = FAULTS, .sample_period = s < 3 ? 10 : 1,
                           .scope = scopes[s], .pid = s < 2 ? task.pid : 0,
                           .cgroup = scopes[s] == PMUC_CGROUP ? cgroup_path("") : NULL);

        cgroup_task_do(task, .faults = 1000);
        const struct record_summary summary = record_summary_of(lease);
        cr_assert_eq(record_summary_samples_of(&summary, task.pid), s < 3 ? 100 : 1000,
                     "scope %zu: %" PRIu64, s, record_summary_samples_of(&summary, task.pid));
        if (s < 3) {
            cr_assert_eq(summary.periods, 1000);
            assert_exact(lease, 0, 1000);
        }
        assert_ok(pmuc_release(lease));
    }
}

SYSTEM_TEST(sampling, a_frequency_follows_children_with_their_names_and_chains)
{
    struct pmuc_conn *conn = start();
    struct pmuc_lease *lease =
        client_reserve(conn, .events = "cpu-clock:u", .sample_frequency = 2000,
                       .sample_fields = PMUC_SAMPLE_CALLCHAIN);
    const struct puppet child = puppet_start();
    struct record_summary summary = {0};
    struct pmuc_record record;
    uint64_t chains = 0;

    while (record_summary_samples_of(&summary, child.pid) < 20) {
        puppet_do(child, "loop 2000000");
        while (pmuc_next_record(lease, &record) == 1) {
            record_summary_add(&summary, &record);
            chains += record.n_callchain > 1 && record.callchain[1] == record.ip;
        }
    }
    cr_assert_eq(chains, summary.samples);
    cr_assert_eq(summary.periods, summary.samples * 500000);
    puppet_finish(child);
    record_summary_gather(&summary, lease);
    cr_assert(summary.records[PMUC_RECORD_FORK] && summary.records[PMUC_RECORD_EXIT] &&
              !summary.lost);
    cr_assert(summary.records[PMUC_RECORD_COMMAND]);
    assert_contains(summary.names, "/puppet\n");
}

SYSTEM_TEST(sampling, each_sample_names_its_event_when_leases_listen_to_the_same_one)
{
    const struct cgroup_task task = start_cgroup_task();
    struct pmuc_conn *conn = start();
    struct pmuc_lease *leases[2];

    for (size_t l = 0; l < 2; l++)
        leases[l] = client_reserve(conn, .events = "{major-faults:u,minor-faults:u}," FAULTS,
                                   .sample_period = 1, .pid = task.pid);
    cgroup_task_do(task, .faults = 100);
    for (size_t l = 0; l < 2; l++) {
        const struct record_summary summary = record_summary_of(leases[l]);

        cr_assert(summary.by_event[1] == 100 && summary.by_event[2] == 100 &&
                  summary.samples == 200);
        assert_exact(leases[l], 1, 100);
    }
}

SYSTEM_TEST(sampling, a_stopped_lease_takes_none)
{
    const struct cgroup_task task = start_cgroup_task();
    struct pmuc_lease *lease =
        client_reserve(start(), EVERY_FAULT, .pid = task.pid, .flags = PMUC_STOPPED);

    cgroup_task_do(task, .faults = 1);
    assert_ok(pmuc_start(lease));
    cgroup_task_do(task, .faults = 20);
    assert_ok(pmuc_stop(lease));
    cgroup_task_do(task, .faults = 300);
    cr_assert_eq(record_summary_of(lease).samples, 20);
}

SYSTEM_TEST(sampling, a_slow_reader_loses_only_its_own_and_is_told_how_many)
{
    const struct cgroup_task task = start_cgroup_task();
    struct pmuc_conn *conn = start();
    struct pmuc_lease *slow =
        client_reserve(conn, EVERY_FAULT, .pid = task.pid, .buffer_size = 65536);
    struct pmuc_lease *other = client_reserve(conn, EVERY_FAULT, .pid = task.pid);
    struct record_summary all = {0};

    for (int round = 0; round < 4; round++) {
        cgroup_task_do(task, .faults = 1000);
        record_summary_gather(&all, other);
    }
    const struct record_summary some = record_summary_of(slow);
    cr_assert(all.samples == 4000 && !all.lost);
    cr_assert(some.lost && some.samples + some.lost == 4000);
    cr_assert_eq(cgroup_lease_info(pmuc_lease_id(slow)).samples_lost, some.lost);
}

SYSTEM_TEST(sampling, records_are_announced_though_reads_keep_the_rings_empty)
{
    struct pmuc_conn *conn = start();
    struct pmuc_lease *lease = client_reserve(conn, EVERY_FAULT, .buffer_size = 65536);

    for (int round = 0; round < 20; round++) {
        take_faults(10);
        client_read(lease, 0);
    }
    client_await(lease, conn, PMUC_RECORDS);
}

SYSTEM_TEST(sampling, an_adopter_is_told_of_records_that_the_last_owner_left)
{
    const struct cgroup_task task = start_cgroup_task();
    struct pmuc_conn *conn = start(), *first;
    struct pmuc_lease *lease;

    assert_ok(pmuc_connect(NULL, &first));
    lease = client_reserve(first, EVERY_FAULT, .pid = task.pid, .buffer_size = 65536,
                           .lifetime = PMUC_FAMILY);
    const uint64_t id = pmuc_lease_id(lease);
    cgroup_task_do(task, .faults = 1000);
    client_await(lease, first, PMUC_RECORDS);
    pmuc_disconnect(first);
    WAIT_UNTIL(pmuc_adopt(conn, id, &lease) == 0, "the lease keeps its owner");
    cgroup_task_do(task, .faults = 1000);
    client_await(lease, conn, PMUC_RECORDS);
}

SYSTEM_TEST(sampling, what_the_kernel_drops_is_told_once_and_at_the_very_end_too)
{
    const struct cgroup_task task = start_cgroup_task();
    struct pmuc_conn *conn = start();
    struct pmuc_lease *lease = client_reserve(conn, EVERY_FAULT, .pid = task.pid);

    cgroup_task_bind(task, 0);
    for (int round = 0; round < 2; round++) {
        process_suspend(broker_pid());
        cgroup_task_do(task, .faults = 15000, .exits = round);
        kill(broker_pid(), SIGCONT);
        if (round)
            client_await(lease, conn, PMUC_ENDED);
        const struct record_summary summary = record_summary_of(lease);
        cr_assert(summary.lost && summary.samples + summary.lost == 15000, "%" PRIu64 " + %" PRIu64,
                  summary.samples, summary.lost);
    }
}

SYSTEM_TEST(sampling, a_child_that_was_born_on_another_cpu_is_sampled)
{
    need_two_cpus();

    struct pmuc_conn *conn = start();
    const struct cgroup_task self = {.pid = getpid()};

    cgroup_task_bind(self, 1);
    struct pmuc_lease *lease = client_reserve(conn, EVERY_FAULT, .cpus = "0");
    const pid_t child = process_fork();
    if (child == 0) {
        cpu_set_t first = {0};

        CPU_SET(0, &first);
        sched_setaffinity(0, sizeof first, &first);
        take_faults(50);
        _exit(0);
    }
    cr_assert_eq(process_reap(child), 0);
    const struct record_summary summary = record_summary_of(lease);
    cr_assert_geq(record_summary_samples_of(&summary, child), 50);
}

SYSTEM_TEST(sampling, policy_grants_the_right_and_limits_rate_and_memory)
{
    need_users();
    broker_start_with(ALICE_SAMPLES "max_sample_rate = 1000\nmax_memory = 24M\n", "");

    const struct puppet job = puppet_start_under(as_user(ALICE));
    struct pmuc_conn *alice = client_connect_as(ALICE);
#define CLOCK .events = "cpu-clock:u", .pid = job.pid, .cpus = "0"
    assert_refused(client_ask(client_connect_as(BOB), CLOCK, .sample_frequency = 1), -EACCES,
                   "'sampling'");
    assert_ok(client_ask(alice, CLOCK, .sample_frequency = 1000));
    assert_refused(client_ask(alice, CLOCK, .sample_frequency = 1001), -EDQUOT, "max_sample_rate");
    assert_refused(client_ask(alice, CLOCK, .sample_period = 999000), -EDQUOT, "max_sample_rate");
    assert_refused(client_ask(alice, CLOCK, .sample_frequency = 1, .buffer_size = 24 << 20),
                   -EDQUOT, "max_memory");
    assert_refused(client_ask(client_connect(), CLOCK, .sample_frequency = 1000000000), -EINVAL,
                   "perf_event_max_sample_rate");
}

SYSTEM_TEST(sampling, whole_cpus_need_the_right_to_any_task)
{
    need_users();
    need_cpu_scope();
    broker_start_with("[defaults]\nallow = sampling system\n"
                      "[rule alice]\nusers = 1000\nallow = any-task\n",
                      "");
    assert_refused(client_ask(client_connect_as(BOB), EVERY_FAULT, .scope = PMUC_SYSTEM), -EACCES,
                   "'any-task'");
    assert_ok(client_ask(client_connect_as(ALICE), EVERY_FAULT, .scope = PMUC_SYSTEM));
}

SYSTEM_TEST(sampling, kernel_addresses_need_their_right)
{
    need_users();
    need_cpu_scope();
    broker_start_with(ALICE_SAMPLES, "");

    const struct puppet job = puppet_start_under(as_user(ALICE));
    const struct pmuc_request request =
        PMUC_REQUEST(.events = "context-switches", .pid = job.pid, .sample_period = 1,
                     .sample_fields = PMUC_SAMPLE_CALLCHAIN | PMUC_SAMPLE_ADDRESS);
    struct pmuc_lease *alices = client_reserve_request(client_connect_as(ALICE), &request);
    struct pmuc_lease *roots = client_reserve_request(client_connect(), &request);

    puppet_do(job, "nap 5");
    const struct record_summary alice = record_summary_of(alices), root = record_summary_of(roots);
    cr_assert(root.in_kernel && root.kernel_addresses > root.in_kernel);
    cr_assert(alice.in_kernel && !alice.kernel_addresses);
}

/* Runs as pid 1 of a namespace, whose first child is pid 2. Returns the step that failed. */
static int sample_from_a_namespace(void)
{
    const struct pmuc_request requests[] = {
        PMUC_REQUEST(EVERY_FAULT),
        PMUC_REQUEST(EVERY_FAULT, .scope = PMUC_CGROUP, .cgroup = cgroup_path(""))};
    struct pmuc_lease *leases[2];
    struct pmuc_record record;
    struct pmuc_conn *conn;

    const bool is_refused = pmuc_connect(NULL, &conn) ||
                            pmuc_reserve(conn, &requests[0], &leases[0]) ||
                            pmuc_reserve(conn, &requests[1], &leases[1]);
    if (fork() == 0) {
        take_faults(20);
        raise(SIGSTOP);
    }
    waitpid(2, NULL, WUNTRACED);
    close(open("leased", O_WRONLY));
    close(open("done", O_WRONLY));
    if (is_refused) {
        dprintf(STDERR_FILENO, "%s\n", pmuc_last_error());
        return 1;
    }
    for (int l = 0; l < 2; l++) {
        unsigned by_pid[3] = {0};

        while (pmuc_next_record(leases[l], &record) == 1) {
            if (record.pid != record.tid || record.pid < 0 || record.pid > 2 ||
                (record.type == PMUC_RECORD_FORK && record.parent_pid != 1))
                return 2 + l;
            by_pid[record.pid]++;
        }
        if (by_pid[2] < 20 || (l ? by_pid[0] < 30 : by_pid[0] > 0))
            return 4 + l;
    }
    return 0;
}

SYSTEM_TEST(sampling, tasks_are_numbered_as_in_the_clients_namespace)
{
    const struct cgroup_task outsider = start_cgroup_task();

    broker_start_with("[rule root]\nusers = 0\nallow = own-tasks sampling any-cgroup\n", "");
    fifo_make("leased");
    fifo_make("done");

    const pid_t founder = process_fork();
    if (founder == 0) {
        int status;

        raise(SIGSTOP);
        if (unshare(CLONE_NEWPID) < 0)
            _exit(100);
        if (fork() == 0)
            _exit(sample_from_a_namespace());
        _exit(wait(&status) > 0 && WIFEXITED(status) ? WEXITSTATUS(status) : 101);
    }
    cr_assert_eq(waitpid(founder, NULL, WUNTRACED), founder);
    cgroup_move_running("", founder);
    kill(founder, SIGCONT);
    close(open("leased", O_RDONLY));
    cgroup_task_do(outsider, .faults = 30);
    close(open("done", O_RDONLY));
    assert_returns(process_reap(founder), 0);
}

SYSTEM_TEST(sampling, core_counters_are_admitted_and_shared_as_for_counting)
{
    need_guest();

    struct pmuc_conn *conn = start();
    struct pmuc_lease *pins = client_reserve(conn, .events = distinct_events(0, COUNTERS),
                                             .scope = PMUC_SYSTEM, .mode = PMUC_PINNED);
    struct record_summary summary = {0};

    assert_refused(client_ask(conn, .events = GENERAL_INSTRUCTIONS, .scope = PMUC_SYSTEM,
                              .sample_period = 200000, .mode = PMUC_PINNED),
                   -EBUSY, "counters");
    assert_ok(pmuc_release(pins));
    client_reserve(conn, .events = distinct_events(0, 2 * COUNTERS), .scope = PMUC_SYSTEM,
                   .weight = 4);

    struct pmuc_lease *lease = client_reserve(conn, .events = GENERAL_INSTRUCTIONS,
                                              .scope = PMUC_SYSTEM, .sample_period = 200000);
    while (record_summary_samples_of(&summary, getpid()) < 20 ||
           client_read(lease, 0).status != PMUC_SCALED) {
        loop_run(2000000);
        record_summary_gather(&summary, lease);
    }
    cr_assert(!summary.lost && summary.periods <= client_read(lease, 0).raw);
}

SYSTEM_TEST(sampling, descriptors_and_rings_are_all_returned)
{
    struct pmuc_conn *conn = start();
    const char *maps = text("/proc/%d/maps", broker_pid());
    struct pmuc_lease *lease = client_reserve(conn, EVERY_FAULT);

    take_faults(10);
    cr_assert_geq(record_summary_of(lease).samples, 10);
    assert_contains(text_of_file(maps), "perf_event");
    assert_ok(pmuc_release(lease));
    WAIT_UNTIL(broker_descriptors("[perf_event]") == 0, "the broker keeps events");
    assert_lacks(text_of_file(maps), "perf_event");
}

SYSTEM_TEST(sampling, however_a_lease_ends_its_last_samples_arrive_and_its_rings_go)
{
    enum {
        BY_REVOKE,
        BY_RELOAD,
        BY_EXIT,
        BY_REMOVAL,
        WAYS
    };

    need_users();
    need_cgroups();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    for (int way = 0; way < WAYS; way++) {
        const char *name = text("way%d", way);

        cgroup_make(name);
        const struct cgroup_task task = cgroup_task_start(name);
        text_to_file("broker.conf",
                     "[rule bob]\nusers = 1001\nallow = sampling any-task any-cgroup\n");
        assert_ok(pmuc_reload(conn));
        struct pmuc_conn *bob = client_connect_as(BOB);
        struct pmuc_lease *lease =
            client_reserve(bob, EVERY_FAULT, .refresh_ns = 1000000000,
                           .scope = way == BY_EXIT ? PMUC_PROCESS : PMUC_CGROUP,
                           .pid = way == BY_EXIT ? task.pid : 0,
                           .cgroup = way == BY_EXIT ? NULL : cgroup_path(name));

        cgroup_task_do(task, .faults = 50);
        if (way == BY_REVOKE)
            assert_ok(pmuc_revoke(conn, pmuc_lease_id(lease)));
        if (way == BY_RELOAD) {
            text_to_file("broker.conf", "");
            assert_ok(pmuc_reload(conn));
        }
        process_kill(task.pid);
        if (way == BY_REMOVAL)
            cgroup_remove(name);
        client_await(lease, bob, way < BY_EXIT ? PMUC_REVOKED : PMUC_ENDED);
        cr_assert_eq(record_summary_of(lease).samples, 50, "way %d", way);
        /* The rings that tracked a process outlast its lease for a moment. */
        if (way == BY_EXIT)
            WAIT_UNTIL(broker_descriptors("[perf_event]") == 0, "the broker keeps events");

        /* The rings of fork and exit records outlast a task lease by a moment. */
        if (way == BY_EXIT)
            WAIT_UNTIL(broker_descriptors("[perf_event]") == 0, "the broker keeps events");

        const char *maps = text_of_file(text("/proc/%d/maps", broker_pid()));
        assert_lacks(maps, "perf_event");
        assert_lacks(maps, "memfd:pmuclient");
    }
}
