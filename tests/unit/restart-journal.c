/* SPDX-License-Identifier: MIT */
/* The journal, the encoding of facts, and SOCKET.state. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "daemon/restart/boot_file.h"
#include "daemon/restart/facts.h"
#include "tests/unit/rig.h"

static uint8_t bytes[256];
static _Atomic uint64_t end;
static struct journal journal = {.bytes = bytes, .capacity = sizeof bytes, .end = &end};
static struct journal_index entries;
static struct errmsg errmsg;

static void add_text(uint64_t key, const char *text)
{
    size_t room;
    uint8_t *at = journal_room(&journal, &room);

    memcpy(at, text, MIN(strlen(text) + 1, room));
    journal_append(&journal, key, strlen(text) + 1);
}

static int read_up_to(size_t length)
{
    journal_index_clear(&entries);
    return journal_index_read(&entries, bytes, length, &errmsg);
}

static void setup(void)
{
    journal_begin(&journal);
}

static void teardown(void)
{
    journal_index_clear(&entries);
    rig_stop();
}

TestSuite(journal, .init = setup, .fini = teardown);

Test(journal, the_last_committed_entry_for_a_key_counts)
{
    add_text(2, "old");
    add_text(1, "erased");
    add_text(2, "new");
    journal_erase(&journal, 1);
    journal_commit(&journal);
    add_text(2, "uncommitted");
    cr_assert_eq(read_up_to(end), 0);
    cr_assert_eq(entries.n, 1);
    cr_assert_str_eq((const char *)journal_index_find(&entries, 2)->content, "new");
}

Test(journal, a_mark_applies_only_to_earlier_records)
{
    add_text(1, "before");
    journal_append(&journal, saved_key(MARK_CLOSED, 7), 0);
    add_text(2, "after");
    cr_assert_eq(read_up_to(journal.length), 0);
    cr_assert(journal_index_has_mark(&entries, journal_index_find(&entries, 1), MARK_CLOSED, 7));
    cr_assert(!journal_index_has_mark(&entries, journal_index_find(&entries, 1), MARK_CLOSED, 8));
    cr_assert(!journal_index_has_mark(&entries, journal_index_find(&entries, 2), MARK_CLOSED, 7));
}

Test(journal, one_that_is_cut_short_or_has_overflowed_is_refused)
{
    const size_t empty = journal.length;

    add_text(1, "a record");
    for (size_t length = 0; length <= journal.length; length++)
        cr_assert_eq(read_up_to(length),
                     length == empty || length == journal.length ? 0 : -EBADMSG);
    while (!journal.is_full)
        add_text(1, "a record");
    journal_commit(&journal);
    cr_assert_eq(read_up_to(end), -EBADMSG);
}

Test(journal, a_later_version_is_refused_with_the_way_out)
{
    bytes[journal.length - sizeof(uint32_t)]++;
    cr_assert_eq(journal_version(bytes, journal.length), STATE_VERSION + 1);
    cr_assert_eq(read_up_to(journal.length), -EPROTONOSUPPORT);
    assert_mentions(errmsg.text, "stop the broker and start it");
}

struct sample {
    uint64_t large;
    int negative;
    bool flag;
    double real;
    char *text, *none;
    struct cpuset cpus;
};

static void sample_facts(struct facts *facts, struct sample *sample)
{
    FACTS(facts, sample, large, negative, flag, real, text, none, cpus);
}

Test(journal, facts_keep_their_values_and_a_short_record_fails)
{
    struct sample saved = {UINT64_MAX, -2, true, 0.1, "text", NULL, {{0}}};
    struct facts out = {.out = bytes, .left = sizeof bytes};

    cpuset_add(&saved.cpus, CPUSET_MAX - 1);
    sample_facts(&out, &saved);
    cr_assert(!out.has_failed);
    for (size_t size = sizeof bytes - out.left, length = 0; length <= size; length++) {
        struct facts in = {.in = bytes, .left = length};
        struct sample loaded = {0};

        sample_facts(&in, &loaded);
        cr_assert_eq(in.has_failed, length < size);
        if (!in.has_failed)
            cr_assert(loaded.large == UINT64_MAX && loaded.negative == -2 && loaded.flag &&
                      loaded.real == 0.1 && strcmp(loaded.text, "text") == 0 && !loaded.none &&
                      cpuset_equal(&loaded.cpus, &saved.cpus));
        free(loaded.text);
    }
}

static uint64_t last_id_after_reopening(const char *socket_path)
{
    AUTO(close_fd) int fd = boot_file_open(socket_path);

    cr_assert_geq(fd, 0);
    return *boot_file_map_last_id(fd);
}

Test(journal, the_boot_file_serves_only_its_own_boot_and_its_own_user)
{
    char directory[] = "/tmp/pmubroker-boot.XXXXXX", socket_path[64], path[80];

    cr_assert(mkdtemp(directory));
    snprintf(socket_path, sizeof socket_path, "%s/socket", directory);
    snprintf(path, sizeof path, "%s.state", socket_path);

    AUTO(close_fd) int fd = boot_file_open(socket_path);
    cr_assert_geq(fd, 0);
    *boot_file_map_last_id(fd) = 41;
    cr_expect_eq(last_id_after_reopening(socket_path), 41);
    cr_expect_eq(pwrite(fd, "another boot", 12, 0), 12);
    cr_expect_eq(last_id_after_reopening(socket_path), 0);
    fchmod(fd, 0620);
    cr_expect_eq(boot_file_open(socket_path), -1);
    unlink(path);
    rmdir(directory);
}

/* Returns the size of the journal of holds in `fd`, and starts a new broker. */
static off_t stop_with_two_holds(int fd)
{
    rig_start("arm-server");

    struct user *user = rig_user(0);
    const struct pmuc_request hold =
        PMUC_REQUEST(.mode = PMUC_HOLD, .hold_counters = 2, .label = "prolog", .scope = PMUC_SYSTEM,
                     .lifetime = PMUC_FAMILY);

    user->client.identity.is_root = true;
    cr_assert(rig_request(rig_user(0), &hold) && rig_request(user, &hold));
    rig_leave(user);
    boot_file_save_holds(fd, rig.broker);
    rig_stop();
    rig_start("arm-server");
    rig.broker->last_id = 2;
    return lseek(fd, 0, SEEK_END);
}

Test(journal, only_a_detached_hold_comes_back_from_the_boot_file_and_only_once)
{
    AUTO(close_fd) int fd = memfd_create("boot", MFD_CLOEXEC);
    const off_t size = stop_with_two_holds(fd);

    boot_file_restore_holds(fd, rig.broker);

    const struct lease *hold = broker_find_lease(rig.broker, 2);
    cr_assert(hold && hold->state == LEASE_ACTIVE && !hold->client);
    cr_assert_str_eq(hold->request.label, "prolog");
    cr_assert_null(broker_find_lease(rig.broker, 1));
    cr_assert_lt(lseek(fd, 0, SEEK_END), size);
}

Test(journal, a_damaged_boot_file_brings_nothing_back)
{
    AUTO(close_fd) int fd = memfd_create("boot", MFD_CLOEXEC);

    cr_assert_eq(ftruncate(fd, stop_with_two_holds(fd) - 1), 0);
    boot_file_restore_holds(fd, rig.broker);
    cr_assert(list_is_empty(&rig.broker->leases));
}
