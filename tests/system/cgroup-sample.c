/* SPDX-License-Identifier: MIT */
/* The founding case: at a context switch or an exit, a cgroup gets samples of a task outside it. */
#include <fcntl.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/support/harness.h"
#include "tests/support/record_summary.h"

#define IN_CGROUP(name) .scope = PMUC_CGROUP, .cgroup = cgroup_path(name)
#define EVERY_FAULT .events = FAULTS, .sample_period = 1

enum {
    PIDS_MAX = 1 << 22,
};

/* Two processes pass a byte back and forth on CPU 0. Each marks its tasks in a shared table. */
struct rally {
    pid_t players[2];
    volatile uint8_t *is_inside; /* by pid */
};

static void player_run(int in, int out, volatile uint8_t *is_inside, bool inside)
{
    char ball = 0;

    raise(SIGSTOP);
    is_inside[getpid()] = inside;
    for (unsigned turn = 0; (!turn && inside) || read(in, &ball, 1) == 1; turn++) {
        if (turn % 64 == 0) {
            const pid_t child = fork();

            if (child == 0) {
                is_inside[getpid()] = inside;
                _exit(0);
            }
            is_inside[child] = inside;
            waitpid(child, NULL, 0);
        }
        if (write(out, &ball, 1) != 1)
            break;
    }
    _exit(0);
}

static struct rally rally_prepare(void)
{
    struct rally rally = {.is_inside = mmap(NULL, PIDS_MAX, PROT_READ | PROT_WRITE,
                                            MAP_SHARED | MAP_ANONYMOUS, -1, 0)};
    int pipes[2][2];

    cr_assert(pipe2(pipes[0], O_CLOEXEC) == 0 && pipe2(pipes[1], O_CLOEXEC) == 0);
    for (int p = 0; p < 2; p++) {
        rally.players[p] = process_fork();
        if (rally.players[p] == 0)
            player_run(pipes[p][0], pipes[!p][1], rally.is_inside, p == 0);
        cr_assert_gt(waitpid(rally.players[p], NULL, WUNTRACED), 0);
        cgroup_task_bind((struct cgroup_task){.pid = rally.players[p]}, 0);
        cgroup_make(p ? "out" : "in");
        cgroup_move_running(p ? "out" : "in", rally.players[p]);
    }
    rally.is_inside[rally.players[0]] = true;
    return rally;
}

static void rally_start(const struct rally *rally)
{
    kill(rally->players[0], SIGCONT);
    kill(rally->players[1], SIGCONT);
}

/* A child may be sampled before it is marked, and a reaped child's samples have no pid. */
static void rally_check(const struct rally *rally, struct record_summary *summary,
                        struct pmuc_lease *lease)
{
    struct pmuc_record record;

    for (int n = 0; n < 20000 && pmuc_next_record(lease, &record) == 1; n++) {
        record_summary_add(summary, &record);
        if (record.type != PMUC_RECORD_LOST && record.type != PMUC_RECORD_THROTTLED &&
            record.pid != -1 && !rally->is_inside[record.pid])
            WAIT_UNTIL(rally->is_inside[record.pid], "task %d is outside the cgroup", record.pid);
    }
}

SYSTEM_TEST(cgroup_sample, none_of_many_is_an_outside_tasks)
{
    need_cgroups();
    broker_start();

    const uint64_t wanted = machine_is_guest() ? 3000 : 100000;
    const struct rally rally = rally_prepare();
    struct pmuc_lease *lease =
        client_reserve(client_connect(), .events = "cpu-clock,context-switches,page-faults",
                       .sample_frequency = machine_is_guest() ? 1000 : 20000, IN_CGROUP("in"));
    struct pmuc_lease *dense = client_reserve(client_connect(), .events = "context-switches",
                                              .sample_period = 1, IN_CGROUP("in"));
    struct record_summary summary = {0};

    rally_start(&rally);
    while (summary.samples < wanted || !summary.records[PMUC_RECORD_EXIT]) {
        rally_check(&rally, &summary, lease);
        rally_check(&rally, &summary, dense);
        usleep(2000);
    }
    cr_assert_gt(summary.in_kernel, wanted / 2);
}

