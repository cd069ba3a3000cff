/* SPDX-License-Identifier: MIT */
#include "daemon/restart/keeper.h"

#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/restart/capabilities.h"
#include "daemon/restart/descriptors.h"
#include "daemon/restart/ring_holder.h"

#define LOOK_EVERY (2500 * MILLISECOND)
#define HANG_TIME (10 * SECOND)
#define FAULTS_LAPSE_AFTER (60 * SECOND)

enum {
    OTHER_FAULTS_MAX = 32,  /* by then every lease has been given up, so the keeper gives up too */
    CULPRIT_FAULTS_MAX = 3, /* by then the culprit has been dropped, so it was not the cause */
    EARLY_KILLS_MAX = 64,   /* so many kills before serving suggest the OOM killer */
};

struct keeper {
    struct state_file *file;
    struct state_header *header;
    char **argv;
    struct systemd *systemd;
    sigset_t signals;
    bool must_stop, has_served;
    unsigned early_kills;
    pid_t unreaped; /* an earlier serving process with a thread that is blocked in the kernel */

    /* The serving process. */
    pid_t pid;
    uint64_t started, progress, stuck_for;
    bool is_stopped, is_hung;
    bool is_in_proc; /* /proc has shown the process's executable */
};

static const int fatal_signals[] = {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE, SIGQUIT, SIGSYS};

/* The serving process's copy. */
static struct state_header *own_header;

/*
 * Before Linux 5.16, a core dump kills every process that shares the memory, the ring holder too.
 * A forked copy therefore dumps the core.
 */
static void server_on_fatal_signal(int number, siginfo_t *info, UNUSED void *context)
{
    own_header->was_signalled = info->si_code <= 0 && info->si_pid != getpid();
    if (syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0) == 0) {
        syscall(SYS_close_range, 0, ~0U, 0);
        kill(getpid(), number);
    }
    _exit(128 + number);
}

static void server_catch_fatal_signals(struct state_header *header)
{
    const struct sigaction action = {.sa_sigaction = server_on_fatal_signal,
                                     .sa_flags = (int)(SA_SIGINFO | SA_RESETHAND | SA_NODEFER)};
    struct sigaction old;

    own_header = header;
    /* A sanitizer's handler stays. */
    for (size_t n = 0; n < COUNT_OF(fatal_signals); n++)
        if (sigaction(fatal_signals[n], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
            sigaction(fatal_signals[n], &action, NULL);
}

/* A fatal signal gets past the handler after a stack overflow, or a fault on a helper thread. */
static bool status_shows_kill(int status)
{
    for (size_t n = 0; WIFSIGNALED(status) && n < COUNT_OF(fatal_signals); n++)
        if (WTERMSIG(status) == fatal_signals[n])
            return false;
    return WIFSIGNALED(status);
}

static bool main_thread_has_exited(pid_t pid)
{
    char path[32], link;

    snprintf(path, sizeof path, "/proc/%d/exe", pid);
    return readlink(path, &link, 1) < 0 && errno == ENOENT;
}

/* Returns 0 in the new process. */
static pid_t keeper_fork(struct keeper *keeper)
{
    struct state_header *header = keeper->header;
    const pid_t self = getpid();

    header->is_restored = header->is_ready = header->was_signalled = false;
    header->lease_at_work = 0;
    keeper->started = clock_read(CLOCK_MONOTONIC);
    keeper->stuck_for = 0;
    keeper->is_stopped = keeper->is_hung = false;
    keeper->pid = (pid_t)syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0);
    keeper->is_in_proc = keeper->pid > 0 && !main_thread_has_exited(keeper->pid);
    if (keeper->pid > 0 && keeper->must_stop)
        kill(keeper->pid, SIGTERM);
    if (keeper->pid)
        return keeper->pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != self)
        _exit(EXIT_FAILURE);
    server_catch_fatal_signals(header);
    return 0;
}

void keeper_tell(enum systemd_news news)
{
    sigqueue(getppid(), SIGRTMIN, (union sigval){.sival_int = (int)news});
}

/*
 * Time is counted in looks, so that a frozen cgroup or a suspended machine is no hang. Returns true
 * if the process has exited and cannot be reaped: not even SIGKILL ends a thread that is closing a
 * client's file on FUSE.
 */
static bool keeper_look_for_hang(struct keeper *keeper, uint64_t interval)
{
    const uint64_t progress = keeper->header->exchange.progress;
    const bool has_exited = keeper->is_in_proc && main_thread_has_exited(keeper->pid);
    const bool is_stuck =
        has_exited || keeper->is_stopped || (progress && progress == keeper->progress);

    keeper->progress = progress;
    keeper->stuck_for = is_stuck ? keeper->stuck_for + interval : 0;
    if (keeper->stuck_for < HANG_TIME)
        return false;
    keeper->is_hung |= !has_exited;
    kill(keeper->pid, SIGKILL);
    return has_exited;
}

