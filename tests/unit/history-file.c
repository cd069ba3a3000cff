/* SPDX-License-Identifier: MIT */
/* The history's file: damage, other formats, other brokers, and disks that are full or slow. */
#include <semaphore.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "daemon/base/cleanup.h"
#include "tests/unit/history-rig.h"

enum {
    ENTRIES = 100,
};

TestSuite(history_file, .init = past_begin, .fini = past_end);

static sem_t *disk_gate;

/* This stands in for the C library's. */
int fdatasync(int fildes)
{
    if (disk_gate)
        sem_wait(disk_gate);
    return (int)syscall(SYS_fdatasync, fildes);
}

static void add_many(void)
{
    for (uid_t uid = 1; uid <= ENTRIES; uid++)
        past_add(USER(uid), "a \"label\"\n\x1b[2J\xff");
    archive_commit(&past.history->archive);
}

static void make_file(void)
{
    past_open();
    add_many();
    past_close(true);
}

static void overwrite(off_t offset, const void *bytes, size_t size)
{
    AUTO(close_fd) int fd = open(past.path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    cr_assert_eq(pwrite(fd, bytes, size, offset), (ssize_t)size);
}

static off_t size_of(const char *suffix)
{
    char path[sizeof past.path + 16];
    struct stat status;

    snprintf(path, sizeof path, "%s%s", past.path, suffix);
    return stat(path, &status) == 0 ? status.st_size : -1;
}

/* The second start must find the file mended, and add no note. */
static void assert_starts_with(size_t n_entries, const char *note)
{
    for (int start = 0; start < 2; start++) {
        past_open();

        const struct found *found = past_find(ADMIN, 0);
        cr_assert_eq(found->n_entries, n_entries, "%zu entries", found->n_entries);
        cr_assert_eq(found->n_notes, note != NULL);
        if (note) {
            assert_found(past_find(USER(9999), 0), note);
            assert_found(past_find(USER(9999), 0), past.path);
        }
        past_close(true);
    }
}

Test(history_file, a_stop_keeps_every_entry_with_its_text)
{
    struct stat status;

    make_file();
    assert_starts_with(ENTRIES, NULL);
    past_open();
    assert_found(past_find(USER(1), 0), "[1 uid 1 'a \"label\"\n\x1b[2J\xff' ]");
    cr_assert(stat(past.path, &status) == 0 && (status.st_mode & 0777) == 0600);
}

Test(history_file, a_wrong_byte_costs_one_entry)
{
    make_file();
    overwrite(1000, "?", 1);
    assert_starts_with(ENTRIES - 1, "in 128 of its bytes are lost");
}

Test(history_file, a_wrong_head_costs_no_entry)
{
    make_file();
    overwrite(0, "?", 1);
    assert_starts_with(ENTRIES, "was damaged");
}

Test(history_file, a_short_file_keeps_the_entries_before_the_cut)
{
    make_file();
    cr_assert_eq(truncate(past.path, (1 + 2 * 10) * sizeof(struct cell) + 50), 0);
    assert_starts_with(10, "cut short");
}

Test(history_file, a_newer_format_is_kept_aside)
{
    make_file();

    const off_t size = size_of("");
    overwrite(offsetof(struct file_head, format), &(uint32_t){HISTORY_FORMAT + 1}, 4);
    assert_starts_with(ENTRIES, "has format 2");
    cr_assert_eq(size_of(".newer"), size);
}

Test(history_file, a_file_that_is_no_history_is_kept_aside)
{
    overwrite(0, "notes", 5);
    assert_starts_with(0, "is no history");
    cr_assert_eq(size_of(".damaged"), 5);
}

Test(history_file, a_second_broker_leaves_the_file_alone)
{
    make_file();
    past_open();

    struct history_rig first = past;
    past.history = NULL;
    past_open();
    cr_assert_eq(past.files.file, -1);
    past_add(USER(1), "second");
    assert_found(past_find(ADMIN, 0), "another broker is using it");
    cr_assert_eq(past_find(ADMIN, 0)->n_entries, 1);
    past_close(true);
    past = first;
    past_close(true);
    assert_starts_with(ENTRIES, NULL);
}

Test(history_file, a_link_is_not_followed)
{
    cr_assert_eq(symlink("history.newer", past.path), 0);
    past_open();
    assert_found(past_find(ADMIN, 0), "cannot write");
    cr_assert_eq(size_of(".newer"), -1);
}

Test(history_file, a_full_disk_is_reported_and_loses_nothing_once_it_has_room)
{
    struct rlimit limit;

    make_file();
    past_open();
    signal(SIGXFSZ, SIG_IGN); /* the log may be a file that is past the limit */
    cr_assert_eq(getrlimit(RLIMIT_FSIZE, &limit), 0);
    cr_assert_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){(rlim_t)size_of(""), limit.rlim_max}), 0);
    add_many();
    past_flush();
    cr_assert_eq(setrlimit(RLIMIT_FSIZE, &limit), 0);
    assert_found(past_find(USER(1), 0), "(File too large)");
    cr_assert_eq(past_find(ADMIN, 0)->n_entries, 2 * (size_t)ENTRIES);
    past_flush();
    cr_assert_eq(past_find(ADMIN, 0)->n_notes, 0);
    past_close(false);
    past_open();
    cr_assert_eq(past_find(ADMIN, 0)->n_entries, 2 * (size_t)ENTRIES);
}

