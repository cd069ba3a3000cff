/* SPDX-License-Identifier: MIT */
/*
 * Runs the conformance tests on the running kernel. In a guest they take CPUs offline, create a
 * setuid program and leave the NMI watchdog off, so they run after the system tests. Under
 * tests/hardware/report they do none of that.
 */
#include <criterion/criterion.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "daemon/base/cleanup.h"
#include "daemon/pmu/linux/linux.h"
#include "tests/conformance/actor.h"
#include "tests/conformance/events.h"

enum {
    OTHER_USER = 1000,
};

#define WATCHDOG "/proc/sys/kernel/nmi_watchdog"

struct rig rig;
static struct cpuset online;
static char program[PATH_MAX + 16];
static struct actor {
    pid_t pid;
    int socket;
} actors[ACTORS_MAX];
static unsigned n_actors;

static bool is_guest(void)
{
    return getenv("PMUBROKER_TEST_GUEST") != NULL;
}

/* The actors inherit this affinity. */
static void stay_on_cpu_0(void)
{
    cpu_set_t only;

    CPU_ZERO(&only);
    CPU_SET(0, &only);
    cr_assert_eq(sched_setaffinity(0, sizeof only, &only), 0);
}

static void write_setting(const char *path, const char *value)
{
    cr_assert(is_guest(), "only the guest's settings may be changed");

    AUTO(close_fd) int fd = open(path, O_WRONLY | O_CLOEXEC);
    cr_assert_eq(write(fd, value, strlen(value)), strlen(value), "cannot write %s", path);
}

static void find_core(void)
{
    for (size_t s = 0; !rig.core; s++) {
        const struct source *source = catalog_at(rig.catalog, s);

        if (source->kind == SOURCE_CORE && (!source->has_cpus || cpuset_has(&source->cpus, 0)))
            rig.core = source;
    }
    rig.is_arm = strncmp(rig.core->name, "cpu", 3) != 0;
    if (!rig.is_arm && is_guest())
        write_setting(WATCHDOG, "0");

    const int counters = probe_copies(plain(), PMU_GROUP_MAX);
    cr_assert_geq(counters, 4);
    rig.counters = (size_t)counters;
}

void rig_begin(void)
{
    char self[PATH_MAX] = "";
    struct errmsg errmsg;

    cr_assert(is_guest() || getenv("PMUBROKER_TEST_HARDWARE"),
              "this suite is for `make check-guest` and `./quickstart report`");
    cr_assert_gt(readlink("/proc/self/exe", self, sizeof self - 1), 0);
    snprintf(program, sizeof program, "%.*sactor", (int)(basename(self) - self), self);
    stay_on_cpu_0();
    cr_assert_eq(catalog_load(&rig.catalog, "/sys", &errmsg), 0, "%s", errmsg.text);
    cr_assert_eq(linux_pmu_new(&rig.pmu, &errmsg), 0, "%s", errmsg.text);
    rig.pmu->ops->online_cpus(rig.pmu, &online);
    cr_assert_eq(linux_tasks_new(&rig.tasks, &online, &errmsg), 0, "%s", errmsg.text);
    find_core();
    for (int a = 0; a < ACTORS_MAX; a++) {
        int pair[2];

        cr_assert_eq(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair), 0);
        cr_assert_eq(dup2(pair[1], ACTOR_FIRST_FD + a), ACTOR_FIRST_FD + a);
        close(pair[1]);
        actors[a].socket = pair[0];
    }
}

/* The actors need no cleanup, because they exit when their sockets close. */
void rig_end(void)
{
    if (rig.tasks)
        rig.tasks->ops->free(rig.tasks);
    if (rig.pmu)
        rig.pmu->ops->free(rig.pmu);
    catalog_free(rig.catalog);
}

static struct actor *actor_tell(pid_t task, struct command command)
{
    struct actor *actor = actors;

    while (actor->pid != task)
        cr_assert(++actor < actors + n_actors, "%d is no actor", task);
    cr_assert_eq(write(actor->socket, &command, sizeof command), sizeof command);
    return actor;
}

static bool task_is_asleep(pid_t task)
{
    char path[64], stat[256] = "";

    snprintf(path, sizeof path, "/proc/%d/stat", task);
    AUTO(close_fd) int fd = open(path, O_RDONLY | O_CLOEXEC);
    cr_assert_gt(read(fd, stat, sizeof stat - 1), 0);
    return strstr(stat, ") S ") != NULL;
}

static void actor_await(struct actor *actor)
{
    cr_assert_eq(read(actor->socket, &actor->pid, sizeof actor->pid), sizeof actor->pid);
    while (!task_is_asleep(actor->pid))
        sched_yield();
}

pid_t rig_fork(pid_t parent)
{
    struct actor *child = &actors[n_actors];
    char number[16];

    cr_assert_lt(n_actors, ACTORS_MAX);
    snprintf(number, sizeof number, "%u", n_actors);
    if (parent) {
        actor_await(
            actor_tell(parent, (struct command){.verb = COMMAND_FORK, .argument = n_actors}));
    } else if (fork() == 0) {
        execl(program, program, number, NULL);
        _exit(127);
    }
    n_actors++;
    actor_await(child);
    return child->pid;
}

void rig_work(pid_t task, unsigned milliseconds)
{
    actor_await(actor_tell(task, (struct command){.verb = COMMAND_WORK, .argument = milliseconds}));
}

static void actor_exec_setuid(pid_t task)
{
    cr_assert(is_guest(), "only the guest may have a setuid actor");

    struct command command = {.verb = COMMAND_EXEC, .path = "/tmp/actor-XXXXXX"};
    AUTO(close_fd) int from = open(program, O_RDONLY | O_CLOEXEC);
    AUTO(close_fd) int to = mkostemp(command.path, O_CLOEXEC);

    cr_assert_gt(sendfile(to, from, NULL, INT_MAX), 0);
    cr_assert_eq(fchown(to, OTHER_USER, OTHER_USER), 0);
    cr_assert_eq(fchmod(to, 04755), 0);
    close_fd(&to);
    actor_await(actor_tell(task, command));
    unlink(command.path);
}

void rig_exec(pid_t task, bool setuid)
{
    if (setuid)
        actor_exec_setuid(task);
    else
        actor_await(
            actor_tell(task, (struct command){.verb = COMMAND_EXEC, .path = "/proc/self/exe"}));
}

void rig_exit(pid_t task)
{
    AUTO(close_fd) int pidfd = (int)syscall(SYS_pidfd_open, task, 0);

    cr_assert_geq(pidfd, 0);
    actor_tell(task, (struct command){.verb = COMMAND_EXIT});
    cr_assert_eq(poll(&(struct pollfd){.fd = pidfd, .events = POLLIN}, 1, -1), 1);
}

void rig_set_online(int cpu, bool on)
{
    char path[64];

    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/online", cpu);
    write_setting(path, on ? "1" : "0");
}
