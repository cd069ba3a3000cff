/* SPDX-License-Identifier: MIT */
/*
 * confine [FLAGS] COMMAND [ARGS]: runs a command as another user, or as a container would.
 *
 *   -u UID      as this user and group, with no other group but that of -g GID
 *   -c CAP      keeping this capability, by number
 *   -n SOFT:HARD  with these limits on descriptors
 *   -P, -U      in a new pid namespace; in a new user namespace, whose root is the caller
 *   -s          with perf_event_open forbidden by seccomp
 */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    EXIT_CANNOT = 99
};

static void must(bool done, const char *what)
{
    if (!done) {
        fprintf(stderr, "confine: %s: %s\n", what, strerror(errno));
        exit(EXIT_CANNOT);
    }
}

/* Open the program before changing user, since that user may not reach the build directory. */
static int program_open(const char *name)
{
    char path[PATH_MAX];

    if (strchr(name, '/'))
        return open(name, O_PATH | O_CLOEXEC);
    for (const char *dir = getenv("PATH"); dir && *dir; dir += strspn(dir, ":")) {
        const int length = (int)strcspn(dir, ":");

        snprintf(path, sizeof path, "%.*s/%s", length, dir, name);
        if (access(path, X_OK) == 0)
            return open(path, O_PATH | O_CLOEXEC);
        dir += length;
    }
    return -1;
}

static void limit_descriptors(const char *limits)
{
    char *colon;
    struct rlimit limit = {.rlim_cur = strtoul(limits, &colon, 10)};

    must(*colon == ':', "-n takes SOFT:HARD");
    limit.rlim_max = strtoul(colon + 1, NULL, 10);
    must(setrlimit(RLIMIT_NOFILE, &limit) == 0, "setrlimit");
}

static void enter_user_namespace(void)
{
    const uid_t uid = geteuid();

    must(unshare(CLONE_NEWUSER) == 0, "unshare");

    const int map = open("/proc/self/uid_map", O_WRONLY | O_CLOEXEC);
    must(map >= 0 && dprintf(map, "0 %u 1", uid) > 0 && close(map) == 0, "uid_map");
}

/* Only a child enters the new pid namespace, so this function returns only in the child. */
static void enter_pid_namespace(void)
{
    int status = 0;

    must(unshare(CLONE_NEWPID) == 0, "unshare");

    const pid_t child = fork();
    if (child == 0)
        return;
    must(child > 0 && waitpid(child, &status, 0) == child, "fork");
    exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

static void keep_capability(long number)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {0};
    const unsigned bit = 1U << (number % 32);

    sets[number / 32 % 2] = (struct __user_cap_data_struct){bit, bit, bit};
    must(syscall(SYS_capset, &header, sets) == 0 &&
             prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, number, 0, 0) == 0,
         "capset");
}

static void forbid_perf(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog program = {sizeof filter / sizeof *filter, filter};

    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
             prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0,
         "seccomp");
}

int main(int argc, char **argv)
{
    long uid = -1, group = -1, capability = -1;
    bool new_pids = false, new_users = false, no_perf = false;

    for (int flag; (flag = getopt(argc, argv, "+u:g:c:n:PUs")) != -1;) {
        must(flag != '?', "usage");
        if (flag == 'u' || flag == 'g' || flag == 'c')
            *(flag == 'u' ? &uid : flag == 'g' ? &group : &capability) = strtol(optarg, NULL, 10);
        if (flag == 'n')
            limit_descriptors(optarg);
        new_pids |= flag == 'P';
        new_users |= flag == 'U';
        no_perf |= flag == 's';
    }
    must(optind < argc, "no command");

    const int program = program_open(argv[optind]);
    must(program >= 0, argv[optind]);
    if (new_pids)
        enter_pid_namespace();
    if (uid >= 0)
        must(prctl(PR_SET_KEEPCAPS, capability >= 0) == 0 &&
                 setgroups(group >= 0, &(gid_t){(gid_t)group}) == 0 && setgid((gid_t)uid) == 0 &&
                 setuid((uid_t)uid) == 0,
             "setuid");
    if (capability >= 0)
        keep_capability(capability);
    if (new_users)
        enter_user_namespace();
    if (no_perf)
        forbid_perf();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    fexecve(program, argv + optind, environ);
    must(false, argv[optind]);
}