/* Also reaps ring holders, and orphans if the keeper is a container's first process. */
static bool keeper_reap(struct keeper *keeper, int *status)
{
    for (pid_t pid; (pid = waitpid(-1, status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
        if (pid == keeper->unreaped)
            keeper->unreaped = 0;
        if (pid != keeper->pid)
            continue;
        if (!WIFSTOPPED(*status) && !WIFCONTINUED(*status))
            return true;
        keeper->is_stopped = WIFSTOPPED(*status);
    }
    return false;
}

/* Returns the serving process's wait status. */
static int keeper_watch(struct keeper *keeper)
{
    const uint64_t watchdog = systemd_watchdog_interval();
    const uint64_t interval = watchdog ? MIN(watchdog, LOOK_EVERY) : LOOK_EVERY;
    uint64_t next_look = clock_read(CLOCK_MONOTONIC) + interval;
    int status;

    while (!keeper_reap(keeper, &status)) {
        const uint64_t wait = time_since(clock_read(CLOCK_MONOTONIC), next_look);
        const struct timespec timeout = {(time_t)(wait / SECOND), (long)(wait % SECOND)};
        siginfo_t info;
        const int number = sigtimedwait(&keeper->signals, &info, &timeout);

        if (number == SIGRTMIN) {
            systemd_tell(keeper->systemd, (enum systemd_news)info.si_value.sival_int);
        } else if (number > 0 && number != SIGCHLD) {
            keeper->header->wants_reload |= number == SIGHUP;
            keeper->must_stop |= number != SIGHUP;
            kill(keeper->pid, number);
        }
        if (clock_read(CLOCK_MONOTONIC) < next_look)
            continue;
        next_look = clock_read(CLOCK_MONOTONIC) + interval;
        if (watchdog)
            systemd_tell(keeper->systemd, NEWS_ALIVE);
        if (keeper_look_for_hang(keeper, interval)) {
            keeper->unreaped = keeper->pid;
            return W_EXITCODE(0, SIGKILL);
        }
    }
    return status;
}

/* Returns only if the exec fails. A pidfd or a BPF object is always born close-on-exec. */
static void keeper_exec(struct keeper *keeper, int binary)
{
    AUTO(descriptors_clear) struct descriptors open = {0};
    int error = descriptors_add_open(&open);

    for (int fd = 0; !error && fd < (int)open.n; fd++)
        if (descriptors_has(&open, fd))
            fcntl(fd, F_SETFD, 0);
    if (!error)
        error = state_file_bequeath(keeper->file);
    if (!error)
        error = capabilities_pass_on(true);
    if (!error)
        error = fexecve(binary, keeper->argv, environ) < 0 ? -errno : 0;
    capabilities_pass_on(false);
    errmsg_write(&keeper->header->failure, "it cannot be executed: %s", strerror(-error));
}

static void keeper_upgrade(struct keeper *keeper)
{
    struct state_header *header = keeper->header;

    header->old_binary = open("/proc/self/exe", O_PATH | O_CLOEXEC);
    header->old_version = STATE_VERSION;
    header->upgrade = UPGRADE_TRYING;
    /* An exec would copy the descriptor table, and the blocked thread's copy would keep events. */
    if (keeper->unreaped)
        errmsg_write(&header->failure,
                     "a thread of pid %d is blocked in the kernel, perhaps by a client's FUSE file",
                     keeper->unreaped);
    else if (keeper->must_stop)
        errmsg_write(&header->failure, "the broker is stopping");
    else
        keeper_exec(keeper, header->next_binary);
    header->upgrade = UPGRADE_FAILED;
}

/* The old binary can take over again unless the state has been saved in a later format. */
static bool keeper_fall_back(struct keeper *keeper)
{
    struct state_header *header = keeper->header;
    const struct journal *journal = state_file_journal(keeper->file);

    if (header->upgrade != UPGRADE_TRYING || keeper->must_stop ||
        journal_version(journal->bytes, *journal->end) > header->old_version)
        return false;
    header->upgrade = UPGRADE_FAILED;
    keeper_exec(keeper, header->old_binary);
    return true;
}

/* Notes what a fault is put down to. The next serving process decides what to give up. */
static void keeper_blame(const struct keeper *keeper)
{
    struct state_header *header = keeper->header;
    const uint64_t lease = header->lease_at_work;
    const bool has_request = header->is_restored && header->exchange.received.msg_len;

    header->exchange.faults += has_request;
    if (clock_read(CLOCK_MONOTONIC) - keeper->started > FAULTS_LAPSE_AFTER)
        header->other_faults = header->culprit_faults = 0;
    if (lease) {
        header->culprit_faults = lease == header->culprit ? header->culprit_faults + 1 : 1;
        header->culprit = lease;
    }
    header->had_other_fault = lease ? header->culprit_faults > CULPRIT_FAULTS_MAX : !has_request;
    header->other_faults += header->had_other_fault;
}

static void keeper_describe_end(const struct keeper *keeper, int status, struct errmsg *errmsg)
{
    const int code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);

    if (keeper->is_hung)
        errmsg_write(errmsg, "made no progress for %d s", (int)(HANG_TIME / SECOND));
    else if (code > 128)
        errmsg_write(errmsg, "was ended by signal %d (%s)", code - 128, strsignal(code - 128));
    else
        errmsg_write(errmsg, "failed with status %d", code);
}

/* Returns false if no new serving process is to start. */
static bool keeper_note_crash(struct keeper *keeper, int status)
{
    struct state_header *header = keeper->header;
    const bool is_from_outside =
        keeper->is_hung ? keeper->is_stopped : header->was_signalled || status_shows_kill(status);
    struct errmsg end;

    keeper_describe_end(keeper, status, &end);
    keeper->early_kills = header->is_ready ? 0 : keeper->early_kills + 1;
    if (header->is_stopping || !keeper->has_served || header->other_faults >= OTHER_FAULTS_MAX) {
        log_error("the serving process, pid %d, %s; the broker is stopping", keeper->pid, end.text);
        return false;
    }
    header->crashes++;
    log_error("the serving process, pid %d, %s; a new one takes over its leases", keeper->pid,
              end.text);
    if (is_from_outside && keeper->early_kills < EARLY_KILLS_MAX)
        return true;
    if (header->upgrade == UPGRADE_TRYING && !header->failure.text[0])
        errmsg_write(&header->failure, "it %s", end.text);
    if (!keeper_fall_back(keeper))
        keeper_blame(keeper);
    return true;
}

/* Returns the exit status, or KEEPER_FORKED. */
static int keeper_loop(struct keeper *keeper)
{
    struct state_header *header = keeper->header;

    for (;;) {
        const pid_t pid = keeper_fork(keeper);

        if (!pid)
            return KEEPER_FORKED;
        /* The leases are worth waiting for, if the machine is out of memory or of pids. */
        if (pid < 0) {
            log_error("cannot start the serving process: %m");
            if (!keeper->has_served || keeper->must_stop)
                return EXIT_FAILURE;
            sleep(1);
            continue;
        }

        const int status = keeper_watch(keeper);
        keeper->has_served |= header->is_ready;
        if (header->upgrade == UPGRADE_WANTED)
            keeper_upgrade(keeper);
        else if (header->is_stopping && WIFEXITED(status))
            return WEXITSTATUS(status);
        else if (!keeper_note_crash(keeper, status))
            return EXIT_FAILURE;
    }
}

int keeper_run(struct state_file *file, char **argv)
{
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP, SIGCHLD};
    struct keeper keeper = {.file = file, .header = file->header, .argv = argv};
    struct errmsg errmsg;

    /* fexecve() names the process after the descriptor. */
    prctl(PR_SET_NAME, basename(keeper.header->path));
    keeper.has_served = keeper.header->upgrade != UPGRADE_NONE;
    if (keeper.header->upgrade == UPGRADE_TRYING)
        keeper.header->failure.text[0] = '\0';
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&keeper.signals);
    sigaddset(&keeper.signals, SIGRTMIN);
    for (size_t n = 0; n < COUNT_OF(numbers); n++)
        sigaddset(&keeper.signals, numbers[n]);
    sigprocmask(SIG_BLOCK, &keeper.signals, NULL);
    capabilities_pass_on(false);
    if (systemd_new(&keeper.systemd, NULL, &errmsg) < 0) {
        log_error("%s", errmsg.text);
        if (!keeper.has_served)
            return EXIT_FAILURE;
    }
    keeper.header->keeper_fd = systemd_fd(keeper.systemd);

    const int status = keeper_loop(&keeper);
    if (status == KEEPER_FORKED) {
        free(keeper.systemd); /* its socket stays open for the keeper */
        return status;
    }
    for (siginfo_t info; sigtimedwait(&keeper.signals, &info, &(struct timespec){0}) > 0;)
        if (info.si_signo == SIGRTMIN)
            systemd_tell(keeper.systemd, (enum systemd_news)info.si_value.sival_int);
    ring_holder_end(&keeper.header->ring_holder, true);
    ring_holder_end(&keeper.header->next_ring_holder, true);
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
    systemd_free(keeper.systemd);
    return status;
}
