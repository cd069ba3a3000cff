/* SPDX-License-Identifier: MIT */
/*
 * The saved state's format, against recordings of each version. tests/compat/record-state makes
 * them, with STATE_RECORD=1 in the environment of these tests.
 */
#include <fcntl.h>
#include <sys/mman.h>

#include "daemon/base/array.h"
#include "daemon/restart/settings_facts.h"
#include "daemon/restart/state_file.h"
#include "proto/page.h"
#include "tests/unit/config-probe.h"
#include "tests/unit/keeper.h"
#include "tests/unit/recorded-state.h"
#include "tests/unit/state-text.h"

#define EVERY_KEY "tests/compat/every-key.conf"

struct file {
    char bytes[1 << 18]; /* these end with a NUL */
    size_t length;
};

static const char *recording_path(unsigned version, const char *suffix)
{
    static char path[64];

    snprintf(path, sizeof path, "tests/compat/state-v%u%s", version, suffix);
    return path;
}

static void file_read(struct file *file, const char *path)
{
    FILE *stream = fopen(path, "re");

    cr_assert(stream, "cannot read %s; for a new version, run make state-baseline", path);
    file->length = fread(file->bytes, 1, sizeof file->bytes - 1, stream);
    file->bytes[file->length] = '\0';
    cr_assert(feof(stream), "%s is too long for this test", path);
    fclose(stream);
}

static void file_write(const char *path, const void *bytes, size_t length)
{
    FILE *stream = fopen(path, "we");

    cr_assert(stream && fwrite(bytes, 1, length, stream) == length && fclose(stream) == 0);
}

static void expect_same_lines(const char *got, const char *wanted, const char *what)
{
    for (unsigned line = 1; *got || *wanted; line++) {
        const int n_got = (int)strcspn(got, "\n"), n_wanted = (int)strcspn(wanted, "\n");

        if (n_got != n_wanted || strncmp(got, wanted, (size_t)n_got) != 0)
            cr_assert_fail("line %u of %s is\n%.*s\nbut the state loads as\n%.*s", line, what,
                           n_wanted, wanted, n_got, got);
        got += n_got + (got[n_got] != '\0');
        wanted += n_wanted + (wanted[n_wanted] != '\0');
    }
}

static void load_text(struct file *text, const void *journal, size_t length)
{
    static struct recorded recorded;
    struct errmsg errmsg;

    cr_assert_eq(recorded_load(&recorded, journal, length, &errmsg), 0, "%s", errmsg.text);

    char *common = state_text(recorded.broker, recorded.settings);
    char *own = recorded.server
                    ? state_text_of_linux(recorded.broker, recorded.server, &recorded.host)
                    : NULL;
    text->length =
        (size_t)snprintf(text->bytes, sizeof text->bytes, "%s%s", common, own ? own : "");
    cr_assert_lt(text->length, sizeof text->bytes);
    free(common);
    free(own);
    recorded_discard(&recorded);
}

static int compare_positions(const void *a, const void *b)
{
    return ORDER_OF(((const struct journal_entry *)a)->content,
                    ((const struct journal_entry *)b)->content);
}

/* Leaves out of a new recording the entries that later ones have replaced. */
static void recording_compact(const char *path)
{
    static struct file whole, compact;
    struct journal journal = {.bytes = (uint8_t *)compact.bytes, .capacity = sizeof compact.bytes};
    AUTO(journal_index_clear) struct journal_index index = {0};
    size_t room;

    file_read(&whole, path);
    cr_assert_eq(
        journal_index_read(&index, (uint8_t *)whole.bytes, whole.length, &(struct errmsg){0}), 0);
    qsort(index.entries, index.n, sizeof *index.entries, compare_positions);
    journal_begin(&journal);
    for (const struct journal_entry *entry = index.entries; entry < index.entries + index.n;
         entry++) {
        memcpy(journal_room(&journal, &room), entry->content, entry->size);
        journal_append(&journal, entry->key, entry->size);
    }
    file_write(path, journal.bytes, journal.length);
}

