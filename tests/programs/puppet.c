/* SPDX-License-Identifier: MIT */
/*
 * A target that works only when told to. It reads "VERB [A [B]]" lines, answers each with a number
 * once the work is done, and exits at the end of its input. The verbs are in the table below.
 */
#include <linux/sched.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/programs/workload.h"

static unsigned long a, b;
static int crew_size;
static atomic_int crew_round, crew_done, crew_newest;

static long verb_hit(void)
{
    slot_hit(a, b);
    return 0;
}

static long verb_loop(void)
{
    loop_run(a);
    return 0;
}

static long verb_getppid(void)
{
    while (a--)
        syscall(SYS_getppid);
    return 0;
}

static long verb_cpu(void)
{
    cpu_set_t set;

    CPU_ZERO(&set);
    CPU_SET(a, &set);
    return sched_setaffinity(0, sizeof set, &set);
}

static long verb_doze(void)
{
    while (usleep((useconds_t)a) == 0)
        continue;
    return -1;
}

static long verb_nap(void)
{
    while (a--)
        usleep(1000);
    return 0;
}

static long verb_dumpable(void)
{
    return prctl(PR_SET_DUMPABLE, a);
}

static long burn(void)
{
    while (clock_ms(CLOCK_PROCESS_CPUTIME_ID) < a)
        loop_run(10000);
    return 0;
}

static long child_run(long (*work)(void))
{
    int status = 1;
    pid_t pid = fork();

    if (pid == 0)
        _exit((int)work());
    return pid > 0 && waitpid(pid, &status, 0) == pid && status == 0 ? 0 : -1;
}

static long verb_child_hit(void)
{
    return child_run(verb_hit);
}

static long verb_child_burn(void)
{
    return child_run(burn);
}

static long setuid_loop(void)
{
    execl("./setuid-loop", "setuid-loop", "2", (char *)NULL);
    _exit(1);
}

static long verb_setuid_loop(void)
{
    return child_run(setuid_loop);
}

static void *crew_run(void *unused)
{
    int seen = crew_round;

    crew_newest = (int)syscall(SYS_gettid);
    for (;; seen++) {
        while (crew_round == seen)
            sched_yield();
        slot_hit(a, b);
        crew_done++;
    }
    return unused;
}

static long verb_thread(void)
{
    pthread_t thread;

    crew_newest = 0;
    if (pthread_create(&thread, NULL, crew_run, NULL) != 0)
        return -1;
    crew_size++;
    while (!crew_newest)
        sched_yield();
    return crew_newest;
}

static long verb_threads_hit(void)
{
    crew_done = 0;
    crew_round++;
    while (crew_done < crew_size)
        sched_yield();
    return 0;
}

static pthread_mutex_t exit_lock = PTHREAD_MUTEX_INITIALIZER;

static void *fader_run(void *unused)
{
    pthread_mutex_lock(&exit_lock);
    usleep(100);
    pthread_mutex_unlock(&exit_lock);
    return unused;
}

static long verb_fade(void)
{
    pthread_t thread;
    long rc = 0;

    pthread_mutex_lock(&exit_lock);
    while (a-- && rc == 0)
        rc = pthread_create(&thread, NULL, fader_run, NULL) == 0 ? pthread_detach(thread) : -1;
    pthread_mutex_unlock(&exit_lock);
    return rc;
}

static void *idler_run(void *unused)
{
    pause();
    return unused;
}

static long verb_idlers(void)
{
    pthread_t thread;

    while (a--)
        if (pthread_create(&thread, NULL, idler_run, NULL) != 0)
            return -1;
    return 0;
}

static atomic_int is_serving;

static void *request_run(void *unused)
{
    child_run(verb_hit);
    return unused;
}

static void *server_run(void *unused)
{
    for (pthread_t thread; is_serving && pthread_create(&thread, NULL, request_run, NULL) == 0;) {
        pthread_join(thread, NULL);
        usleep(1000);
    }
    return unused;
}

static long verb_serve(void)
{
    static pthread_t server;

    is_serving = !is_serving;
    return is_serving ? pthread_create(&server, NULL, server_run, NULL)
                      : pthread_join(server, NULL);
}

static long verb_same_pid(void)
{
    pid_t pid = 0;

    for (unsigned long child = 0; child < b; child++) {
        struct clone_args arguments = {
            .exit_signal = SIGCHLD, .set_tid = pid ? (uintptr_t)&pid : 0, .set_tid_size = pid != 0};

        pid = (pid_t)syscall(SYS_clone3, &arguments, sizeof arguments);
        if (pid == 0) {
            slot_hit(a, 1);
            _exit(0);
        }
        if (pid < 0 || waitpid(pid, NULL, 0) != pid)
            return -1;
    }
    return 0;
}

static long verb_daemon(void)
{
    pid_t pid = fork();

    if (pid != 0)
        _exit(pid < 0 || waitpid(pid, NULL, 0) != pid);
    setsid();
    pid = fork();
    if (pid != 0)
        _exit(pid < 0);
    return getpid();
}

static const struct verb {
    const char *name;
    long (*run)(void);
} verbs[] = {
    {"hit", verb_hit},                 /* writes slot A, B times */
    {"loop", verb_loop},               /* executes A instructions */
    {"getppid", verb_getppid},         /* makes that system call A times */
    {"cpu", verb_cpu},                 /* moves to CPU A */
    {"doze", verb_doze},               /* wakes every A microseconds, for ever */
    {"nap", verb_nap},                 /* leaves the CPU A times */
    {"dumpable", verb_dumpable},       /* sets that flag to A */
    {"child-hit", verb_child_hit},     /* "hit" in a child, which is reaped */
    {"child-burn", verb_child_burn},   /* a child uses A ms of CPU time, and is reaped */
    {"setuid-loop", verb_setuid_loop}, /* a child runs that program, and is reaped */
    {"thread", verb_thread},           /* starts a busy thread; answers with its id */
    {"threads-hit", verb_threads_hit}, /* "hit" in each of those threads */
    {"fade", verb_fade},         /* starts A threads, which exit one by one after the answer */
    {"idlers", verb_idlers},     /* starts A threads, which sleep for ever */
    {"serve", verb_serve},       /* starts or stops a thread and a child in each millisecond */
    {"same-pid", verb_same_pid}, /* B children with one pid, in turn, each write slot A once */
    {"daemon", verb_daemon},     /* forks twice; the grandchild answers with its pid */
};

static long line_run(char *line)
{
    size_t length = strcspn(line, " \n");
    char *rest = line + length;

    a = strtoul(rest, &rest, 0);
    b = strtoul(rest, &rest, 0);
    line[length] = '\0';
    for (size_t i = 0; i < sizeof verbs / sizeof *verbs; i++)
        if (strcmp(line, verbs[i].name) == 0)
            return verbs[i].run();
    return -1;
}

int main(void)
{
    char line[128];

    slots_map();
    dprintf(STDOUT_FILENO, "0\n");
    while (fgets(line, sizeof line, stdin))
        dprintf(STDOUT_FILENO, "%ld\n", line_run(line));
    return 0;
}
