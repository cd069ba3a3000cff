/* SPDX-License-Identifier: MIT */
/* What a sample can hold besides its address and call chain, and who may have it. */
#include <fcntl.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "tests/support/record_summary.h"
#include "tests/support/restart.h"

#define EVERY_FAULT .events = FAULTS, .sample_period = 1
#define STACKS EVERY_FAULT, .sample_fields = PMUC_SAMPLE_USER_STACK
#define FIELDS_OF(name) .events = (name), .sample_period = 1, .sample_fields = PMUC_SAMPLE_RAW
#define IN_CGROUP .scope = PMUC_CGROUP, .cgroup = cgroup_path("")
#define each_record(record, lease)                                                                 \
    for (struct pmuc_record record; pmuc_next_record(lease, &(record)) == 1;)

#ifdef __x86_64__
enum {
    REG_SP = 7,
    REG_IP = 8
};
#else
enum {
    REG_SP = 31,
    REG_IP = 32
};
#endif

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

static struct pmuc_encoding sampling_of(struct pmuc_lease *lease, size_t index)
{
    struct pmuc_snapshot *snapshot;
    struct pmuc_encoding encoding;

    assert_ok(pmuc_get_sampling(lease, &snapshot));
    cr_assert_eq(pmuc_snapshot_encoding(snapshot, index, &encoding), 1);
    encoding.tracepoint = text("%s", encoding.tracepoint);
    encoding.format = text("%s", encoding.format);
    encoding.header_page = text("%s", encoding.header_page);
    pmuc_snapshot_free(snapshot);
    return encoding;
}

enum {
    OWN_STACK_SIZE = 128 << 10,
};

__attribute__((no_sanitize("address"))) static int spin(void *is_spinning)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    *(volatile bool *)is_spinning = true;
    for (;;)
        continue;
    return 0;
}

static uint8_t stack_byte_at(uint64_t address)
{
    return (uint8_t)(address % 251);
}

/* The child spins on a stack that has a pattern above it, and then an unreadable page. */
SYSTEM_TEST(sample_fields, a_stack_has_the_asked_size_or_as_much_as_there_is)
{
    static const struct {
        uint32_t asked, above, least, most;
    } cases[] = {{0, 100000, 8192, 8192}, {65528, 100000, 65100, 65528}, {8192, 1024, 512, 1200}};
    struct pmuc_conn *conn = start();
    const size_t page = (size_t)getpagesize();
    uint8_t *stack = mmap(NULL, OWN_STACK_SIZE + page, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    volatile bool *is_spinning =
        mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    cr_assert(stack != MAP_FAILED && mprotect(stack + OWN_STACK_SIZE, page, PROT_NONE) == 0);
    for (size_t at = 0; at < OWN_STACK_SIZE; at++)
        stack[at] = stack_byte_at((uintptr_t)stack + at);
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
        uint8_t *top = stack + OWN_STACK_SIZE - cases[c].above;
        const pid_t child = clone(spin, top, SIGCHLD, (bool *)&is_spinning[c]);

        WAIT_UNTIL(is_spinning[c], "the child does not start");
        struct pmuc_lease *lease =
            client_reserve(conn, .events = "cpu-clock:u", .pid = child, .sample_frequency = 1000,
                           .sample_fields = PMUC_SAMPLE_USER_STACK | PMUC_SAMPLE_CALLCHAIN,
                           .stack_size = cases[c].asked);
        struct pmuc_record sample;

        for (int n = 0; n < 5; n++) {
            WAIT_UNTIL(pmuc_next_record(lease, &sample) == 1, "no sample comes");
            cr_assert(sample.type == PMUC_RECORD_SAMPLE && !sample.n_callchain);
            cr_assert_eq(sample.user_regs_abi, PERF_SAMPLE_REGS_ABI_64);
            cr_assert_eq(sample.user_regs[REG_IP], sample.ip);
            cr_assert(sample.user_stack_size >= cases[c].least &&
                          sample.user_stack_size <= cases[c].most,
                      "case %zu: %u bytes", c, sample.user_stack_size);

            const uint64_t sp = sample.user_regs[REG_SP];
            uint64_t at = (uintptr_t)top - sp;
            while (at < sample.user_stack_size && sample.user_stack[at] == stack_byte_at(sp + at))
                at++;
            cr_assert_eq(at, sample.user_stack_size);
        }
        cr_assert_eq(sample.n_user_regs,
                     (unsigned)__builtin_popcountll(sampling_of(lease, 0).user_regs));
        process_kill(child);
        assert_ok(pmuc_release(lease));
    }
}

