/* SPDX-License-Identifier: MIT */
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "tests/support/harness.h"

static long puppet_answer(struct puppet puppet, const char *order)
{
    char line[32] = "";

    cr_assert_gt(TEMP_FAILURE_RETRY(read(puppet.fd, line, sizeof line - 1)), 0,
                 "the puppet died at \"%s\"", order);

    long answer = strtol(line, NULL, 10);

    cr_assert_geq(answer, 0, "the puppet failed at \"%s\"", order);
    return answer;
}

struct puppet puppet_start_under(const char *wrapper)
{
    const char *script = text("exec %s puppet", wrapper);
    int pair[2];

    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);

    struct puppet puppet = {.pid = process_fork(), .fd = pair[0]};

    if (puppet.pid == 0) {
        dup2(pair[1], STDIN_FILENO);
        dup2(pair[1], STDOUT_FILENO);
        if (*wrapper)
            execl("/bin/sh", "sh", "-c", script, NULL);
        else
            execlp("puppet", "puppet", NULL);
        _exit(127);
    }
    close(pair[1]);
    puppet_answer(puppet, "start");
    return puppet;
}

struct puppet puppet_start(void)
{
    return puppet_start_under("");
}

void puppet_tell(struct puppet puppet, const char *order)
{
    const char *line = text("%s\n", order);

    cr_assert_gt(send(puppet.fd, line, strlen(line), MSG_NOSIGNAL), 0, "the puppet has gone");
}

long puppet_do(struct puppet puppet, const char *order)
{
    puppet_tell(puppet, order);
    return puppet_answer(puppet, order);
}

void puppet_finish(struct puppet puppet)
{
    /* Forks of the test may hold the descriptor too, so a close would not be enough. */
    shutdown(puppet.fd, SHUT_WR);
    cr_assert_eq(process_reap(puppet.pid), 0);
    close(puppet.fd);
}

void setuid_loop_make(void)
{
    struct statvfs filesystem;

    need_root();
    need_counting();
    cr_assert_eq(statvfs(".", &filesystem), 0);
    if (filesystem.f_flag & ST_NOSUID)
        harness_skip("the scratch directory is mounted nosuid");
    process_run(0, "cp \"$(which loop)\" setuid-loop");
    cr_assert(chown("setuid-loop", 65534, 65534) == 0 && chmod("setuid-loop", 04755) == 0);
}
