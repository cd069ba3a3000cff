/* SPDX-License-Identifier: MIT */
#include "client/cli/common/signals.h"

#include <errno.h>
#include <signal.h>
#include <stdbool.h>

#include "client/cli/common/alloc.h"

static volatile sig_atomic_t caught;
static volatile sig_atomic_t woken;
static volatile sig_atomic_t command_pid;
static sigset_t handled;

static void signal_note(int number, siginfo_t *info, void *context)
{
    int saved = errno;
    /* The terminal sends Ctrl-C to the command too, but a hangup may reach only pmuctl. */
    bool from_keyboard = info->si_code == SI_KERNEL && number != SIGHUP;

    (void)context;
    woken = true;
    if (number != SIGCHLD) {
        caught = number;
        if (command_pid > 0 && !from_keyboard)
            kill(command_pid, number);
    }
    errno = saved;
}

void signals_catch(pid_t command)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGCHLD};
    const struct sigaction action = {.sa_sigaction = signal_note,
                                     .sa_flags = SA_SIGINFO | SA_RESTART | SA_NOCLDSTOP};

    command_pid = command;
    sigemptyset(&handled);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        struct sigaction before;

        /* Keep nohup's ignored SIGHUP. Catch SIGINT anyway: shells ignore it in background jobs. */
        sigaction(numbers[i], NULL, &before);
        if (numbers[i] == SIGHUP && before.sa_handler == SIG_IGN)
            continue;
        sigaction(numbers[i], &action, NULL);
        sigaddset(&handled, numbers[i]);
    }
    sigprocmask(SIG_UNBLOCK, &handled, NULL);
    signal(SIGPIPE, SIG_IGN);
}

void signals_forget_command(void)
{
    command_pid = 0;
}

int signals_caught(void)
{
    return caught;
}

void signals_sleep(int fd, uint64_t deadline_ns)
{
    signals_poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, deadline_ns);
}

void signals_poll(struct pollfd *fds, size_t n, uint64_t deadline_ns)
{
    const struct timespec timeout = deadline_left(deadline_ns);
    sigset_t mask;

    sigprocmask(SIG_BLOCK, &handled, &mask);
    if (!woken)
        ppoll(fds, n, deadline_ns == NO_DEADLINE ? NULL : &timeout, &mask);
    woken = false;
    sigprocmask(SIG_SETMASK, &mask, NULL);
}

int signals_start_thread(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    const int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}