SYSTEM_TEST(sample_fields, the_default_ring_holds_a_tenth_of_a_second_of_stacks)
{
    const struct cgroup_task task = start_cgroup_task();
    struct pmuc_conn *conn = start();
    struct pmuc_lease *lease = client_reserve(conn, STACKS, .pid = task.pid);
    struct pmuc_lease *small = client_reserve(conn, STACKS, .pid = task.pid, .ring_size = 65536);
    struct record_summary all = {0}, some = {0};

    cgroup_task_bind(task, 0);
    process_suspend(broker_pid());
    cgroup_task_do(task, .faults = 400);
    kill(broker_pid(), SIGCONT);
    record_summary_gather(&all, lease);
    record_summary_gather(&some, small);
    cr_assert(all.samples == 400 && !all.lost, "%" PRIu64, all.samples);
    cr_assert(some.samples && some.samples < 8 && some.lost);
}

SYSTEM_TEST(sample_fields, terms_override_the_request_for_their_event)
{
    const struct cgroup_task task = start_cgroup_task();
    struct pmuc_lease *lease =
        client_reserve(start(), .pid = task.pid, .sample_period = 10,
                       .sample_fields = PMUC_SAMPLE_CALLCHAIN | PMUC_SAMPLE_CGROUP,
                       .events = "page-faults/period=25,call-graph=dwarf,stack-size=60/u,"
                                 "minor-faults/max-stack=1/u,major-faults/freq=7,call-graph=no/u");
    unsigned samples[3] = {0};
    struct stat cgroup;

    cr_assert_eq(stat(cgroup_directory(""), &cgroup), 0);
    cgroup_task_bind(task, 0);
    cgroup_task_do(task, .faults = 100);
    each_record(sample, lease)
    {
        cr_assert_eq(sample.period, sample.event ? 10 : 25);
        cr_assert_eq(sample.user_stack_size, sample.event ? 0 : 64);
        cr_assert_eq(sample.cgroup_id, cgroup.st_ino);
        cr_assert(!sample.event || sample.n_callchain == 2);
        samples[sample.event]++;
    }
    cr_assert(samples[0] == 4 && samples[1] == 10);
    const struct pmuc_encoding last = sampling_of(lease, 2);
    cr_assert(last.sample_frequency == 7 && !last.sample_period &&
              last.sample_fields == PMUC_SAMPLE_CGROUP);
}

/* Returns how many samples came. Each must have `step` more of both events than the last. */
static unsigned group_samples_check(struct pmuc_lease *lease, uint64_t step, uint64_t *total)
{
    unsigned n = 0;

    each_record(sample, lease)
    {
        cr_assert(sample.type == PMUC_RECORD_SAMPLE && !sample.event && sample.n_counts == 2 &&
                  sample.counter_id);
        cr_assert(sample.counts[0].event == 0 && sample.counts[1].event == 1);
        *total += step;
        cr_assert_eq(sample.counts[0].value, *total);
        /* The fault that is being sampled is not yet a minor one. */
        cr_assert_eq(sample.counts[1].value, *total - 1);
        n++;
    }
    return n;
}

#define FAULT_GROUP .events = "{page-faults,minor-faults}:uS", .sample_period = 10

RESTART_TEST(sample_fields, only_the_leader_samples_with_its_groups_counts_through_a_restart)
{
    const struct cgroup_task task = start_cgroup_task();
    struct pmuc_conn *conn = restart_broker_start("");
    struct pmuc_lease *lease =
        client_reserve(conn, FAULT_GROUP, .pid = task.pid, .flags = PMUC_NO_INHERIT);
    struct pmuc_lease *stacks =
        client_reserve(conn, .events = "minor-faults/call-graph=dwarf,stack-size=512,period=20/u",
                       .sample_frequency = 1, .pid = task.pid);
    uint64_t total = 0;
    unsigned n_stacks = 0;

    cgroup_task_bind(task, 0);
    cgroup_task_do(task, .faults = 50);
    restart_by(way);
    cgroup_task_do(task, .faults = 50);
    cr_assert_eq(group_samples_check(lease, 10, &total), 10);
    assert_exact(lease, 1, 100);
    cr_assert(!sampling_of(lease, 1).sample_period &&
              sampling_of(lease, 0).sample_fields == PMUC_SAMPLE_COUNTS);
    each_record(sample, stacks) n_stacks += sample.user_stack_size == 512 && sample.period == 20;
    cr_assert_eq(n_stacks, 5);
}

