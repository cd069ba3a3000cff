/* SPDX-License-Identifier: MIT */
/* Files of made-up records, of the kinds that this machine's hardware may not give. */
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "client/cli/record/writer.h"
#include "tests/support/deadline.h"

static struct writer recorded;
static char recorded_path[64];

/* The file has no name in any directory, so nothing is left behind. */
static int recorded_begin(const struct pmuc_encoding *events, size_t n_events)
{
    const int fd = memfd_create("perf.data", 0);

    cr_assert_geq(fd, 0);
    snprintf(recorded_path, sizeof recorded_path, "/proc/self/fd/%d", fd);
    writer_clear(&recorded);
    recorded =
        (struct writer){.file.format = {.events = events, .n_events = n_events, .n_leases = 1}};
    perf_format_init(&recorded.file.format, (char *[]){"record", NULL});
    cr_assert_eq(perf_file_open(&recorded.file, recorded_path), 0);
    return fd;
}

#define EVENT(text, ...)                                                                           \
    {                                                                                              \
        .name = (text), .format = "", __VA_ARGS__                                                  \
    }
#define ADD(...) writer_add(&recorded, &(struct pmuc_record){__VA_ARGS__, .pid = 7, .tid = 7}, 0)

static void assert_perf_says(const char *arguments, const char *const *phrases)
{
    static char output[8192];
    char command[256];

    snprintf(command, sizeof command, "perf %s -i %s 2>&1", arguments, recorded_path);

    FILE *perf = popen(command, "re"); /* NOLINT(cert-env33-c): a fixed command */
    cr_assert_not_null(perf);
    output[fread(output, 1, sizeof output - 1, perf)] = '\0';
    cr_assert_eq(pclose(perf), 0, "%s", output);
    for (; *phrases; phrases++)
        cr_assert(strstr(output, *phrases), "no '%s' in: %s", *phrases, output);
}

static void need_perf(void)
{
    if (system("perf --version >/dev/null 2>&1") != 0) /* NOLINT(cert-env33-c): likewise */
        cr_skip_test("needs perf");
}

Test(cli_perf_file, a_groups_counts_are_subtracted_counter_by_counter, .init = deadline_start)
{
    static const struct pmuc_encoding group[] = {
        EVENT("lead", .sample_period = 100, .sample_fields = PMUC_SAMPLE_COUNTS),
        EVENT("member", .config = 1),
    };
    static const uint64_t samples[][3] = {{1, 100, 5000}, {2, 101, 31}, {1, 202, 5042}};

    need_perf();
    recorded_begin(group, 2);
    for (size_t i = 0; i < 3; i++)
        ADD(.type = PMUC_RECORD_SAMPLE, .time = i + 1, .counter_id = samples[i][0], .n_counts = 2,
            .counts = ((const struct pmuc_sample_count[]){{0, samples[i][1]}, {1, samples[i][2]}}));
    ADD(.type = PMUC_RECORD_SAMPLE, .time = 4, .period = 103);
    cr_assert_eq(perf_file_close(&recorded.file), 0);
    assert_perf_says("script -F period,event",
                     (const char *[]){" 100   lead", " 5000 member", " 101   lead", " 31 member",
                                      " 102   lead", " 42 member", " 103   lead", NULL});
}

Test(cli_perf_file, perf_reads_branches_losses_and_throttles, .init = deadline_start)
{
    static const struct pmuc_branch branches[] = {{0x1110, 0x2220, 1 | 9 << 4},
                                                  {0x3330, 0x4440, 2}};
    static const struct pmuc_encoding event =
        EVENT("cycles:u", .sample_period = 100, .branch_filter = PMUC_BRANCH_ANY);

    need_perf();
    recorded_begin(&event, 1);
    ADD(.type = PMUC_RECORD_COMMAND, .name = "eightchr");
    ADD(.type = 999, .time = 1);
    ADD(.type = PMUC_RECORD_LOST, .time = 2, .lost = 41);
    ADD(.type = PMUC_RECORD_THROTTLED, .time = 3);
    ADD(.type = PMUC_RECORD_SAMPLE, .time = 4, .ip = 0x2224, .period = 100, .branches = branches,
        .n_branches = 2);
    cr_assert_eq(perf_file_close(&recorded.file), 0);

    assert_perf_says("script --show-lost-events -F comm,event,brstack",
                     (const char *[]){"eightchr", "cycles:u", "0x1110/0x2220/M/-/-/9",
                                      "0x3330/0x4440/P/-/-/0", "lost 41", NULL});
    assert_perf_says("report --stdio",
                     (const char *[]){"Source Symbol", "0x0000000000003330", NULL});
    assert_perf_says("report --stats", (const char *[]){"THROTTLE events:          1", NULL});
}

static uint64_t word_at(int fd, uint64_t offset)
{
    uint64_t word;

    cr_assert_eq(pread(fd, &word, sizeof word, (off_t)offset), sizeof word);
    return word;
}

Test(cli_perf_file, wherever_the_room_ends_whole_records_and_the_names_are_kept,
     .init = cr_redirect_stderr)
{
    const uint64_t sample_size = 56;
    static const struct pmuc_encoding event = EVENT("cycles:u", .sample_period = 1);
    struct rlimit before;

    signal(SIGXFSZ, SIG_IGN);
    cr_assert_eq(getrlimit(RLIMIT_FSIZE, &before), 0);
    for (uint64_t room = 0; room <= 3 * sample_size; room++) {
        const int fd = recorded_begin(&event, 1);
        const uint64_t empty = (uint64_t)lseek(fd, 0, SEEK_END);

        for (int i = 0; i < 3; i++)
            ADD(.type = PMUC_RECORD_SAMPLE);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){empty + room, before.rlim_max});
        const int result = perf_file_close(&recorded.file);
        setrlimit(RLIMIT_FSIZE, &before);

        const uint64_t kept = room / sample_size * sample_size;
        const uint64_t data_end = word_at(fd, 40) + word_at(fd, 48);
        const uint64_t table_end =
            data_end + sizeof(uint64_t[2]) * (uint64_t)__builtin_popcountll(word_at(fd, 72));
        cr_assert_eq(result, room == 3 * sample_size ? 0 : -EFBIG);
        cr_assert_eq(word_at(fd, 48), sizeof(struct perf_event_header) + kept);
        cr_assert_eq(word_at(fd, data_end), table_end);
        cr_assert_eq(word_at(fd, table_end - 16) + word_at(fd, table_end - 8), empty + kept);
        cr_assert_eq((uint64_t)lseek(fd, 0, SEEK_END), empty + kept);
        close(fd);
    }
}
