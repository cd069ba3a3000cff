/* SPDX-License-Identifier: MIT */
/* Runs random clients and reloads for $SOAK_SECONDS, beside a pinned lease that must stay exact. */
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "tests/soak/random_client.h"
#include "tests/support/harness.h"

enum {
    CLIENTS = 8,
    ROUNDS_PER_LAP = 100,
    HITS = 10,
    EXACT_SLOT = SLOTS - 1, /* no other test watches this slot */
    CHILD_CGROUPS = 4,
    MEMORY_SLACK_KB = 1024,
};

static struct soak_setup soak;
static const char *cgroup_dir; /* the directory of the soak's cgroup */
static struct dice dice = {1};
static pid_t clients[CLIENTS];

static const char *config(unsigned variant)
{
    return text("[broker]\ncgroup_method = %s\n[lease watch]\nevents = %s\ncgroups = %s/c*\n",
                variant % 3 ? "auto" : "kernel", variant % 2 ? "task-clock" : "page-faults",
                soak.cgroup);
}

static void soak_prepare(void)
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
}

static void client_kill(pid_t *client)
{
    if (*client)
        process_kill(*client);
    *client = 0;
}

static void round_run(struct pmuc_conn *conn)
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
    usleep(dice_roll(&dice, machine_is_guest() ? 100000 : 40000));
    if (dice_one_in(&dice, 40)) {
        text_to_file("broker.conf", config(dice_roll(&dice, 6)));
        assert_ok(pmuc_reload(conn));
    }
}

/* Ends a lap, leaving only the exact lease and the standing lease, which has no cgroup to count. */
static void lap_finish(struct pmuc_conn *conn, struct puppet exact_target)
{
    for (pid_t *client = clients; client < clients + CLIENTS; client++)
        client_kill(client);
    for (unsigned c = 0; c < CHILD_CGROUPS; c++) {
        const char *directory = text("%s/c%u", cgroup_dir, c);

        WAIT_UNTIL(rmdir(directory) == 0 || errno == ENOENT, "%s stays busy", directory);
    }
    text_to_file("broker.conf", config(0));
    assert_ok(pmuc_reload(conn));
    text_to_file("broker.conf", config(1));
    assert_ok(pmuc_reload(conn));
    client_await_state(conn, "watch", "active");
    WAIT_UNTIL(client_leases(conn) == 2, "%zu leases stay", client_leases(conn));
    for (pid_t orphan; (orphan = waitpid(-1, NULL, WNOHANG)) > 0;)
        cr_assert(orphan != broker_keeper() && orphan != exact_target.pid, "%s", broker_log());
    cr_assert(!soak.stats->has_failed, "%s", soak.stats->failure);
}

static void stats_check(void)
{
    unsigned long grants = 0;

    for (int scope = 0; scope < SCOPES; scope++) {
        for (int mode = 0; mode < MODES; mode++) {
            cr_assert_gt(soak.stats->grants[scope][mode], 0, "scope %d, mode %d", scope, mode);
            grants += soak.stats->grants[scope][mode];
        }
    }
    printf("soak: %lu grants, %lu refusals, %lu records\n", grants, soak.stats->refusals,
           soak.stats->samples);
}

Test(soak, a_pin_stays_exact_and_the_broker_does_not_grow, .init = harness_begin,
     .fini = harness_end)
{
    const char *seconds = getenv("SOAK_SECONDS");
    const unsigned long start = clock_ms(CLOCK_MONOTONIC);
    const unsigned long length = 1000 * (seconds ? strtoul(seconds, NULL, 10) : 1200);

    need_cpu_scope();
    need_watchpoints();
    need_cgroups();
    soak_prepare();
    cgroup_dir = cgroup_directory("yard");
    broker_start_with(config(1), "");

    struct pmuc_conn *conn = client_connect();
    const struct puppet exact_target = puppet_start();
    struct pmuc_lease *pin = client_reserve(
        conn,
        .events = machine_is_guest() ? text("%s,instructions:u", watchpoints(EXACT_SLOT, 1))
                                     : watchpoints(EXACT_SLOT, 1),
        .mode = PMUC_PINNED, .pid = exact_target.pid);
    unsigned long hits = 0, elapsed = 0;
    int descriptors = 0;
    long settled_kb = 0, kb = 0;

    const char *order = text("hit %d %d", EXACT_SLOT, HITS);

    soak.exact_target = exact_target.pid;
    while (elapsed < length) {
        for (int round = 0; round < ROUNDS_PER_LAP; round++) {
            round_run(conn);
            puppet_do(exact_target, order);
            assert_exact(pin, 0, hits += HITS);
            assert_status(client_read(pin, pmuc_lease_rows(pin) - 1), PMUC_EXACT);
        }
        lap_finish(conn, exact_target);
        elapsed = clock_ms(CLOCK_MONOTONIC) - start;
        /* The first lap may leave behind what the broker allocates on first use. */
        descriptors = descriptors ? descriptors : broker_descriptors("");
        WAIT_UNTIL(broker_descriptors("") <= descriptors, "from %d descriptors to %d", descriptors,
                   broker_descriptors(""));
        kb = process_memory_kb(broker_pid());
        if (elapsed < length / 4 || !settled_kb)
            settled_kb = kb > settled_kb ? kb : settled_kb;
    }
    printf("soak: %lu s, %lu clients; %d descriptors, then %d; %ld kB in the first quarter, then "
           "%ld\n",
           elapsed / 1000, hits / HITS, descriptors, broker_descriptors(""), settled_kb, kb);
    cr_assert_leq(kb, settled_kb + MEMORY_SLACK_KB);
    stats_check();
    fflush(stdout);
    harness_pass();
}