SYSTEM_TEST(sample_fields, a_child_has_group_counts_of_its_own_or_the_kernel_is_too_old)
{
    struct pmuc_conn *conn = start();
    const struct puppet job = puppet_start();
    struct pmuc_lease *lease;
    uint64_t last = 0, n = 0;

    puppet_do(job, "cpu 0");
    const int result = pmuc_reserve(conn, &PMUC_REQUEST(FAULT_GROUP, .pid = job.pid), &lease);
    if (result == -EOPNOTSUPP) {
        assert_contains(pmuc_last_error(), "--no-inherit");
        return;
    }
    assert_ok(result);
    puppet_do(job, "child-burn 1");
    each_record(sample, lease)
    {
        if (sample.type != PMUC_RECORD_SAMPLE || sample.pid == job.pid)
            continue;
        cr_assert((sample.flags & PMUC_TASK_COUNTS) && sample.n_counts == 2);
        cr_assert(sample.counts[0].value > last && sample.counts[0].value <= last + 10);
        last = sample.counts[0].value;
        n++;
    }
    cr_assert_gt(n, 0);
}

SYSTEM_TEST(sample_fields, core_events_are_read_in_their_leaders_samples_within_a_pack)
{
    need_guest();

    struct pmuc_lease *lease = client_reserve(
        start(),
        .events = text("{instructions,cycles,page-faults}:uS,%s", distinct_events(0, 2 * COUNTERS)),
        .sample_period = 500000, .flags = PMUC_NO_INHERIT, .cpus = "0");
    unsigned n = 0;

    while (n < 10) {
        loop_run(2000000);
        each_record(sample, lease)
        {
            if (sample.type != PMUC_RECORD_SAMPLE || sample.event > 2)
                continue;
            cr_assert(!sample.event && sample.n_counts == 3 && sample.counts[2].event == 2);
            cr_assert(sample.counts[0].value >= 500000 &&
                      sample.counts[1].value > sample.counts[0].value);
            n++;
        }
    }
}

SYSTEM_TEST(sample_fields, only_whole_cpus_name_the_other_task_of_a_switch_or_a_new_cgroup)
{
    const struct cgroup_task task = start_cgroup_task();
    struct pmuc_conn *conn = start();
    static const enum pmuc_scope scopes[] = {PMUC_PROCESS, PMUC_CGROUP, PMUC_SYSTEM};

    for (size_t s = 0; s < 3; s++) {
        struct pmuc_lease *lease =
            client_reserve(conn, .events = "dummy:u", .sample_period = 1, .scope = scopes[s],
                           .pid = s ? 0 : task.pid, .cgroup = s == 1 ? cgroup_path("") : NULL,
                           .sample_fields = PMUC_SAMPLE_SWITCHES | PMUC_SAMPLE_CGROUP);
        const char *made = cgroup_make(text("new%zu", s));
        unsigned ins = 0, sleeps = 0, cgroups = 0;

        cgroup_task_do(task, .faults = 1);
        process_await_sleep(task.pid);
        assert_ok(pmuc_stop(lease)); /* or each fetch would cause more switches to fetch */
        each_record(record, lease)
        {
            cgroups += record.type == PMUC_RECORD_CGROUP && strstr(record.name, made);
            if (record.type != PMUC_RECORD_SWITCH || (s == 2 && record.tid != task.pid))
                continue;
            cr_assert(record.tid == task.pid && (record.other_tid >= 0) == (s == 2));
            ins += !record.flags;
            sleeps += record.flags == PMUC_SWITCH_OUT;
        }
        cr_assert(ins && sleeps && cgroups == (s == 2), "scope %zu", s);
        assert_ok(pmuc_release(lease));
    }
}

static bool kernel_has_build_ids(void)
{
    return strverscmp(text_of_file("/proc/sys/kernel/osrelease"), "5.12") > 0;
}

