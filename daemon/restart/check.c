/* SPDX-License-Identifier: MIT */
#include "daemon/restart/check.h"

#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/text.h"
#include "daemon/pmu/linux/proc.h"
#include "daemon/restart/capabilities.h"

enum {
    SECONDS_MAX = 10,
    BINARY_FD = 3,
};

/* The child closes its copies before posix_spawn() returns, so a later close is still the last. */
static int check_spawn(struct check *check, char **argv, int input)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;

    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
    posix_spawn_file_actions_init(&actions);

    int error = capabilities_pass_on(true);
    if (!error && (posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO) ||
                   posix_spawn_file_actions_adddup2(&actions, check->output, STDOUT_FILENO) ||
                   posix_spawn_file_actions_adddup2(&actions, check->output, STDERR_FILENO) ||
                   posix_spawn_file_actions_adddup2(&actions, check->binary, BINARY_FD) ||
                   posix_spawn_file_actions_addclosefrom_np(&actions, BINARY_FD + 1)))
        error = -ENOMEM;
    if (!error)
        error = -posix_spawn(&check->pid, "/proc/self/fd/3", &actions, &attributes, argv, environ);
    capabilities_pass_on(false);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error;
}

int check_start(struct check *check, const char *path, char **argv, const struct journal *journal,
                struct errmsg *errmsg)
{
    AUTO(close_fd) int input = memfd_create("pmubroker state", MFD_CLOEXEC);
    AUTO(free_memory) char **arguments = NULL;
    const size_t length = *journal->end;
    size_t n = 0;

    while (argv[n])
        n++;
    if (!ARRAY_NEW(arguments, n + 2))
        return errmsg_no_memory(errmsg);
    memcpy(arguments, argv, n * sizeof *argv);
    arguments[n] = (char *)"--check-state";

    check->output = memfd_create("pmubroker check", MFD_CLOEXEC);
    check->binary = open(path, O_PATH | O_CLOEXEC);

    const int error = input < 0 || check->output < 0 || check->binary < 0 ||
                              pwrite(input, journal->bytes, length, 0) < 0
                          ? -errno
                          : check_spawn(check, arguments, input);
    if (!error)
        return 0;
    close_fd(&check->output);
    close_fd(&check->binary);
    return errmsg_set(errmsg, -ENOEXEC, "it cannot be executed: %s", strerror(-error));
}

/* Returns the last line that the binary printed, without the prefix of its log. */
static const char *output_last_line(char *text)
{
    size_t length = strlen(text);

    while (length && text[length - 1] == '\n')
        text[--length] = '\0';

    const char *line = strrchr(text, '\n') ? strrchr(text, '\n') + 1 : text;
    const char *message = text_after(line, "pmubrokerd: ");
    return message ? message : line;
}

int check_finish(struct check *check, struct errmsg *errmsg)
{
    AUTO(close_fd) int pidfd = pidfd_of(check->pid);
    AUTO(close_fd) int output = take_fd(&check->output);
    const bool has_ended = poll(&(struct pollfd){pidfd, POLLIN, 0}, 1, SECONDS_MAX * 1000) > 0;
    const off_t size = lseek(output, 0, SEEK_END);
    char text[sizeof errmsg->text] = "";
    int status = -1;

    kill(-check->pid, SIGKILL);
    waitpid(check->pid, &status, 0);
    if (pread(output, text, sizeof text - 1,
              size < (off_t)sizeof text ? 0 : size - (off_t)sizeof text + 1) < 0)
        text[0] = '\0';
    if (status == 0 && strstr(text, CHECK_PASSED))
        return 0;
    close_fd(&check->binary);
    if (!has_ended)
        return errmsg_set(errmsg, -ETIMEDOUT, "it did not answer within %d s", SECONDS_MAX);
    if (WIFSIGNALED(status))
        return errmsg_set(errmsg, -ENOEXEC, "it was ended by signal %d", WTERMSIG(status));
    if (status && *text)
        return errmsg_set(errmsg, -EINVAL, "%s", output_last_line(text));
    return errmsg_set(errmsg, -ENOEXEC, "it exited with status %d, and did not accept the state",
                      WEXITSTATUS(status));
}
