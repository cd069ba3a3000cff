/* SPDX-License-Identifier: MIT */
#include <fcntl.h>
#include <ftw.h>
#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <mntent.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/support/harness.h"

static const char *top;     /* the test's own cgroup's directory */
static const char *top_end; /* the last component of `top` */
static const char *top_v1;  /* its counterpart, if the cpuset controller is on a v1 hierarchy */
static pid_t cleaner;
static int janitor_fd;

static const char *mount_find(const char *type, const char *option)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    const struct mntent *entry;

    cr_assert(table);
    while ((entry = getmntent(table)) &&
           (strcmp(entry->mnt_type, type) != 0 || !hasmntopt(entry, option)))
        continue;

    const char *point = entry ? text("%s", entry->mnt_dir) : NULL;

    endmntent(table);
    return point;
}

static bool file_write(const char *path, const char *contents)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool written = fd >= 0 && write(fd, contents, strlen(contents)) > 0;

    return fd >= 0 && close(fd) == 0 && written;
}

static int directory_remove(const char *path, const struct stat *stat, int type, struct FTW *walk)
{
    (void)stat, (void)walk;
    if (type == FTW_DP)
        rmdir(path);
    return 0;
}

/* A v1 hierarchy has no cgroup.kill. */
static int directory_kill_and_remove(const char *path, const struct stat *stat, int type,
                                     struct FTW *walk)
{
    FILE *procs = strcmp(path + walk->base, "cgroup.procs") == 0 ? fopen(path, "re") : NULL;
    char line[32];

    while (procs && fgets(line, sizeof line, procs))
        if (strtol(line, NULL, 10) > 0)
            kill((pid_t)strtol(line, NULL, 10), SIGKILL);
    if (procs)
        fclose(procs);
    return directory_remove(path, stat, type, walk);
}