SYSTEM_TEST(sample_fields, a_mapping_has_its_build_id_or_its_inode)
{
    struct pmuc_conn *conn = start();
    struct pmuc_lease *leases[3];
    const int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    struct stat file;
    char head[4096];

    for (size_t l = 0; l < 3; l++)
        leases[l] = client_reserve(conn, .events = "dummy:u", .sample_period = 1,
                                   .sample_fields = l == 1 ? PMUC_SAMPLE_BUILD_IDS : 0);
    cr_assert(fstat(fd, &file) == 0 && read(fd, head, sizeof head) == sizeof head);
    cr_assert_neq(mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0), MAP_FAILED);
    for (size_t l = 0; l < 3; l++) {
        struct pmuc_record mapping;

        cr_assert(pmuc_next_record(leases[l], &mapping) == 1 &&
                  mapping.type == PMUC_RECORD_MAPPING);
        assert_contains(mapping.name, "system");
        if (mapping.data_size)
            cr_assert(l == 1 && mapping.data_size == 20 &&
                      memmem(head, sizeof head, mapping.data, 20));
        else
            cr_assert((l != 1 || !kernel_has_build_ids()) && mapping.inode == file.st_ino);
    }
}

SYSTEM_TEST(sample_fields, a_tracepoint_has_its_fields_and_their_format)
{
    need_tracepoints();

    const struct puppet job = puppet_start();
    struct pmuc_lease *lease = client_reserve(
        start(), .events = "cpu-clock:u,syscalls:sys_exit_getppid,sched:sched_stat_runtime",
        .pid = job.pid, .sample_frequency = 100,
        .sample_fields = PMUC_SAMPLE_RAW | PMUC_SAMPLE_EVERY_HIT);
    const struct pmuc_encoding call = sampling_of(lease, 1);
    unsigned calls = 0, weighted = 0;

    cr_assert(call.sample_period == 1 && sampling_of(lease, 0).sample_frequency == 100);
    cr_assert_str_eq(call.tracepoint, "syscalls:sys_exit_getppid");
    assert_contains(call.format, text("ID: %" PRIu64 "\n", call.config));
    assert_contains(call.format, "ret;\toffset:16;");
    assert_contains(call.header_page, "commit");
    puppet_do(job, "getppid 7");
    process_await_sleep(job.pid);
    each_record(sample, lease)
    {
        int64_t result;

        cr_assert(!sample.lost && (sample.event ? sample.data_size % 8 == 4 : !sample.data_size));
        weighted += sample.event == 2 && sample.period > 1;
        if (sample.event != 1)
            continue;
        memcpy(&result, sample.data + 16, sizeof result);
        calls += result == getpid();
    }
    cr_assert(calls == 7 && weighted);
}

SYSTEM_TEST(sample_fields, a_tracepoints_fields_need_the_rights_that_cover_them)
{
    need_users();
    need_tracepoints();
    broker_start_with("[defaults]\nallow = sampling tracepoints\n"
                      "[rule bob]\nusers = 1001\nallow = any-task\n"
                      "[rule carol]\nusers = 1002\nallow = any-task kernel\n",
                      "");

    const pid_t pid = puppet_start_under(as_user(ALICE)).pid;
    struct pmuc_conn *alice = client_connect_as(ALICE), *bob = client_connect_as(BOB);
#define SWITCH FIELDS_OF("sched:sched_switch"), .pid = pid
#define CALL FIELDS_OF("syscalls:sys_enter_write"), .pid = pid
    assert_refused(client_ask(alice, SWITCH), -EACCES, "'any-task' and 'kernel'");
    assert_refused(client_ask(bob, SWITCH), -EACCES, "'any-task' and 'kernel'");
    assert_refused(client_ask(bob, CALL), -EACCES, "'any-task' and 'kernel'");
    assert_ok(client_ask(alice, CALL));
    assert_ok(client_ask(client_connect_as(CAROL), SWITCH));
}

/* Runs as pid 1 of a namespace. Returns the step that failed. */
static int sample_fields_from_a_namespace(void)
{
    struct pmuc_lease *lease;
    struct pmuc_record sample;
    struct pmuc_conn *conn;
    pid_t common_pid;

    if (pmuc_connect(NULL, &conn) || client_ask(conn, FIELDS_OF("sched:sched_switch")) != -EACCES ||
        !strstr(pmuc_last_error(), "namespace"))
        return 1;
    if (pmuc_reserve(conn, &PMUC_REQUEST(FIELDS_OF("syscalls:sys_enter_getppid")), &lease) ||
        getppid() || pmuc_next_record(lease, &sample) != 1)
        return 2;
    memcpy(&common_pid, sample.data + 4, sizeof common_pid);
    return common_pid == 1 ? 0 : 3;
}

