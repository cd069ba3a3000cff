/* SPDX-License-Identifier: MIT */
/* $SOAK_SECONDS of rowdy clients and reloads, beside a pin whose count must stay exact. */
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "tests/soak/rowdy.h"
#include "tests/support/harness.h"

enum {
    SEATS = 8,
    ROUNDS_PER_LAP = 100,
    HITS = 10,
    WITNESS_SLOT = SLOTS - 1, /* which no other test watches */
    CHILD_CGROUPS = 4,
    MEMORY_SLACK_KB = 1024,
};

static struct playground ground;
static const char *yard; /* the directory of its cgroup */
static struct dice dice = {1};
static pid_t seats[SEATS];

static const char *config(unsigned variant)
{
    return text("[broker]\ncgroup_method = %s\n[lease watch]\nevents = %s\ncgroups = %s/c*\n",
                variant % 3 ? "auto" : "kernel", variant % 2 ? "task-clock" : "page-faults",
                ground.cgroup);
}

static void ground_lay_out(void)
{
    ground.scores = mmap(NULL, sizeof *ground.scores, PROT_READ | PROT_WRITE,
                         MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(ground.scores, MAP_FAILED);
    ground.cgroup = cgroup_make("yard");
    /* Debug registers on whole CPUs would be taken from everyone else on a real machine. */
    ground.whole_cpus_are_ours = machine_is_guest();
    ground.pool = machine_is_guest() ? "core" : "breakpoint";
    for (unsigned l = 0; l < SCARCE_LISTS; l++)
        ground.scarce[l] = machine_is_guest() ? fillers(l, 1 + l) : watchpoints(1 + l, 1 + l);
}

static void seat_empty(pid_t *seat)
{
    if (*seat)
        process_kill(*seat);
    *seat = 0;
}

static void round_play(struct pmuc_conn *conn)
{
    pid_t *seat = &seats[dice_roll(&dice, SEATS)];
    char directory[PATH_MAX], procs[PATH_MAX + 16];

    snprintf(directory, sizeof directory, "%s/c%u", yard, dice_roll(&dice, CHILD_CGROUPS));
    snprintf(procs, sizeof procs, "%s/cgroup.procs", directory);
    seat_empty(seat);
    if (rmdir(directory) < 0)
        mkdir(directory, 0755);

    const struct dice own = {dice_roll(&dice, UINT32_MAX)};
    *seat = process_fork();
    if (!*seat) {
        const int fd = open(procs, O_WRONLY | O_CLOEXEC);

        if (fd >= 0 && write(fd, "0", 1) == 1)
            close(fd);
        rowdy_run(&ground, own);
    }
    usleep(dice_roll(&dice, machine_is_guest() ? 100000 : 40000));
    if (dice_one_in(&dice, 40)) {
        text_to_file("broker.conf", config(dice_roll(&dice, 6)));
        assert_ok(pmuc_reload(conn));
    }
}

/* Back to where a lap started: the witness, and the standing lease with no cgroup to count. */
static void lap_finish(struct pmuc_conn *conn, struct puppet witness)
{
    for (pid_t *seat = seats; seat < seats + SEATS; seat++)
        seat_empty(seat);
    for (unsigned c = 0; c < CHILD_CGROUPS; c++) {
        const char *directory = text("%s/c%u", yard, c);

        WAIT_UNTIL(rmdir(directory) == 0 || errno == ENOENT, "%s stays busy", directory);
    }
    text_to_file("broker.conf", config(0));
    assert_ok(pmuc_reload(conn));
    text_to_file("broker.conf", config(1));
    assert_ok(pmuc_reload(conn));
    client_await_state(conn, "watch", "active");
    WAIT_UNTIL(client_leases(conn) == 2, "%zu leases stay", client_leases(conn));
    for (pid_t orphan; (orphan = waitpid(-1, NULL, WNOHANG)) > 0;)
        cr_assert(orphan != broker_pid() && orphan != witness.pid, "%s", broker_log());
    cr_assert(!ground.scores->has_failed, "%s", ground.scores->failure);
}

static void scores_check(void)
{
    unsigned long grants = 0;

    for (int scope = 0; scope < SCOPES; scope++) {
        for (int mode = 0; mode < MODES; mode++) {
            cr_assert_gt(ground.scores->grants[scope][mode], 0, "scope %d, mode %d", scope, mode);
            grants += ground.scores->grants[scope][mode];
        }
    }
    printf("soak: %lu grants, %lu refusals, %lu records\n", grants, ground.scores->refusals,
           ground.scores->samples);
}

Test(soak, witness_stays_exact_and_the_broker_flat, .init = harness_begin, .fini = harness_end)
{
    const char *seconds = getenv("SOAK_SECONDS");
    const unsigned long start = clock_ms(CLOCK_MONOTONIC);
    const unsigned long length = 1000 * (seconds ? strtoul(seconds, NULL, 10) : 1200);

    need_cpu_scope();
    need_watchpoints();
    need_cgroups();
    ground_lay_out();
    yard = cgroup_directory("yard");
    broker_start_with(config(1), "");

    struct pmuc_conn *conn = client_connect();
    const struct puppet witness = puppet_start();
    struct pmuc_lease *pin = client_reserve(
        conn,
        .events = machine_is_guest() ? text("%s,instructions:u", watchpoints(WITNESS_SLOT, 1))
                                     : watchpoints(WITNESS_SLOT, 1),
        .mode = PMUC_PINNED, .pid = witness.pid);
    unsigned long hits = 0, elapsed = 0;
    int descriptors = 0;
    long settled_kb = 0, kb = 0;

    const char *order = text("hit %d %d", WITNESS_SLOT, HITS);

    ground.witness = witness.pid;
    while (elapsed < length) {
        for (int round = 0; round < ROUNDS_PER_LAP; round++) {
            round_play(conn);
            puppet_do(witness, order);
            assert_exact(pin, 0, hits += HITS);
            assert_status(client_read(pin, pmuc_lease_rows(pin) - 1), PMUC_EXACT);
        }
        lap_finish(conn, witness);
        elapsed = clock_ms(CLOCK_MONOTONIC) - start;
        /* The first lap may leave what is made on first use. */
        descriptors = descriptors ? descriptors : broker_descriptors("");
        WAIT_UNTIL(broker_descriptors("") <= descriptors, "from %d descriptors to %d", descriptors,
                   broker_descriptors(""));
        kb = broker_memory_kb();
        if (elapsed < length / 4 || !settled_kb)
            settled_kb = kb > settled_kb ? kb : settled_kb;
    }
    printf("soak: %lu s, %lu clients; %d descriptors, then %d; %ld kB in the first quarter, then "
           "%ld\n",
           elapsed / 1000, hits / HITS, descriptors, broker_descriptors(""), settled_kb, kb);
    cr_assert_leq(kb, settled_kb + MEMORY_SLACK_KB);
    scores_check();
    fflush(stdout);
    harness_pass();
}
