/* SPDX-License-Identifier: MIT */
/* Tests the sample filter, with constructed records and a backend that answers from tables. */
#include <criterion/criterion.h>
#include <errno.h>
#include <linux/perf_event.h>

#include "daemon/base/time.h"
#include "daemon/stream/sample_filter.h"

#define KERNEL UINT64_C(0xffff800010000000)

enum outcome {
    PASSED,
    WITHHELD,
    LOST,
};

enum {
    OURS = 100,
    BELOW,
    BESIDE,
    REMOVED,
};

static struct task_info living[32]; /* indexed by task id; all zero for a task that has gone */
static unsigned queries;
static bool exec_is_pending;
static struct sample_filter *sample_filter;
static struct raw_record raw_record;
static uint64_t now;

static int fake_query(struct tasks *tasks, const struct task_query *task_query,
                      struct task_info *out)
{
    (void)tasks;
    queries++;
    *out = living[task_query->task];
    return out->process ? 0 : -ESRCH;
}

static int fake_locate(struct cgroups *cgroups, const struct cgroup *cgroup, uint64_t id)
{
    (void)cgroups, (void)cgroup;
    queries++;
    return id == BELOW ? LOCATION_INSIDE : id == BESIDE ? LOCATION_OUTSIDE : LOCATION_GONE;
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
static size_t fake_threads(struct cgroups *cgroups, const struct cgroup *cgroup, pid_t *tasks,
                           size_t most)
{
    (void)cgroups, (void)cgroup, (void)tasks, (void)most;
    return 0;
}

static bool fake_may_have_execed(struct sampler *sampler, pid_t process, uint64_t time)
{
    (void)sampler, (void)process, (void)time;
    return exec_is_pending;
}

static struct tasks tasks = {.ops = &(struct tasks_ops){.query = fake_query}};
static struct cgroups cgroups = {
    .ops = &(struct cgroups_ops){.locate = fake_locate, .threads = fake_threads}};
static struct sampler sampler = {
    .samplers =
        &(struct samplers){.ops = &(struct samplers_ops){.may_have_execed = fake_may_have_execed}}};
static const struct target family = {.pid = 1, .inherit = true}, thread = {.pid = 1, .task = 2};
static const struct cgroup ours = {.id = OURS};
static const struct target_spec tracer;

static void finish(void)
{
    sample_filter_free(sample_filter);
}

TestSuite(sample_filter, .fini = finish);

#define START(...)                                                                                 \
    start((struct sample_filter_spec){.tasks = &tasks, .cgroups = &cgroups, __VA_ARGS__})
static void start(struct sample_filter_spec spec)
{
    cr_assert_eq(sample_filter_new(&sample_filter, &spec), 0);
    if (spec.target)
        cr_assert_eq(sample_filter_add_tasks(sample_filter,
                                             spec.target->task ? &thread.task : &family.pid, 1),
                     0);
}

/* Passes one record through the filter, in a drain of its own. */
static enum outcome show(uint64_t cgroup, struct pmuc_record record)
{
    raw_record.record = record;
    raw_record.record.time = ++now;
    raw_record.cgroup = cgroup;
    sample_filter_begin(sample_filter, &sampler);
    if (!sample_filter_accepts(sample_filter, &raw_record))
        return WITHHELD;
    return raw_record.record.type == record.type ? PASSED : LOST;
}

#define SHOW(...) show(OURS, (struct pmuc_record){__VA_ARGS__})
#define IN_USER(task) SHOW(.pid = (task), .tid = (task))
#define IN_KERNEL(task) SHOW(.pid = (task), .tid = (task), .flags = PMUC_IN_KERNEL)
#define MAPS(task) SHOW(.type = PMUC_RECORD_MAPPING, .pid = (task), .tid = (task))
#define EXITS(task) SHOW(.type = PMUC_RECORD_EXIT, .pid = (task), .tid = (task))
#define EXECS(task)                                                                                \
    SHOW(.type = PMUC_RECORD_COMMAND, .flags = PMUC_BY_EXEC, .pid = (task), .tid = (task))
#define CLONES(parent, process, task)                                                              \
    SHOW(.type = PMUC_RECORD_FORK, .parent_pid = (parent), .parent_tid = (parent),                 \
         .pid = (process), .tid = (task))
#define FORKS(parent, child) CLONES(parent, child, child)
#define SIDEBAND_IS_LOST() SHOW(.type = PMUC_RECORD_LOST, .lost = 1)

Test(sample_filter, a_task_is_in_its_family_from_its_fork_to_the_end_of_its_exit)
{
    START(.target = &family);
    cr_assert(IN_USER(1) == PASSED && IN_USER(2) == WITHHELD && IN_KERNEL(0) == WITHHELD);
    cr_assert(FORKS(1, 2) == PASSED && IN_USER(2) == PASSED);
    cr_assert(FORKS(7, 3) == WITHHELD && IN_KERNEL(3) == WITHHELD);
    cr_assert(EXITS(2) == PASSED && IN_KERNEL(2) == PASSED);
    cr_assert(IN_USER(2) == WITHHELD && IN_KERNEL(2) == WITHHELD);
    cr_assert_eq(EXITS(1), PASSED);
    now += SECOND;
    cr_assert(IN_KERNEL(1) == WITHHELD && !queries);
}

Test(sample_filter, a_thread_that_runs_exec_takes_over_the_first_ones_id)
{
    START(.target = &thread);
    cr_assert(IN_USER(1) == WITHHELD && SHOW(.pid = 1, .tid = 2) == PASSED);
    cr_assert(EXECS(1) == PASSED && IN_USER(1) == PASSED && IN_USER(2) == WITHHELD);
    cr_assert(FORKS(1, 3) == WITHHELD && IN_USER(3) == WITHHELD);
}

Test(sample_filter, after_lost_forks_an_unknown_task_in_the_kernel_is_a_loss)
{
    START(.target = &family);
    raw_record.lost_only_samples = true;
    cr_assert(SIDEBAND_IS_LOST() == PASSED && IN_KERNEL(2) == WITHHELD);
    raw_record.lost_only_samples = false;
    cr_assert(SIDEBAND_IS_LOST() == PASSED && IN_KERNEL(2) == LOST);
    cr_assert(raw_record.record.lost == 1 && !raw_record.record.pid);
    cr_assert(MAPS(2) == PASSED && IN_KERNEL(2) == PASSED);
}

Test(sample_filter, a_cgroup_has_its_descendants_and_each_is_looked_up_once)
{
    const struct pmuc_record user = {.tid = 1}, kernel = {.tid = 1, .flags = PMUC_IN_KERNEL};

    START(.cgroup = &ours);
    for (int round = 0; round < 2; round++) {
        cr_assert(show(OURS, kernel) == PASSED && show(BELOW, kernel) == PASSED);
        cr_assert(show(BESIDE, user) == WITHHELD && show(0, user) == WITHHELD);
        cr_assert(show(REMOVED, user) == PASSED && show(REMOVED, kernel) == LOST);
    }
    cr_assert_eq(queries, 3);
}

Test(sample_filter, a_setuid_exec_bars_a_task_and_its_children_even_once_they_have_gone)
{
    living[1] = (struct task_info){.process = 1, .access = ACCESS_GRANTED};
    START(.cgroup = &ours, .tracer = &tracer);
    cr_assert(FORKS(1, 2) == PASSED && EXECS(2) == PASSED && MAPS(2) == PASSED);
    cr_assert(EXECS(2) == PASSED && EXITS(2) == PASSED && MAPS(2) == WITHHELD);
    cr_assert(IN_KERNEL(2) == WITHHELD && FORKS(2, 3) == WITHHELD && IN_USER(3) == WITHHELD);
    cr_assert(CLONES(1, 1, 4) == PASSED && EXITS(1) == PASSED);
    living[1].process = 0;
    cr_assert(EXECS(1) == PASSED && IN_USER(1) == PASSED);
    cr_assert(SIDEBAND_IS_LOST() == PASSED && IN_USER(1) == LOST);
}

Test(sample_filter, a_query_proves_nothing_before_an_exec_and_is_repeated)
{
    living[1] = (struct task_info){.process = 1, .access = ACCESS_GRANTED};
    START(.cgroup = &ours, .tracer = &tracer);
    exec_is_pending = true;
    cr_assert_eq(IN_USER(1), LOST);
    exec_is_pending = false;
    cr_assert(EXECS(1) == PASSED && IN_USER(1) == PASSED);
    living[1].access = ACCESS_DENIED;
    cr_assert_eq(IN_USER(1), WITHHELD);
}

Test(sample_filter, where_an_exec_can_go_unrecorded_a_query_holds_for_one_drain)
{
    living[1] = living[2] = (struct task_info){.process = 1, .access = ACCESS_GRANTED};
    START(.cgroup = &ours, .tracer = &tracer);
    sample_filter_miss_execs(sample_filter);
    cr_assert(IN_USER(1) == PASSED && IN_USER(1) == PASSED && IN_USER(2) == PASSED);
    living[1].access = ACCESS_DENIED;
    living[2].process = 0;
    cr_assert(MAPS(1) == WITHHELD && IN_USER(2) == LOST);
}

Test(sample_filter, tasks_have_the_viewers_numbers)
{
    living[1] = (struct task_info){.process = 1, .seen_task = 11, .seen_process = 11};
    living[2] = (struct task_info){.process = 1, .seen_task = 12, .seen_process = 11};
    living[3] = (struct task_info){.process = 3};
    START(.viewer = 1);
    cr_assert(CLONES(1, 1, 2) == PASSED && raw_record.record.pid == 11 &&
              raw_record.record.tid == 12);
    cr_assert(raw_record.record.parent_pid == 11 && raw_record.record.parent_tid == 11);
    cr_assert(IN_USER(3) == PASSED && raw_record.record.pid == 0 && raw_record.record.tid == 0);
    cr_assert(IN_USER(4) == PASSED && raw_record.record.pid == -1 && raw_record.record.tid == -1);
    living[1].process = 0;
    cr_assert(EXITS(1) == PASSED && raw_record.record.pid == 11);
    cr_assert(FORKS(3, 1) == PASSED && raw_record.record.pid == -1);
}

static const struct pmuc_record *show_addresses(uint32_t flags, uint64_t ip, uint64_t address)
{
    static const uint64_t chain[] = {
        PERF_CONTEXT_KERNEL, KERNEL, PERF_CONTEXT_GUEST_USER, 1, PERF_CONTEXT_USER, 2, KERNEL, 3};
    static const struct pmuc_branch branches[] = {{KERNEL, 1, 0}, {2, 3, 0}, {4, KERNEL, 0}};

    cr_assert_eq(SHOW(.flags = flags, .ip = ip, .address = address, .callchain = chain,
                      .n_callchain = 8, .branches = branches, .n_branches = 3),
                 PASSED);
    return &raw_record.record;
}

Test(sample_filter, no_address_of_the_kernel_or_a_guest_is_left)
{
    const uint64_t chain[] = {PERF_CONTEXT_USER, 2, 3};

    START();
    const struct pmuc_record *got = show_addresses(0, 5, 6);
    cr_assert(got->ip == 5 && got->address == 6 && got->n_callchain == 3);
    cr_assert_arr_eq(got->callchain, chain, sizeof chain);
    cr_assert(got->n_branches == 1 && got->branches->from == 2);
    got = show_addresses(0, KERNEL, KERNEL);
    cr_assert(!got->ip && !got->address);
    cr_assert(!show_addresses(PMUC_IN_KERNEL, 5, 6)->ip);
    got = show_addresses(PMUC_IN_GUEST, 5, 6);
    cr_assert(!got->ip && !got->address && !got->n_branches);
}

Test(sample_filter, the_right_to_the_kernel_leaves_a_sample_whole)
{
    START(.may_see_kernel = true);

    const struct pmuc_record *got = show_addresses(PMUC_IN_KERNEL, KERNEL, KERNEL);
    cr_assert(got->ip == KERNEL && got->address == KERNEL);
    cr_assert(got->n_callchain == 8 && got->n_branches == 3);
}

static const struct pmuc_record *show_stack(uint32_t flags, uint64_t sp, uint64_t ip)
{
    static uint64_t regs[RAW_RECORD_REGS_MAX];

    regs[USER_REGS_SP] = sp;
    regs[USER_REGS_IP] = ip;
    cr_assert_eq(SHOW(.pid = 1, .tid = 1, .flags = flags, .user_regs = regs, .n_user_regs = 33,
                      .user_regs_abi = 2, .user_stack_size = 8, .weight = 9),
                 PASSED);
    return &raw_record.record;
}

static bool has_user_state(const struct pmuc_record *record)
{
    return record->user_regs_abi || record->n_user_regs || record->user_stack_size;
}

Test(sample_filter, no_register_of_the_kernel_or_a_guest_is_left)
{
    START();
    cr_assert(has_user_state(show_stack(0, 1, 2)) && raw_record.record.weight);
    cr_assert(has_user_state(show_stack(PMUC_IN_KERNEL, 1, 2)) && !raw_record.record.weight);
    cr_assert_not(has_user_state(show_stack(0, KERNEL, 2)));
    cr_assert_not(has_user_state(show_stack(0, 1, KERNEL)));
    cr_assert_not(has_user_state(show_stack(PMUC_IN_GUEST, 1, 2)));
}

Test(sample_filter, a_setuid_exec_ends_stacks_and_fields_at_once)
{
    living[1] = (struct task_info){.process = 1, .access = ACCESS_GRANTED};
    START(.cgroup = &ours, .tracer = &tracer, .may_see_kernel = true);
    cr_assert(has_user_state(show_stack(PMUC_IN_KERNEL, 1, 2)));
    living[1].process = 0;
    cr_assert(EXECS(1) == PASSED && EXITS(1) == PASSED);
    cr_assert_not(has_user_state(show_stack(PMUC_IN_KERNEL, 1, 2)));
    cr_assert_eq(SHOW(.pid = 1, .tid = 1, .flags = PMUC_IN_KERNEL, .data_size = 12), WITHHELD);
}

Test(sample_filter, a_system_calls_fields_have_no_stale_bytes)
{
    const int32_t fields[] = {1, 2, 3, 0x5ec2e7, 5}, scrubbed[] = {1, 2, 3, 0, 5};

    START(.target = &family);
    memcpy(raw_record.bytes, fields, sizeof fields);
    cr_assert_eq(SHOW(.pid = 1, .tid = 1, .data_size = sizeof fields), PASSED);
    cr_assert_arr_eq(raw_record.bytes, scrubbed, sizeof scrubbed);
}

#define SWITCHES(task, other)                                                                      \
    SHOW(.type = PMUC_RECORD_SWITCH, .pid = (task), .tid = (task), .other_pid = (other),           \
         .other_tid = (other))

Test(sample_filter, a_switch_is_judged_by_its_task_and_names_no_other)
{
    START(.target = &family);
    cr_assert(SWITCHES(1, 7) == PASSED && raw_record.record.other_pid == -1 &&
              raw_record.record.other_tid == -1);
    cr_assert_eq(SWITCHES(7, 1), WITHHELD);
    cr_assert(EXITS(1) == PASSED && SWITCHES(1, 7) == PASSED && IN_KERNEL(1) == PASSED);
}

Test(sample_filter, switches_and_counts_follow_the_viewers_numbers)
{
    living[1] = (struct task_info){.process = 1, .seen_task = 11, .seen_process = 11};
    living[3] = (struct task_info){.process = 3};
    START(.viewer = 1);
    cr_assert(SWITCHES(3, 1) == PASSED && !raw_record.record.tid &&
              raw_record.record.other_tid == 11);
    cr_assert(SWITCHES(1, 3) == PASSED && !raw_record.record.other_pid &&
              !raw_record.record.other_tid);
    cr_assert(SHOW(.pid = 1, .tid = 1, .flags = PMUC_TASK_COUNTS, .n_counts = 2) == PASSED &&
              raw_record.record.n_counts);
    cr_assert(SHOW(.pid = 4, .tid = 4, .flags = PMUC_TASK_COUNTS, .n_counts = 2) == PASSED &&
              !raw_record.record.n_counts);
}