SYSTEM_TEST(sample_fields, no_field_has_a_pid_from_outside_the_clients_namespace)
{
    need_root();
    need_tracepoints();
    broker_start_with("[rule root]\nusers = 0\nallow = sampling tracepoints any-task kernel\n", "");

    const pid_t founder = process_fork();
    if (founder == 0) {
        int status;

        if (unshare(CLONE_NEWPID) < 0)
            _exit(100);
        if (fork() == 0)
            _exit(sample_fields_from_a_namespace());
        _exit(wait(&status) > 0 && WIFEXITED(status) ? WEXITSTATUS(status) : 101);
    }
    assert_returns(process_reap(founder), 0);
}

SYSTEM_TEST(sample_fields, the_stacks_and_counts_of_other_users_need_rights)
{
    need_users();

    const struct cgroup_task stranger = start_cgroup_task();
    broker_start_with("[defaults]\nallow = sampling\n"
                      "[rule bob]\nusers = 1001\nallow = any-task any-cgroup system\n"
                      "[rule carol]\nusers = 1002\nallow = any-task kernel\n",
                      "");
    struct pmuc_conn *alice = client_connect_as(ALICE), *bob = client_connect_as(BOB);
    struct record_summary summary = {0};

    assert_ok(client_ask(bob, EVERY_FAULT, .pid = stranger.pid));
    assert_ok(client_ask(bob, STACKS, .pid = puppet_start_under(as_user(BOB)).pid));
    assert_ok(client_ask(client_connect_as(CAROL), STACKS, .pid = stranger.pid));
    assert_refused(client_ask(bob, STACKS, .pid = stranger.pid), -EACCES, "'kernel'");
    assert_refused(client_ask(bob, .events = "cpu-clock/call-graph=dwarf/u", .sample_frequency = 1,
                              .pid = stranger.pid),
                   -EACCES, "'kernel'");
    assert_refused(client_ask(bob, STACKS, .scope = PMUC_SYSTEM), -EACCES, "'kernel'");
    assert_refused(client_ask(bob, STACKS, IN_CGROUP), -EACCES, "'kernel'");

    cr_assert_eq(chown(cgroup_directory(""), BOB, BOB), 0);
    struct pmuc_lease *lease = client_reserve(bob, STACKS, IN_CGROUP);
    cgroup_task_do(stranger, .faults = 10);
    record_summary_gather(&summary, lease);
    cr_assert_eq(summary.samples, 0);

    cr_assert_eq(chown(cgroup_directory(""), ALICE, ALICE), 0);
    assert_refused(client_ask(alice, FAULT_GROUP, IN_CGROUP), -EACCES, "'any-cgroup'");
    assert_ok(client_ask(bob, FAULT_GROUP, IN_CGROUP));
}

SYSTEM_TEST(sample_fields, what_cannot_be_followed_is_refused)
{
    struct pmuc_conn *conn = start();
    struct pmuc_snapshot *snapshot;

    assert_refused(client_ask(conn, STACKS, .stack_size = 65536), -EINVAL, "65528");
    assert_refused(client_ask(conn, STACKS, .stack_size = 12), -EINVAL, "multiple of 8");
    assert_refused(client_ask(conn, STACKS, .ring_size = 100000), -EINVAL, "power of two");
    assert_refused(client_ask(conn, STACKS, .ring_size = 16384), -EINVAL, "at least 32 KiB");
    assert_ok(client_ask(conn, STACKS, .ring_size = 32768));
    assert_refused(
        client_ask(conn, EVERY_FAULT, .sample_fields = PMUC_SAMPLE_CALLCHAIN, .max_stack = 1000),
        -EINVAL, "perf_event_max_stack");
    assert_refused(client_ask(conn, .events = "{cs:u,faults:uS}", .sample_period = 1), -EINVAL,
                   "lead its group");
    assert_refused(
        client_ask(conn, .events = "faults:u,faults/call-graph=fp/u", .sample_period = 1), -EINVAL,
        "same terms");
    assert_refused(client_ask(conn, .events = "{faults,mem:0x1000:w}:uS", .sample_period = 1),
                   -EOPNOTSUPP, "out of the braces");
    assert_refused(pmuc_get_sampling(client_reserve(conn, .events = FAULTS), &snapshot), -EINVAL,
                   "takes no samples");
}