static void check_recordings(const char *journal_suffix, const char *text_suffix)
{
    static struct file journal, got, wanted;

    if (getenv("STATE_RECORD"))
        recording_compact(recording_path(STATE_VERSION, journal_suffix));
    for (unsigned version = 1; version <= STATE_VERSION; version++) {
        file_read(&journal, recording_path(version, journal_suffix));
        cr_assert_eq(journal_version((const uint8_t *)journal.bytes, journal.length), version);
        load_text(&got, journal.bytes, journal.length);
        if (getenv("STATE_RECORD") && version == STATE_VERSION)
            file_write(recording_path(version, text_suffix), got.bytes, got.length);
        file_read(&wanted, recording_path(version, text_suffix));
        expect_same_lines(got.bytes, wanted.bytes, recording_path(version, text_suffix));
    }
}

Test(compat, each_recorded_state_of_the_simulator_gives_its_values)
{
    check_recordings("-sim.journal", "-sim.txt");
}

Test(compat, each_recorded_state_of_a_real_broker_gives_its_values)
{
    check_recordings("-linux.journal", "-linux.txt");
}

static struct settings *settings_of(const struct file *file)
{
    struct settings *settings;

    return config_load_text(&settings, file->bytes, file->length, &(struct errmsg){0}) < 0
               ? NULL
               : settings;
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
static size_t settings_save(struct settings *settings, uint8_t *bytes, size_t room)
{
    struct facts facts = {.out = bytes, .left = room, .version = STATE_VERSION};

    settings_facts(&facts, settings);
    cr_assert(!facts.has_failed);
    return room - facts.left;
}

static struct lease *reserve_cgroup(struct user *user, const char *path,
                                    struct pmuc_request request)
{
    request.scope = PMUC_CGROUP;
    return rig_granted(user, rig_request_cgroup(user, &request, sim_cgroup_find(rig.sim, path)));
}

static void share_page(struct lease *lease)
{
    const int fd = memfd_create("page", MFD_CLOEXEC);
    const size_t size = page_size(lease->n_rows);

    cr_assert_eq(ftruncate(fd, (off_t)size), 0);
    budget_force(&lease->quota->budgets[LIMIT_DESCRIPTORS], 1);
    broker_start_refreshing(rig.broker, lease,
                            mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), fd);
}

static void scene_add_task_leases(struct user *alice, struct user *bob)
{
    struct lease *pin = rig_reserve(alice, .events = "{cycles,instructions},page-faults", .pid = 2,
                                    .mode = PMUC_PINNED, .label = "job", .priority = 2,
                                    .time_limit_ns = 3600 * SECOND, .refresh_ns = SECOND);

    share_page(pin);
    cr_assert_eq(rig_tie(pin, 9), 0);
    rig_reserve(alice, .events = rig_events(0, 10), .pid = 3, .weight = 3, .min_share = 5);
    rig_reserve(bob, .events = "mem:0x1000:w,mem:0x2000:w,mem:0x3000:w,mem:0x4000:w,mem:0x5000:w",
                .scope = PMUC_THREAD, .pid = 4, .flags = PMUC_INHERIT);
    rig_reserve(alice, .events = "cycles", .pid = 5, .cpus = "3", .sample_period = 10000000,
                .sample_fields = PMUC_SAMPLE_CALLCHAIN, .buffer_size = 128 << 10);
    rig_reserve(bob, .mode = PMUC_HOLD, .hold_counters = 2, .pid = 6);
    rig_reserve(bob, .events = "r110", .mode = PMUC_PINNED, .pid = 6, .flags = PMUC_STOPPED);
    rig_reserve(bob, .events = "{cpu/slots/,cpu/topdown-retiring/}", .pid = 7, .cpus = "5");
}

static void scene_add_wide_leases(struct user *root)
{
    rig_reserve(root, .events = "cycles,imc/cas_count_read/", .scope = PMUC_SYSTEM, .cpus = "4-5",
                .mode = PMUC_PINNED, .flags = PMUC_PER_CPU);
    rig_reserve(root, .events = rig_events(10, 9), .scope = PMUC_SYSTEM, .cpus = "6");
    rig_reserve(root, .events = rig_events(20, 4), .scope = PMUC_SYSTEM, .cpus = "7",
                .mode = PMUC_PINNED, .flags = PMUC_PREEMPTIBLE);
    rig_reserve(root, .mode = PMUC_HOLD, .hold_counters = 4, .hold_pmu = "cpu",
                .scope = PMUC_SYSTEM, .cpus = "7", .priority = 1);
    reserve_cgroup(root, "/a",
                   PMUC_REQUEST(.events = "instructions", .cgroup_pattern = "*", .cpus = "0-1"));
    reserve_cgroup(
        root, "/b",
        PMUC_REQUEST(.events = "branches,mem:0x6000:x", .cpus = "4", .mode = PMUC_PINNED));
    reserve_cgroup(root, "/c", PMUC_REQUEST(.mode = PMUC_HOLD, .hold_counters = 1, .cpus = "4"));
}

