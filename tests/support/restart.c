/* SPDX-License-Identifier: MIT */
#include "tests/support/restart.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

struct pmuc_conn *restart_broker_start(const char *config)
{
    /* Linux can charge a user for good for each remapped ring, which matters without CAP_IPC_LOCK.
     */
    need_root();
    need_counting();
    broker_start_with(config, "");
    return client_connect();
}

void restart_by(enum restart_way way)
{
    const pid_t old = broker_pid();
    struct pmuc_conn *conn;

    if (way == BY_KILL) {
        restart_signal(SIGKILL);
    } else {
        assert_ok(pmuc_connect(broker_socket(), &conn));
        assert_ok(pmuc_restart(conn));
        pmuc_disconnect(conn);
    }
    cr_assert_neq(broker_pid(), old, "the old process still serves");
}

void restart_signal(int number)
{
    process_signal_and_await_exit(broker_pid(), number);
}

void restart_pause(void)
{
    const pid_t server = broker_pid();

    process_suspend(broker_keeper());
    process_signal_and_await_exit(server, SIGKILL);
}

void restart_resume(void)
{
    kill(broker_keeper(), SIGCONT);
    broker_pid();
}

pid_t restart_sleeper(void)
{
    const pid_t server = broker_pid();
    pid_t children[3];

    WAIT_UNTIL(process_children(broker_keeper(), children, 3) == 2,
               "the keeper does not have two children");
    return children[children[0] == server];
}

struct trap *restart_trap(void)
{
    const int fd = open("trap", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    const char *asan = getenv("ASAN_OPTIONS");
    char here[PATH_MAX];

    cr_assert(fd >= 0 && fchmod(fd, 0666) == 0 && ftruncate(fd, sizeof(struct trap)) == 0 &&
              getcwd(here, sizeof here));

    struct trap *trap = mmap(NULL, sizeof *trap, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    cr_assert_neq(trap, MAP_FAILED);
    close(fd);
    /* A restart loads the library as the broker's user, to whom the build may be closed. */
    process_run(0, "cp \"$(command -v trap.so)\" .");
    broker_set_environment(text("LD_PRELOAD=%s/trap.so " TRAP_VARIABLE "=%s/trap "
                                "ASAN_OPTIONS=%s:verify_asan_link_order=0",
                                here, here, asan ? asan : ""));
    return trap;
}
