/* SPDX-License-Identifier: MIT */
/* The recipes of docs/guides/admin.md, from the files in etc/recipes, at perf_event_paranoid 3. */
#include <libgen.h>
#include <limits.h>
#include <sys/stat.h>

#include "tests/support/harness.h"

#define MEMBER "confine -u 1002 -g 900"
#define NON_MEMBER "confine -u 1000"
#define EXPORTER "confine -u 902"
#define COUNT_A_LOOP "pmuctl stat --pinned -j -e instructions -- loop 2000000"

#define SLICE "/sys/fs/cgroup/system.slice"
#define JOB SLICE "/slurmstepd.scope/job_7"
#define CONTAINER SLICE "/docker-c0ffee.scope"

static const char *recipe(const char *name)
{
    char self[PATH_MAX];

    cr_assert(realpath("/proc/self/exe", self));
    return text("%s/recipes/%s", dirname(self), name);
}

static void recipe_start(const char *name)
{
    need_guest();
    broker_start_with(text_of_file(recipe(name)), "");
}

static const char *inside(const char *cgroup, const char *command)
{
    return text("sh -c 'echo $$ >%s/cgroup.procs && exec \"$@\"' - %s", cgroup, command);
}

static void assert_counts_the_loop(const char *command)
{
    const json_t *row = json_array_get(report_rows(process_run(0, command).err, 1), 0);

    cr_assert_str_eq(report_string(row, "status"), "exact");
    assert_near(report_number(row, "raw"), 2000000, 0.1);
}

/* A tool that pins its own counters on a task, as KVM does for a guest, has them throughout. */
static void assert_outsider_counts(unsigned others)
{
    const char *row = process_run(0, text("perf stat -x, -e '{instructions:u,%s}:D' loop 2000000",
                                          distinct_events(16, others)))
                          .err;

    assert_near(strtod(report_field(row, 0, 0), NULL), 2000000, 0.1);
    cr_assert_str_eq(report_field(row, 0, 4), "100.00");
}

SYSTEM_TEST(recipes, hpc_node)
{
    recipe_start("hpc.conf");
    client_await_state(client_connect(), "node", "active");
    process_run(0, "mkdir -p " JOB);
    process_run(125, NON_MEMBER " " COUNT_A_LOOP);
    assert_counts_the_loop(inside(JOB, NON_MEMBER " " COUNT_A_LOOP));
    process_run(0, "rmdir " JOB " " SLICE "/slurmstepd.scope " SLICE);
    assert_contains(process_run(0, NON_MEMBER " pmuctl stat --attach node -j -- true").err,
                    "\"exact\"");
}

/* Root in new pid and mount namespaces, with perf_event_open forbidden and the socket mounted. */
static const char *contained(const char *command)
{
    return inside(CONTAINER, text("unshare -m sh -c 'mount --bind . mounted && PMUBROKER_SOCKET="
                                  "mounted/socket exec confine -P -s %s'",
                                  command));
}

SYSTEM_TEST(recipes, container_host)
{
    recipe_start("containers.conf");
    client_await_state(client_connect(), "containers", "active");
    process_run(0, "mkdir -p mounted " CONTAINER);

    assert_counts_the_loop(contained(COUNT_A_LOOP));
    assert_contains(process_run(125, contained("pmuctl stat -a -e cycles -- true")).err,
                    "permission denied");
    assert_contains(process_run(125, contained("pmuctl hold -n 1 -- true")).err,
                    "permission denied");
    assert_contains(process_run(125, contained("pmuctl stat --attach containers -- true")).err,
                    "permission denied");
    assert_contains(process_run(125, contained("pmuctl stat --pinned -e instructions,"
                                               "instructions:u,instructions:H -- true"))
                        .err,
                    "max_pinned");

    const char *series = strstr(process_run(0, EXPORTER " pmuctl export --once").out,
                                "\npmubroker_events_total{lease=\"containers\"");

    cr_assert(series);
    assert_contains(series, "cgroup=\"/system.slice/docker-c0ffee.scope\"");
    cr_assert_gt(strtod(strchr(series, '}') + 1, NULL), 2000000);
    process_run(0, "rmdir " CONTAINER " " SLICE);
}

SYSTEM_TEST(recipes, container_host_counts_each_runtime_once)
{
    static const char *const containers[] = {
        "/system.slice/docker-c0ffee.scope",
        "/docker/c0ffee",
        "/machine.slice/libpod-c0ffee.scope",
        "/machine.slice/machine-libpod_pod_ab.slice/libpod-c0ffee.scope",
        "/libpod_parent/libpod-c0ffee",
        "/libpod_parent/ab/libpod-c0ffee",
        "/system.slice/nerdctl-c0ffee.scope",
        "/default/job",
        "/kubepods.slice/kubepods-pod1.slice/cri-containerd-c0ffee.scope",
        "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod2.slice/crio-c0ffee.scope",
        "/kubepods/pod1/c0ffee",
        "/kubepods/besteffort/pod2/crio-c0ffee",
    };
    const size_t n = sizeof containers / sizeof *containers;

    recipe_start("containers.conf");

    struct pmuc_conn *admin = client_connect();

    client_await_state(admin, "containers", "active");
    process_run(0, "mkdir -p /sys/fs/cgroup/machine.slice/libpod-conmon-c0ffee.scope");
    for (size_t c = 0; c < n; c++)
        process_run(0, text("mkdir -p /sys/fs/cgroup%s/inner", containers[c]));

    const char *metrics = process_run(0, EXPORTER " pmuctl export --once").out;

    for (size_t c = 0; c < n; c++)
        assert_contains(metrics, text("cgroup=\"%s\"", containers[c]));
    assert_contains(process_run(0, "pmuctl status").out, text(" in / (%zu) via", n));
    process_run(0,
                "sh -c 'cd /sys/fs/cgroup && find system.slice docker machine.slice libpod_parent "
                "default kubepods* -depth -type d -exec rmdir {} +'");
}

SYSTEM_TEST(recipes, kvm_host)
{
    recipe_start("kvm.conf");

    struct pmuc_conn *admin = client_connect();

    client_await_state(admin, "host", "active");

    const struct pmuc_pool_info pool = client_pool(admin, "core");

    cr_assert(pool.capacity == COUNTERS - 2 && pool.pinned > 0, "%u of %u", pool.pinned,
              pool.capacity);

    struct pmuc_lease *agent = client_reserve(admin, .events = distinct_events(0, pool.free),
                                              .mode = PMUC_PINNED, .scope = PMUC_SYSTEM);

    assert_returns(client_ask(admin, .events = distinct_events(10, 1), .mode = PMUC_PINNED,
                              .scope = PMUC_SYSTEM),
                   -EBUSY);
    assert_outsider_counts(1);
    assert_status(client_read(agent, 0), PMUC_EXACT);
    assert_state(admin, "host", "active");
}

SYSTEM_TEST(recipes, laptop)
{
    recipe_start("laptop.conf");
    cr_assert_eq(chmod(".", 0777), 0);

    process_run(255, MEMBER " perf stat -e instructions:u true");
    assert_counts_the_loop(MEMBER " " COUNT_A_LOOP);
    process_run(0, MEMBER " pmuctl record -g -- loop 4000000");
    assert_contains(process_run(0, MEMBER " perf script -F comm -G").out, "loop");
    process_run(125, NON_MEMBER " " COUNT_A_LOOP);
}