Test(history_file, a_removed_file_is_reported)
{
    past_open();
    cr_assert_eq(unlink(past.path), 0);
    add_many();
    past_flush();
    assert_found(past_find(USER(1), 0), "it has been removed");
}

Test(history_file, a_disk_that_hangs_holds_up_no_entry_and_no_query)
{
    sem_t gate;

    past_open();
    sem_init(&gate, 0, 0);
    disk_gate = &gate;
    for (int round = 0; round < 20; round++) {
        past_add(USER(1 + (uid_t)round), "");
        cr_assert_neq(history_writer_run(&past.history->writer, past.now += SECOND), NEVER);
    }
    cr_assert_eq(past_find(ADMIN, 0)->n_entries, 20);
    assert_found(past_find(ADMIN, 0), "the disk does not answer");
    for (int i = 0; i < 10; i++)
        sem_post(&gate);
    past_close(true);
    disk_gate = NULL;
    assert_starts_with(20, NULL);
}

Test(history_file, the_next_process_writes_what_a_crashed_one_had_not)
{
    past_open();
    add_many();
    past_crash(past.history->archive.version);
    past_flush();
    cr_assert_eq(history_writer_run(&past.history->writer, past.now), NEVER);
    past_close(false);
    past_open();
    cr_assert_eq(past_find(ADMIN, 0)->n_entries, ENTRIES);
}

Test(compat, history_of_format_1_is_still_read, .init = past_begin, .fini = past_end)
{
    past.files.file = open("tests/compat/history-v1", O_RDONLY | O_CLOEXEC);
    cr_assert_geq(past.files.file, 0, "run this from the top of the tree");
    past.files.memory = history_file_load(past.files.file);
    past_crash(0);

    const struct found *found = past_find(ADMIN, 0);
    cr_assert(found->n_entries == 14 && found->n_events == 18 && found->n_notes == 0);
    assert_found(found, "room) [1 uid 1000 'sweep' ] [2 uid 0 'bench' ]\nrefused x1 (not enough");
    assert_found(found, "flexible) [3 uid 1000 'late' ] [2 uid 0 'bench' ]");
    assert_found(found, "(the lease was revoked by uid 0) [2 uid 0 'bench' ] [0 uid 0 '' ]");
    assert_found(found, "'sweep' ] cycles:u=650648250 partial instructions:u=976025424 partial");
    assert_found(found, "released x5 (released by its owner) [0 uid 1000 'loop' ]");
    cr_assert_eq(past_find(USER(1000), 0)->n_leases, 13);
    cr_assert_eq(past_find(ADMIN, .label = "sweep", .since_ns = 1798700243333046473)->n_entries, 1);
    cr_assert_eq(past_find(ADMIN, .label = "sweep", .since_ns = 1798700243333046474)->n_entries, 0);
}