/* Gives the rig's broker a lease of every kind, in every state. */
static void scene_play(void)
{
    static struct standing standing = {.origin = "scene:1",
                                       .request = {.size = sizeof(struct pmuc_request),
                                                   .label = "node",
                                                   .events = "cs",
                                                   .cpus = "0",
                                                   .hold_pmu = "",
                                                   .scope = PMUC_SYSTEM}};
    struct user *root = rig_user(0), *alice = rig_user(1000), *bob = rig_user(1001);
    struct user *gone = rig_user(1002);
    struct pmuc_count rows[32];

    rig_limit(alice, RIGHTS_ALL & ~RIGHT_ADMIN);
    alice->client.identity.max_priority = 5;
    alice->client.identity.limits[LIMIT_LEASES] = 20;
    alice->client.identity.gid = 100;
    rig.settings.standing = &standing;
    rig.settings.n_standing = 1;
    rig_reconfigure();
    for (pid_t pid = 2; pid <= 8; pid++)
        sim_run(rig.sim, pid, pid - 2);
    sim_cgroup_move(rig.sim, sim_cgroup_find(rig.sim, "/a/x"), 2);
    sim_cgroup_move(rig.sim, sim_cgroup_find(rig.sim, "/a/y"), 3);
    sim_cgroup_move(rig.sim, sim_cgroup_find(rig.sim, "/b"), 6);
    scene_add_task_leases(alice, bob);
    scene_add_wide_leases(root);
    rig_reserve(gone, .events = "branch-misses", .pid = 8, .lifetime = PMUC_FAMILY);
    rig_leave(gone);

    const struct lease *revoked = rig_reserve(bob, .events = "cs", .pid = 8);
    cr_assert_null(rig_ask(root, .events = rig_events(30, 6), .scope = PMUC_SYSTEM, .cpus = "7",
                           .mode = PMUC_PINNED));
    cr_assert_null(rig_ask(root, .events = rig_events(30, 6), .scope = PMUC_SYSTEM, .cpus = "7",
                           .mode = PMUC_PINNED, .flags = PMUC_WAIT, .wait_ns = 600 * SECOND));
    cr_assert_eq(root->error, -EINPROGRESS);
    rig_run(40 * MILLISECOND);
    rig_revoke(revoked);
    rig_run(30 * MILLISECOND);
    list_each(lease, &rig.broker->leases, struct lease, link)
        if (lease->state == LEASE_ACTIVE)
            rig_read_all(lease, rows, COUNT_OF(rows));
    sim_cgroup_move(rig.sim, SIM_ROOT_CGROUP, 3);
    cr_assert_eq(sim_cgroup_remove(rig.sim, sim_cgroup_find(rig.sim, "/a/y")), 0);
    rig_poll();
}

/* This is what makes the recorded values those of the broker that saved them. */
Test(compat, a_state_that_is_saved_now_loads_with_the_values_that_it_had)
{
    static struct file config, journal, live, loaded;
    size_t room;

    file_read(&config, EVERY_KEY);

    struct settings *settings = settings_of(&config);
    const int first = open("/dev/null", O_RDONLY | O_CLOEXEC);
    while (dup(first) < RECORDED_FIRST_FD - 1)
        continue;
    keeper_start_rig(RECORDED_MACHINE);
    recorded_populate(rig.sim);
    keeper_start(NULL);
    scene_play();

    struct store *store = keeper_store();
    store_save_all(store);

    struct journal *current = &store->journals[*store->current];
    uint8_t *at = journal_room(current, &room);
    journal_append(current, saved_key(SAVED_SETTINGS, 0), settings_save(settings, at, room));
    for (size_t u = 0; u < rig.n_users; u++)
        journal_append(current, rig.users[u]->client.saved.key, 0);
    cr_assert_lt(current->length, sizeof journal.bytes);
    memcpy(journal.bytes, current->bytes, journal.length = current->length);

    char *text = state_text(rig.broker, settings);
    snprintf(live.bytes, sizeof live.bytes, "%s", text);
    free(text);
    keeper_stop();
    config_free(settings);
    closefrom(first);
    load_text(&loaded, journal.bytes, journal.length);
    expect_same_lines(loaded.bytes, live.bytes, "the live broker");
    if (getenv("STATE_RECORD"))
        file_write(recording_path(STATE_VERSION, "-sim.journal"), journal.bytes, journal.length);
}