/* This event fires in the address-space switch, after the next cgroup's events have started. */
#define STRAYING "tlb/tlb_flush"

static uint64_t tracepoint_in_private_mount(void)
{
    const char *path = "/sys/kernel/tracing/events/" STRAYING "/id";

    if (access(path, R_OK) != 0 && unshare(CLONE_NEWNS) == 0 &&
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0)
        mount("none", "/sys/kernel/tracing", "tracefs", 0, NULL);
    if (access(path, R_OK) != 0)
        harness_skip("needs the tracepoint " STRAYING);
    return strtoull(text_of_file(path), NULL, 10);
}

/* The kernel's own samples of the cgroup, in a ring that is never emptied. */
static const struct perf_event_mmap_page *direct_open(uint64_t tracepoint)
{
    struct perf_event_attr attr = {.size = sizeof attr,
                                   .type = PERF_TYPE_TRACEPOINT,
                                   .config = tracepoint,
                                   .sample_period = 1,
                                   .sample_type = PERF_SAMPLE_TID};
    const int directory = open(cgroup_directory("in"), O_RDONLY | O_CLOEXEC);
    const int fd = (int)syscall(SYS_perf_event_open, &attr, directory, 0, -1,
                                PERF_FLAG_PID_CGROUP | PERF_FLAG_FD_CLOEXEC);
    const struct perf_event_mmap_page *page =
        mmap(NULL, 17 * (size_t)getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    cr_assert(page != MAP_FAILED, "%s", strerror(errno));
    return page;
}

static unsigned direct_samples_of(const struct perf_event_mmap_page *page, pid_t pid)
{
    const struct {
        struct perf_event_header header;
        pid_t pid, tid;
    } *samples = (const void *)((const char *)page + page->data_offset);
    const uint64_t head = __atomic_load_n(&page->data_head, __ATOMIC_ACQUIRE);
    unsigned n = 0;

    for (size_t s = 0; s < head / sizeof *samples; s++)
        n += samples[s].pid == pid;
    return n;
}

SYSTEM_TEST(cgroup_sample, the_kernel_gives_outside_samples_and_the_filter_removes_them)
{
    need_cgroups();

    const uint64_t tracepoint = tracepoint_in_private_mount();
    const struct rally rally = rally_prepare();
    struct record_summary summary = {0};

    broker_start();
    struct pmuc_lease *lease = client_reserve(client_connect(), .events = "tlb:tlb_flush",
                                              .sample_period = 1, IN_CGROUP("in"));
    const struct perf_event_mmap_page *direct = direct_open(tracepoint);
    rally_start(&rally);
    while (summary.records[PMUC_RECORD_EXIT] < 4)
        rally_check(&rally, &summary, lease);
    process_kill(rally.players[1]);

    const unsigned strays = direct_samples_of(direct, rally.players[1]);
    if (!strays)
        harness_skip("this kernel does not fire " STRAYING " at a context switch");
    rally_check(&rally, &summary, lease);
    client_read(lease, 0);
    const struct pmuc_lease_info info = cgroup_lease_info(pmuc_lease_id(lease));
    cr_assert_geq(info.samples_withheld + info.samples_lost, strays);
    cr_assert(info.samples_withheld && summary.samples &&
              !record_summary_samples_of(&summary, rally.players[1]));
}

SYSTEM_TEST(cgroup_sample, cgroups_below_are_in_it_however_short_their_lives)
{
    struct record_summary summary = {0};

    need_cgroups();
    broker_start();
    cgroup_make("in");
    cgroup_make("out");

    struct pmuc_lease *lease = client_reserve(client_connect(), EVERY_FAULT, IN_CGROUP("in"));
    cgroup_make("in/new");
    cgroup_make("in/brief");
    cgroup_task_run_once("in/brief", 7);
    cgroup_remove("in/brief");
    cgroup_task_do(cgroup_task_start("in/new"), .faults = 30, .move_to = "out",
                   .faults_after = 500);
    record_summary_gather(&summary, lease);
    cr_assert(summary.samples == 37 && !summary.lost, "%" PRIu64, summary.samples);
}

SYSTEM_TEST(cgroup_sample, its_owner_gets_nothing_of_a_setuid_program_or_another_user)
{
    struct statvfs filesystem;
    struct record_summary summary = {0};

    need_cgroups();
    need_users();
    if (statvfs(".", &filesystem) < 0 || (filesystem.f_flag & ST_NOSUID))
        harness_skip("the scratch directory is mounted nosuid");
    process_run(0, "cp \"$(which loop)\" secret");
    process_run(0, "cp secret loop");
    cr_assert(chown("secret", 65534, 65534) == 0 && chmod("secret", 04755) == 0);
    cgroup_make("in");
    cr_assert_eq(chown(cgroup_directory("in"), ALICE, ALICE), 0);
    broker_start_with("[rule alice]\nusers = 1000\nallow = sampling\n", "");
    fifo_make("start");

    const struct cgroup_task stranger = cgroup_task_start("in");
    const struct process shell = process_start(text(
        "%s sh -c 'read x <start; ./secret 2; ./loop 2; read x <start; true'", as_user(ALICE)));
    const int fifo = fifo_await("start");
    cgroup_move("in", shell.pid);

    struct pmuc_lease *lease =
        client_reserve(client_connect_as(ALICE), EVERY_FAULT, IN_CGROUP("in"));
    struct pmuc_record record;
    pid_t secret = 0, plain = 0;

    cgroup_task_do(stranger, .faults = 10);
    dprintf(fifo, "\n\n");
    cr_assert_eq(process_finish(shell).status, 0);
    while (pmuc_next_record(lease, &record) == 1) {
        cr_assert(record.type != PMUC_RECORD_SAMPLE || record.pid != secret);
        secret = strcmp(record.name, "secret") == 0 ? record.pid : secret;
        plain = strcmp(record.name, "loop") == 0 ? record.pid : plain;
        record_summary_add(&summary, &record);
    }
    assert_lacks(summary.names, "/secret");
    assert_contains(summary.names, "/loop");
    cr_assert(record_summary_samples_of(&summary, plain) &&
              !record_summary_samples_of(&summary, stranger.pid));
    cr_assert_eq(cgroup_lease_info(pmuc_lease_id(lease)).samples_withheld, 0, "it tells of them");

    const struct pmuc_count row = client_read(lease, 0);

    assert_status(row, PMUC_NOT_COUNTED);
    cr_assert(!row.value && !row.raw && row.flags == PMUC_ROW_WITHHELD);
}

SYSTEM_TEST(cgroup_sample, its_owner_gets_nothing_of_a_task_that_changed_hands_outside_it)
{
    struct record_summary summary = {0};

    need_cgroups();
    need_users();
    cgroup_make("in");
    cgroup_make("out");
    cr_assert_eq(chown(cgroup_directory("in"), ALICE, ALICE), 0);
    broker_start_with("[rule alice]\nusers = 1000\nallow = sampling\n", "");

    const struct puppet job = puppet_start_under(as_user(ALICE));

    cgroup_move("in", job.pid);

    struct pmuc_lease *lease =
        client_reserve(client_connect_as(ALICE), EVERY_FAULT, IN_CGROUP("in"));

    puppet_do(job, "child-hit 0 1");
    record_summary_gather(&summary, lease);

    const uint64_t before = summary.samples;

    cr_assert_gt(before, 0);
    kill(broker_pid(), SIGSTOP);
    cgroup_move("out", job.pid);
    puppet_do(job, "dumpable 0");
    cgroup_move("in", job.pid);
    puppet_do(job, "child-hit 0 1");
    puppet_finish(job);
    kill(broker_pid(), SIGCONT);
    record_summary_gather(&summary, lease);
    cr_assert(summary.samples == before && summary.lost);
}
