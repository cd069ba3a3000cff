/* SPDX-License-Identifier: MIT */
#include "client/examples/demo_setup.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static char directory[] = "/tmp/pmubroker-demo.XXXXXX";
static char socket_path[sizeof directory + 16];
static pid_t broker;
static FILE *broker_log;
static int job_socket;
static volatile uint64_t words[JOB_WORDS];

void demo_fail(const char *format, ...)
{
    va_list args;

    fflush(stdout);
    fputs("demo: ", stderr);
    va_start(args, format);
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    if (broker_log && fseek(broker_log, 0, SEEK_SET) == 0)
        for (char line[512]; fgets(line, sizeof line, broker_log);)
            fputs(line, stderr);
    exit(1);
}

void setup_check_permission(const char *demo, const char *pmubrokerd)
{
    struct perf_event_attr attr = {.size = sizeof attr,
                                   .type = PERF_TYPE_SOFTWARE,
                                   .config = PERF_COUNT_SW_TASK_CLOCK,
                                   .exclude_kernel = 1};
    int fd = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);

    if (fd >= 0)
        close(fd);
    else if (errno == EACCES && geteuid() != 0)
        demo_fail("this kernel forbids unprivileged counting (kernel.perf_event_paranoid is above "
                  "2).\nRun the demo as root:\n\n    sudo %s %s\n\n"
                  "or let users count their own processes, until the next boot:\n\n"
                  "    sudo sysctl kernel.perf_event_paranoid=2 && make demo",
                  demo, pmubrokerd);
    else
        demo_fail("perf_event_open is blocked here (%s), as it is in most containers.\n"
                  "Run the demo on the host, or in an emulated machine:\n\n"
                  "    tests/guest/run \"$(tests/guest/run --make system-suite)\" "
                  "'./demo pmubrokerd'",
                  strerror(errno));
}

pid_t setup_fork(void)
{
    pid_t parent = getpid();

    fflush(stdout);

    pid_t pid = fork();

    if (pid < 0)
        demo_fail("cannot fork: %s", strerror(errno));
    if (pid == 0 && (prctl(PR_SET_PDEATHSIG, SIGTERM) < 0 || getppid() != parent))
        _exit(1);
    return pid;
}

static void setup_stop_broker(void)
{
    if (broker > 0) {
        kill(broker, SIGTERM);
        waitpid(broker, NULL, 0);
    }
    for (const char *const *suffix = (const char *const[]){"", ".lock", ".state", ".history", NULL};
         *suffix; suffix++) {
        char path[sizeof socket_path + 16];

        snprintf(path, sizeof path, "%s%s", socket_path, *suffix);
        unlink(path);
    }
    rmdir(directory);
}

void setup_start_broker(const char *pmubrokerd)
{
    struct pmuc_conn *conn;

    broker_log = tmpfile();
    if (!broker_log || !mkdtemp(directory))
        demo_fail("cannot write in /tmp: %s", strerror(errno));
    snprintf(socket_path, sizeof socket_path, "%s/socket", directory);
    atexit(setup_stop_broker);

    broker = setup_fork();
    if (broker == 0) {
        dup2(fileno(broker_log), STDERR_FILENO);
        execlp(pmubrokerd, pmubrokerd, "--socket", socket_path, "--config", "/dev/null", NULL);
        perror(pmubrokerd);
        _exit(127);
    }
    while (pmuc_connect(socket_path, &conn) < 0) {
        if (waitpid(broker, NULL, WNOHANG) != 0) {
            broker = 0;
            demo_fail("the broker did not start");
        }
        usleep(2000);
    }
    pmuc_disconnect(conn);
}

struct pmuc_conn *setup_connect(void)
{
    struct pmuc_conn *conn;

    return pmuc_connect(socket_path, &conn) == 0 ? conn : NULL;
}

static uint64_t job_loop(void)
{
    /* The loop is so long that the job's other instructions are only a few in a million. */
    const uint64_t instructions = 50000000;
    uint64_t turns = instructions / 2;

#if defined(__x86_64__)
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(turns) : : "cc");
#elif defined(__aarch64__)
    __asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(turns) : : "cc");
#else
#error "the known loop is written for x86-64 and arm64"
#endif
    return instructions;
}

static uint64_t job_write(void)
{
    const uint64_t rounds = 100;

    for (uint64_t round = 0; round < rounds; round++)
        for (unsigned i = 0; i < JOB_WORDS; i++)
            words[i] = round;
    return rounds;
}

static double job_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static int job_serve(int fd)
{
    uint64_t truth = 0;
    bool instructions;

    /* The first answer says only that the job is ready. */
    while (write(fd, &truth, sizeof truth) > 0 && read(fd, &instructions, 1) == 1) {
        double end = job_seconds() + 2;

        for (truth = 0; job_seconds() < end;)
            truth += instructions ? job_loop() : job_write();
    }
    return 0;
}

static uint64_t job_answer(void)
{
    uint64_t truth;

    if (read(job_socket, &truth, sizeof truth) != sizeof truth)
        demo_fail("the job died");
    return truth;
}

pid_t job_start(void)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        demo_fail("cannot make a socket: %s", strerror(errno));

    pid_t pid = setup_fork();

    if (pid == 0)
        _exit(job_serve(pair[1]));
    close(pair[1]);
    job_socket = pair[0];
    job_answer();
    return pid;
}

uint64_t job_run(bool instructions)
{
    if (send(job_socket, &instructions, 1, MSG_NOSIGNAL) != 1)
        demo_fail("the job died");
    return job_answer();
}

uintptr_t job_word(unsigned index)
{
    return (uintptr_t)&words[index % JOB_WORDS];
}
