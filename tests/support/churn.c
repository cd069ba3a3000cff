/* SPDX-License-Identifier: MIT */
#include "tests/support/churn.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "tests/support/harness.h"
#include "tests/support/random_client.h"

enum {
    CLIENTS = 8,
    CHILD_CGROUPS = 4,
    ENDED_ORPHANS_MAX = 16,
};

static struct soak_setup soak;
static const char *cgroup_dir; /* the directory of the soak's cgroup */
static const char *more_config;
static struct dice dice = {1};
static pid_t clients[CLIENTS];

static const char *config_variant(unsigned variant)
{
    return text("[broker]\ncgroup_method = %s\n[lease watch]\nevents = %s\ncgroups = %s/c*\n%s",
                variant % 3 ? "auto" : "kernel", variant % 2 ? "task-clock" : "page-faults",
                soak.cgroup, more_config);
}

void churn_start(const char *config, pid_t target)
{
    soak.stats =
        mmap(NULL, sizeof *soak.stats, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(soak.stats, MAP_FAILED);
    soak.cgroup = cgroup_make("yard");
    /* Debug registers on whole CPUs would be taken from everyone else on a real machine. */
    soak.whole_cpus_are_ours = machine_is_guest();
    soak.pool = machine_is_guest() ? "core" : "breakpoint";
    for (unsigned l = 0; l < SCARCE_LISTS; l++)
        soak.scarce[l] = machine_is_guest() ? distinct_events(l, 1 + l) : watchpoints(1 + l, 1 + l);
    soak.exact_target = target;
    cgroup_dir = cgroup_directory("yard");
    more_config = config;
    broker_start_with(config_variant(1), "");
}

static void client_kill(pid_t *client)
{
    if (*client)
        process_kill(*client);
    *client = 0;
}

void churn_round(struct pmuc_conn *conn, unsigned most_us)
{
    pid_t *client = &clients[dice_roll(&dice, CLIENTS)];
    char directory[PATH_MAX], procs[PATH_MAX + 16];

    snprintf(directory, sizeof directory, "%s/c%u", cgroup_dir, dice_roll(&dice, CHILD_CGROUPS));
    snprintf(procs, sizeof procs, "%s/cgroup.procs", directory);
    client_kill(client);
    if (rmdir(directory) < 0)
        mkdir(directory, 0755);

    const struct dice own = {dice_roll(&dice, UINT32_MAX)};
    *client = process_fork();
    if (!*client) {
        const int fd = open(procs, O_WRONLY | O_CLOEXEC);

        if (fd >= 0 && write(fd, "0", 1) == 1)
            close(fd);
        random_client_run(&soak, own);
    }
    usleep(dice_roll(&dice, most_us));
    if (dice_one_in(&dice, 40)) {
        text_to_file("broker.conf", config_variant(dice_roll(&dice, 6)));
        assert_ok(pmuc_reload(conn));
    }
}

void churn_settle(struct pmuc_conn *conn, size_t others)
{
    for (pid_t *client = clients; client < clients + CLIENTS; client++)
        client_kill(client);
    for (unsigned c = 0; c < CHILD_CGROUPS; c++) {
        const char *directory = text("%s/c%u", cgroup_dir, c);

        WAIT_UNTIL(rmdir(directory) == 0 || errno == ENOENT, "%s stays busy", directory);
    }
    text_to_file("broker.conf", config_variant(0));
    assert_ok(pmuc_reload(conn));
    text_to_file("broker.conf", config_variant(1));
    assert_ok(pmuc_reload(conn));
    client_await_state(conn, "watch", "active");
    WAIT_UNTIL(client_leases(conn) == 1 + others, "%zu leases stay", client_leases(conn));
    for (pid_t orphan; (orphan = waitpid(-1, NULL, WNOHANG)) > 0;)
        cr_assert(orphan != broker_keeper() && orphan != soak.exact_target, "%s", broker_log());
    cr_assert(!soak.stats->has_failed, "%s", soak.stats->failure);
}

int churn_descriptors(void)
{
    const int records = broker_descriptors("memfd:pmubroker records");

    if (records > ENDED_ORPHANS_MAX)
        cr_assert_fail("the broker keeps the records of %d leases", records);
    return broker_descriptors("") - records;
}

long churn_memfds_kb(const char *name)
{
    DIR *dir = opendir(text("/proc/%d/fd", broker_keeper()));
    const char *wanted = text("memfd:%s", name);
    long kb = 0;

    cr_assert(dir);
    for (const struct dirent *entry; (entry = readdir(dir));) {
        char link[64] = "";
        struct stat file;

        if (readlinkat(dirfd(dir), entry->d_name, link, sizeof link - 1) > 0 &&
            strstr(link, wanted) && fstatat(dirfd(dir), entry->d_name, &file, 0) == 0)
            kb += file.st_blocks / 2;
    }
    closedir(dir);
    return kb;
}

void churn_report(void)
{
    unsigned long grants = 0;

    for (int scope = 0; scope < SCOPES; scope++) {
        for (int mode = 0; mode < MODES; mode++) {
            cr_assert_gt(soak.stats->grants[scope][mode], 0, "scope %d, mode %d", scope, mode);
            grants += soak.stats->grants[scope][mode];
        }
    }
    cr_log_info("%lu grants, %lu refusals, %lu records", grants, soak.stats->refusals,
                soak.stats->samples);
}