Test(compat, the_settings_survive_a_restart)
{
    static struct file config;
    static uint8_t bytes[4096];

    file_read(&config, EVERY_KEY);

    struct settings *settings = settings_of(&config), *loaded = calloc(1, sizeof *loaded);
    struct facts facts = {.in = bytes,
                          .left = settings_save(settings, bytes, sizeof bytes),
                          .version = STATE_VERSION};
    AUTO(free_memory) char *before = strdup(probe_take(settings));

    settings_facts(&facts, loaded);
    cr_assert(!facts.has_failed && !facts.left);
    cr_assert_str_eq(probe_take(loaded), before);
}

/* A key that settings_facts() has forgotten makes no difference to what is saved. */
Test(compat, each_key_of_the_configuration_is_saved)
{
    static struct file config;
    static uint8_t all[4096], fewer[4096];
    unsigned compared = 0;

    file_read(&config, EVERY_KEY);

    struct settings *settings = settings_of(&config);
    const size_t size = settings_save(settings, all, sizeof all);
    config_free(settings);
    for (char *line = config.bytes; *line; line = strchr(line, '\n') + 1) {
        const char first = *line;

        /* The flexible mode is the default. */
        if (strchr("#[\n", first) || strncmp(line, "mode = flexible\n", 16) == 0)
            continue;
        *line = '#';
        settings = settings_of(&config);
        *line = first;
        if (!settings)
            continue;
        compared++;
        cr_expect(settings_save(settings, fewer, sizeof fewer) != size ||
                      memcmp(all, fewer, size) != 0,
                  "settings_facts() does not save '%.*s'", (int)strcspn(line, "\n"), line);
        config_free(settings);
    }
    cr_assert_geq(compared, 40);
}

/* The keeper that an upgrade executes reads the header that the one before has written. */
Test(compat, the_state_header_keeps_its_layout)
{
#define EXPECT_AT(member, offset)                                                                  \
    cr_expect_eq(offsetof(struct state_header, member), offset, #member " has moved to %zu",       \
                 offsetof(struct state_header, member))
    EXPECT_AT(ends, 0);
    EXPECT_AT(current, 16);
    EXPECT_AT(is_restored, 20);
    EXPECT_AT(is_ready, 21);
    EXPECT_AT(is_stopping, 22);
    EXPECT_AT(was_signalled, 23);
    EXPECT_AT(lease_at_work, 24);
    EXPECT_AT(restarts, 32);
    EXPECT_AT(crashes, 40);
    EXPECT_AT(culprit, 48);
    EXPECT_AT(culprit_faults, 56);
    EXPECT_AT(other_faults, 60);
    EXPECT_AT(had_other_fault, 64);
    EXPECT_AT(wants_reload, 65);
    EXPECT_AT(upgrade, 68);
    EXPECT_AT(old_version, 72);
    EXPECT_AT(next_binary, 76);
    EXPECT_AT(old_binary, 80);
    EXPECT_AT(ring_holder, 84);
    EXPECT_AT(next_ring_holder, 88);
    EXPECT_AT(keeper_fd, 92);
    EXPECT_AT(path, 96);
    EXPECT_AT(failure, 4192);
    EXPECT_AT(exchange.progress, 5216);
    EXPECT_AT(exchange.peer, 5224);
    EXPECT_AT(exchange.serial, 5232);
    EXPECT_AT(exchange.faults, 5240);
    EXPECT_AT(exchange.received, 5248);
    EXPECT_AT(exchange.sending, 5312);
    EXPECT_AT(exchange.sent, 5320);
    EXPECT_AT(exchange.extras, 5384);
    EXPECT_AT(exchange.bytes, 6448);
}