/* Waits for the test to end, then removes its cgroups. It retries, since killed tasks linger. */
static void janitor_run(int fd)
{
    const char *kill_path = text("%s/cgroup.kill", top);
    char byte;

    setsid();
    TEMP_FAILURE_RETRY(read(fd, &byte, 1));
    for (int tries = 0; tries < 10000; tries++, usleep(1000)) {
        file_write(kill_path, "1");
        nftw(top, directory_remove, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
        if (top_v1)
            nftw(top_v1, directory_kill_and_remove, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
        if (access(top, F_OK) != 0 && (!top_v1 || access(top_v1, F_OK) != 0))
            _exit(0);
    }
    dprintf(STDERR_FILENO, "cannot remove the cgroup %s\n", top);
    _exit(1);
}

static void janitor_start(void)
{
    int pair[2];

    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
    cleaner = fork(); /* not process_fork(): the child must outlive the test */
    if (cleaner == 0) {
        close(pair[0]);
        janitor_run(pair[1]);
    }
    cr_assert_gt(cleaner, 0);
    close(pair[1]);
    janitor_fd = pair[0];
}

void cgroup_remove_all(void)
{
    if (cleaner <= 0)
        return;
    shutdown(janitor_fd, SHUT_WR);
    TEMP_FAILURE_RETRY(waitpid(cleaner, NULL, 0));
    close(janitor_fd);
    cleaner = 0;
}

static bool cgroup_event_opens(void)
{
    struct perf_event_attr attr = {.size = sizeof attr, .type = PERF_TYPE_SOFTWARE};
    int directory = open(top, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int fd = (int)syscall(SYS_perf_event_open, &attr, directory, 0, -1, PERF_FLAG_PID_CGROUP);

    close(directory);
    return fd >= 0 && close(fd) == 0;
}

void need_cgroups(void)
{
    if (top)
        return;
    need_cpu_scope();

    const char *mount = mount_find("cgroup2", "rw");
    const char *cpuset_mount = mount_find("cgroup", "cpuset");
    char *directory = mount ? mkdtemp(text("%s/pmubroker-test-XXXXXX", mount)) : NULL;

    machine_need(directory,
                 "needs a cgroup2 mount that root may write; `make check-guest` runs this test");
    top = text("%s", directory);
    top_end = strrchr(top, '/') + 1;
    top_v1 = cpuset_mount ? text("%s/%s", cpuset_mount, top_end) : NULL;
    janitor_start();
    cr_assert_eq(chmod(top, 0755), 0);
    machine_need(cgroup_event_opens(), "the kernel has no events for v2 cgroups here");
}

static bool tracing_program_loads(void)
{
    const struct bpf_insn return_0[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
                                        {.code = BPF_JMP | BPF_EXIT}};
    union bpf_attr attr;

    memset(&attr, 0, sizeof attr);
    attr.prog_type = BPF_PROG_TYPE_RAW_TRACEPOINT;
    attr.insn_cnt = 2;
    attr.insns = (uintptr_t)return_0;
    attr.license = (uintptr_t) "MIT";

    int fd = (int)syscall(SYS_bpf, BPF_PROG_LOAD, &attr, sizeof attr);

    return fd >= 0 && close(fd) == 0 && access("/sys/kernel/btf/vmlinux", R_OK) == 0;
}

void cgroup_start_broker(const char *method, const char *config)
{
    const bool by_bpf = strcmp(method, "bpf") == 0;

    need_cgroups();
    broker_start_with(text("%s%s", by_bpf ? "" : "[broker]\ncgroup_method = kernel\n", config), "");
    if (!by_bpf || machine_is_guest())
        return;
    machine_need(strstr(text_of_file(text("/proc/%d/maps", broker_pid())), "libbpf"),
                 "this build has no BPF");
    machine_need(tracing_program_loads(),
                 "this kernel loads no BPF tracing program, or has no BTF");
}

const char *cgroup_directory(const char *name)
{
    cr_assert(top, "call need_cgroups() first");
    return *name ? text("%s/%s", top, name) : top;
}

const char *cgroup_path(const char *name)
{
    return cgroup_directory(name) + (top_end - top);
}

const char *cgroup_make(const char *name)
{
    const char *directory = cgroup_directory(name);

    cr_assert_eq(mkdir(directory, 0755), 0, "%s: %s", directory, strerror(errno));
    return directory + (top_end - top);
}

void cgroup_remove(const char *name)
{
    const char *directory = cgroup_directory(name);

    WAIT_UNTIL(rmdir(directory) == 0, "%s: %s", directory, strerror(errno));
}

void cgroup_move_running(const char *name, pid_t pid)
{
    text_to_file(text("%s/cgroup.procs", cgroup_directory(name)), text("%d", pid));
}

void cgroup_move(const char *name, pid_t pid)
{
    process_await_sleep(pid);
    cgroup_move_running(name, pid);
}

/* A v1 cpuset takes no task until it has CPUs and memory nodes. */
static bool cpuset_make_v1(const char *directory, const char *cpus)
{
    return (mkdir(directory, 0755) == 0 || errno == EEXIST) &&
           file_write(text("%s/cpuset.cpus", directory), cpus) &&
           file_write(text("%s/cpuset.mems", directory), "0");
}

const char *cpuset_write(const char *name, const char *cpus)
{
    need_cgroups();

    const char *directory = text("%s/%s", top_v1 ? top_v1 : top, name);

    if (top_v1) {
        machine_need(cpuset_make_v1(top_v1, "0-1") && cpuset_make_v1(directory, cpus),
                     "needs a cpuset hierarchy that root may write");
        return directory;
    }
    if (machine_is_guest())
        file_write(text("%s/../cgroup.subtree_control", top), "+cpuset");
    machine_need(file_write(text("%s/cgroup.subtree_control", top), "+cpuset"),
                 "needs the cpuset controller; `make check-guest` runs this test");
    cr_assert(mkdir(directory, 0755) == 0 || errno == EEXIST);
    cr_assert(file_write(text("%s/../cgroup.subtree_control", directory), "+cpuset"));
    text_to_file(text("%s/cpuset.cpus", directory), cpus);
    return directory;
}

struct pmuc_lease_info cgroup_lease_info(uint64_t id)
{
    struct pmuc_lease_info info = {0};
    struct pmuc_snapshot *status;
    struct pmuc_conn *conn;

    assert_ok(pmuc_connect(NULL, &conn));
    assert_ok(pmuc_get_status(conn, &status));
    for (size_t i = 0; info.id != id; i++)
        cr_assert_eq(pmuc_snapshot_lease(status, i, &info), 1, "no lease %" PRIu64, id);
    info = (struct pmuc_lease_info){.id = id,
                                    .uid = info.uid,
                                    .target = info.target,
                                    .scope = info.scope,
                                    .cgroup = text("%s", info.cgroup),
                                    .cgroup_pattern = text("%s", info.cgroup_pattern),
                                    .cgroup_method = text("%s", info.cgroup_method),
                                    .cgroups = info.cgroups,
                                    .share = info.share,
                                    .samples_lost = info.samples_lost,
                                    .samples_withheld = info.samples_withheld};
    pmuc_snapshot_free(status);
    pmuc_disconnect(conn);
    return info;
}
