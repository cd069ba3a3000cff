/* SPDX-License-Identifier: MIT */
/* Kills a broker's serving process at a chosen system call. trap.h has the controls. */
#include "tests/preload/trap.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct trap *trap;
static pid_t keeper, server;
static bool is_doomed;

__attribute__((constructor)) static void trap_map(void)
{
    const char *path = getenv(TRAP_VARIABLE);
    const int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    struct trap *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (shared == MAP_FAILED)
        abort();
    close(fd);
    keeper = getpid();
    trap = shared;
}

/* The serving process is the first clone of the keeper to make a call in its address space. */
static bool is_server(void)
{
    const pid_t self = getpid();

    if (!server && trap && self != keeper) {
        server = self;
        is_doomed = trap->starts_aborted > 0;
        trap->starts_aborted -= is_doomed;
    }
    return self == server;
}

static void trap_step(void)
{
    if (is_server() && trap->countdown > 0 && atomic_fetch_sub(&trap->countdown, 1) == 1)
        kill(server, SIGKILL);
}

static void descriptor_mark(long fd, bool is_on_target)
{
    if (is_server() && fd >= 0 && fd < TRAP_DESCRIPTORS)
        trap->is_on_target[fd] = is_on_target;
}

static void before_read(int fd)
{
    if (is_server() && trap->aborts_reads && fd >= 0 && fd < TRAP_DESCRIPTORS &&
        trap->is_on_target[fd])
        abort();
}

/* By its first epoll_ctl(), a serving process has its handlers for fatal signals. */
static void before_epoll_ctl(void)
{
    if (is_doomed)
        abort();
}

/* On x86-64 and arm64, these parameters pass on any call whose arguments are integers or pointers.
 */
#define PARAMETERS long a, long b, long c, long d, long e, long f, long g
#define ARGUMENTS a, b, c, d, e, f, g
typedef long libc_call(PARAMETERS);

static long call_between_steps(libc_call **next, const char *name, PARAMETERS)
{
    if (!*next)
        *next = (libc_call *)dlsym(RTLD_NEXT, name);
    trap_step();

    const long result = (*next)(ARGUMENTS);

    trap_step();
    return result;
}

#define INTERPOSE(name, before)                                                                    \
    long trapped_##name(PARAMETERS) __asm__(#name);                                                \
    long trapped_##name(PARAMETERS)                                                                \
    {                                                                                              \
        static libc_call *next;                                                                    \
                                                                                                   \
        before;                                                                                    \
        return call_between_steps(&next, #name, ARGUMENTS);                                        \
    }

INTERPOSE(read, before_read((int)a))
INTERPOSE(__read_chk, before_read((int)a))
INTERPOSE(close, descriptor_mark((int)a, false))
INTERPOSE(accept4, )
INTERPOSE(epoll_ctl, before_epoll_ctl())
INTERPOSE(ioctl, )
INTERPOSE(munmap, )
INTERPOSE(recv, )
INTERPOSE(recvmmsg, )
INTERPOSE(send, )
INTERPOSE(sendmsg, )
INTERPOSE(sendmmsg, )

long trapped_syscall(PARAMETERS) __asm__("syscall");
long trapped_syscall(PARAMETERS)
{
    static libc_call *next;
    const bool is_on_target =
        a == SYS_perf_event_open && is_server() && trap->target && (pid_t)c == trap->target;

    if (is_on_target && trap->opens_aborted > 0) {
        trap->opens_aborted--;
        abort();
    }

    const long result = call_between_steps(&next, "syscall", ARGUMENTS);

    if (is_on_target)
        descriptor_mark(result, true);
    return result;
}
