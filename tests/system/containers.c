/* SPDX-License-Identifier: MIT */
/* `pmuctl names`, on made-up files in each runtime's format. The test's cgroup is their root. */
#include <sys/stat.h>

#include "tests/support/exporter.h"
#include "tests/support/restart.h"

#define DOCKER "var/lib/docker/containers"
#define BUNDLES "run/containerd/io.containerd.runtime.v2.task"
#define STORAGE "var/lib/containers/storage/overlay-containers"
#define POD_SLICE "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1_2.slice"

static const char *id(unsigned number)
{
    return text("%064x", number);
}

static void make_file(const char *directory, const char *name, const char *contents)
{
    process_run(0, text("mkdir -p host/%s", directory));
    text_to_file(text("host/%s/%s", directory, name), contents);
}

static const char *make_cgroup(const char *name)
{
    process_run(0, text("mkdir -p %s", cgroup_directory(name)));
    return name;
}

static const char *spec(const char *cgroups_path, const char *annotations)
{
    return text("{\"ociVersion\":\"1.1.0\",\"process\":{\"rlimits\":[{\"type\":\"RLIMIT_CORE\","
                "\"hard\":18446744073709551615}]},\"annotations\":{%s},"
                "\"linux\":{\"cgroupsPath\":\"%s\"}}",
                annotations, cgroups_path);
}

static void make_bundle(const char *namespace, const char *name, const char *cgroups_path,
                        const char *annotations)
{
    make_file(text(BUNDLES "/%s/%s", namespace, name), "config.json",
              spec(cgroups_path, annotations));
}

static void make_docker_file(unsigned number, const char *name)
{
    make_file(text(DOCKER "/%s", id(number)), "config.v2.json",
              text("{\"ID\":\"%s\",\"Config\":{\"Image\":\"nginx:1.27\",\"Labels\":{"
                   "\"io.kubernetes.pod.name\":\"cart-0\",\"io.kubernetes.pod.namespace\":\"shop\","
                   "\"io.kubernetes.container.name\":\"app\"}},\"Name\":\"/%s\"}",
                   id(number), name));
}

static const char *docker_scope(unsigned number)
{
    return text("system.slice/docker-%s.scope", id(number));
}

static const char *make_docker(unsigned number, const char *name)
{
    make_docker_file(number, name);
    return make_cgroup(docker_scope(number));
}

static const char *names_command(const char *flags)
{
    return text("pmuctl names --root host --cgroups %s %s", cgroup_directory(""), flags);
}

/* The table, with one space between columns. */
static const char *list_names(const char *flags)
{
    char *table = text("%s", process_run(0, names_command(text("--list %s", flags))).out);
    char *end = table;

    for (const char *at = table; *at; at++)
        if (*at != ' ' || at[1] != ' ')
            *end++ = *at;
    *end = '\0';
    return table;
}

static void assert_listed(const char *table, const char *names, const char *cgroup)
{
    assert_contains(table, text("\n%s /%s\n", names, cgroup));
}

static size_t count_lines(const char *table)
{
    size_t n = 0;

    for (; *table; table++)
        n += *table == '\n';
    return n;
}

SYSTEM_TEST(containers, docker_has_names_with_both_drivers_and_under_kubernetes)
{
    need_cgroups();
    make_docker(1, "web");
    make_docker_file(2, "db");
    make_docker_file(3, "k8s_app");
    make_bundle("moby", id(3), text("/kubepods/pod1/%s", id(3)), "");

    const char *db = make_cgroup(text("docker/%s", id(2)));
    const char *app = make_cgroup(text("kubepods/pod1/%s", id(3)));
    const char *table = list_names("");

    assert_listed(table, "web nginx:1.27 - - -", docker_scope(1));
    assert_listed(table, "db nginx:1.27 - - -", db);
    assert_listed(table, "k8s_app nginx:1.27 shop cart-0 app", app);
    assert_listed(table, "- - shop cart-0 -", "kubepods/pod1");

    process_run(0, "mv host/var/lib/docker host/data");
    assert_lacks(list_names(""), "web");
    assert_contains(list_names("--docker /data"), "web");
}

SYSTEM_TEST(containers, containerd_has_names_through_cri_nerdctl_and_ctr)
{
    const char *pod = "\"io.kubernetes.cri.sandbox-name\":\"cart-0\","
                      "\"io.kubernetes.cri.sandbox-namespace\":\"shop\"";

    need_cgroups();
    make_bundle("k8s.io", id(1), text("kubepods-burstable-pod1_2.slice:cri-containerd:%s", id(1)),
                text("%s,\"io.kubernetes.cri.container-name\":\"app\","
                     "\"io.kubernetes.cri.image-name\":\"cart:2\"",
                     pod));
    make_bundle("k8s.io", id(2), text("/kubepods/besteffort/pod3/%s", id(2)),
                text("%s,\"io.kubernetes.cri.container-type\":\"sandbox\"", pod));
    make_bundle("default", id(3), text("system.slice:nerdctl:%s", id(3)),
                text("%s,\"nerdctl/name\":\"cache\"", pod));
    make_bundle("default", "job", "/default/job", "");

    const char *app = make_cgroup(text(POD_SLICE "/cri-containerd-%s.scope", id(1)));
    const char *sandbox = make_cgroup(text("kubepods/besteffort/pod3/%s", id(2)));
    const char *cache = make_cgroup(text("system.slice/nerdctl-%s.scope", id(3)));
    const char *job = make_cgroup("default/job");
    const char *table = list_names("");

    assert_listed(table, "k8s_app_cart-0_shop cart:2 shop cart-0 app", app);
    assert_listed(table, "- - shop cart-0 -", POD_SLICE);
    assert_listed(table, "k8s_POD_cart-0_shop - shop cart-0 POD", sandbox);
    assert_listed(table, "cache - - - -", cache);
    assert_listed(table, "job - - - -", job);
}

static const char *podman_list(unsigned number, const char *name)
{
    return text("[{\"id\":\"%s\",\"names\":[\"other\"]},{\"id\":\"%s\",\"names\":[\"%s\"],"
                "\"metadata\":\"{\\\"image-name\\\":\\\"quay.io/httpd:2\\\"}\"}]",
                id(99), id(number), name);
}

static void make_userdata(unsigned number, const char *cgroups_path, const char *annotations)
{
    make_file(text(STORAGE "/%s/userdata", id(number)), "config.json",
              spec(cgroups_path, annotations));
}

SYSTEM_TEST(containers, podman_and_crio_have_names_and_conmon_has_none)
{
    /* The pod's author has added the last annotation, to pass for another pod. */
    const char *crio =
        "\"io.kubernetes.cri-o.Name\":\"k8s_app_cart-0_shop_1_0\","
        "\"io.kubernetes.cri-o.ImageName\":\"cart:2\",\"io.kubernetes.cri-o.Labels\":\"{"
        "\\\"io.kubernetes.container.name\\\":\\\"app\\\",\\\"io.kubernetes.pod.name\\\":"
        "\\\"cart-0\\\",\\\"io.kubernetes.pod.namespace\\\":\\\"shop\\\"}\","
        "\"io.kubernetes.pod.name\":\"other\"";
    const char *in_pod = text("libpod_parent/%s/libpod-%s", id(50), id(2));
    const char *by_cgroupfs = text("kubepods/pod1/crio-%s", id(4));

    need_cgroups();
    make_file(STORAGE, "containers.json", podman_list(1, "kept"));
    make_file(STORAGE, "volatile-containers.json", podman_list(2, "brief"));
    make_userdata(1, text("machine.slice:libpod:%s", id(1)), crio);
    make_userdata(2, text("/%s", in_pod), "");
    make_userdata(3, text("kubepods-burstable-pod1_2.slice:crio:%s", id(3)), crio);
    make_userdata(4, text("/%s", by_cgroupfs), crio);
    make_cgroup(in_pod);
    make_cgroup(by_cgroupfs);
    make_cgroup(text("machine.slice/libpod-conmon-%s.scope", id(1)));
    make_cgroup(text(POD_SLICE "/crio-conmon-%s.scope", id(3)));

    const char *kept = make_cgroup(text("machine.slice/libpod-%s.scope", id(1)));
    const char *by_systemd = make_cgroup(text(POD_SLICE "/crio-%s.scope", id(3)));
    const char *table = list_names("");

    assert_listed(table, "kept quay.io/httpd:2 - - -", kept);
    assert_listed(table, "brief quay.io/httpd:2 - - -", in_pod);
    assert_listed(table, "k8s_app_cart-0_shop_1_0 cart:2 shop cart-0 app", by_systemd);
    assert_listed(table, "k8s_app_cart-0_shop_1_0 cart:2 shop cart-0 app", by_cgroupfs);
    assert_lacks(table, "conmon");
}

SYSTEM_TEST(containers, only_the_cgroup_that_the_files_name_gets_the_name)
{
    need_cgroups();

    const char *web = make_docker(1, "web");
    make_cgroup(text("%s/docker-%s.scope", web, id(1)));
    make_cgroup(text("system.slice/other.service/docker-%s.scope", id(1)));
    make_bundle("default", id(2), text("/%s", web), "\"nerdctl/name\":\"impostor\"");
    make_cgroup(text("default/%s", id(2)));
    make_bundle("default", "system.slice", "/default/system.slice", "");
    make_bundle("default", "job", "/user/job", "");
    make_cgroup("user/job");
    cr_assert_eq(chown(cgroup_directory("user"), ALICE, ALICE), 0);

    const char *table = list_names("");
    assert_listed(table, "web nginx:1.27 - - -", web);
    cr_assert_eq(count_lines(table), 2, "%s", table);
}

static const char *docker_file(unsigned number)
{
    return text("host/" DOCKER "/%s/config.v2.json", id(number));
}

SYSTEM_TEST(containers, a_bad_file_costs_only_its_own_name)
{
    static const char *const contents[] = {"", "[[[[", "[1]", "{\"Name\":7,\"Config\":[]}",
                                           "{\"Name\":\"/\xff\"}"};
    const unsigned first_text = 7;

    need_cgroups();
    for (unsigned number = 1; number < first_text + sizeof contents / sizeof *contents; number++) {
        make_docker(number, text("name%u", number));
        if (number >= first_text)
            text_to_file(docker_file(number), contents[number - first_text]);
    }
    cr_assert(unlink(docker_file(2)) == 0 && mkfifo(docker_file(2), 0600) == 0);
    cr_assert(rename(docker_file(3), "host/" DOCKER "/real") == 0 &&
              symlink("../real", docker_file(3)) == 0);
    cr_assert(rename(text("host/" DOCKER "/%s", id(4)), "host/" DOCKER "/moved") == 0 &&
              symlink("moved", text("host/" DOCKER "/%s", id(4))) == 0);
    text_to_file(docker_file(5), text("%*s", (4 << 20) + 1, "{\"Name\":\"/too-large\"}"));
    text_to_file(docker_file(6), text("%*s", 4 << 20, "{\"Name\":\"/large\"}"));

    const char *table = list_names("");
    assert_listed(table, "name1 nginx:1.27 - - -", docker_scope(1));
    assert_listed(table, "large - - - -", docker_scope(6));
    cr_assert_eq(count_lines(table), 3, "%s", table);
}

static void start_broker(void)
{
    broker_start_with(text("[lease containers]\nevents = " FAULTS "\ncgroups = /%s/*.scope\n",
                           cgroup_path("system.slice")),
                      "");
    client_await_state(client_connect(), "containers", "active");
}

static struct process start_names(void)
{
    const struct process names = process_start(names_command(""));

    WAIT_UNTIL(strstr(text_of_file(names.err_path), "naming the containers"), "no start: %s",
               text_of_file(names.err_path));
    return names;
}

static void stop_names(struct process names)
{
    kill(names.pid, SIGTERM);
    cr_assert_eq(process_finish(names).status, 0);
}

static const char *await_output(const char *command, const char *wanted)
{
    const char *out;

    WAIT_UNTIL(strstr(out = process_run(0, command).out, wanted), "no %s in:\n%s", wanted, out);
    return out;
}

SYSTEM_TEST(containers, a_container_between_two_scrapes_keeps_its_name_and_count)
{
    need_cgroups();
    start_broker();

    const struct process names = start_names();
    const char *scope = make_docker(1, "brief"), *path = cgroup_path(scope);
    struct stat cgroup;

    cr_assert_eq(stat(cgroup_directory(scope), &cgroup), 0);
    await_output("pmuctl status", "brief (nginx:1.27)");
    cgroup_task_run_once(scope, 5000);
    cgroup_remove(scope);
    process_run(0, "rm -r host");
    stop_names(names);
    assert_near(metrics_value(process_run(0, "pmuctl export --once").out,
                              text("pmubroker_events_total{lease=\"containers\",event=\"" FAULTS
                                   "\",cgroup=\"/%s\",cgroup_id=\"%ju\",id=\"/%s\",name=\"brief\","
                                   "image=\"nginx:1.27\"}",
                                   path, (uintmax_t)cgroup.st_ino, path)),
                5000, 0.01);
    assert_lacks(process_run(0, "pmuctl status").out, "brief");
}

SYSTEM_TEST(containers, a_late_file_and_a_late_broker_get_the_name)
{
    need_cgroups();
    make_cgroup(docker_scope(1));

    const struct process names = start_names();
    start_broker();
    make_docker_file(1, "late");
    await_output("pmuctl status", "late (nginx:1.27)");

    process_run(0, "rm -r host");
    broker_stop();
    start_broker();
    await_output("pmuctl status", "late (nginx:1.27)");
    stop_names(names);
}

SYSTEM_TEST(containers, a_name_cannot_add_a_label_or_reach_the_terminal)
{
    char *accents = text("x%*s", 4000, "");

    for (size_t at = 1; accents[at]; at++)
        accents[at] = at % 2 ? '\xc3' : '\xa9';
    need_cgroups();
    start_broker();
    make_docker(1, "a\\\"b\\npod=c\\u001b[2J");
    make_docker(2, accents);

    const struct process names = start_names();
    await_output("pmuctl export --once", "name=\"a\\\"b\\\\x0apod=c\\\\x1b[2J\",image=");
    await_output("pmuctl export --once", text("name=\"%.389s\",image=", accents));
    assert_lacks(process_run(0, "pmuctl status").out, "\x1b");
    stop_names(names);
}

SYSTEM_TEST(containers, names_says_what_it_lacks)
{
    need_cgroups();
    start_broker();
    make_docker(1, "web");
    assert_contains(process_run(125, "pmuctl names --cgroups /tmp").err, "not a cgroup v2");
    assert_contains(process_run(0, "pmuctl names --list --root hots").err, "no directory hots,");
    assert_contains(process_run(0, names_command("--list --docker /srv/dokcer")).err,
                    "no directory host/srv/dokcer,");
    cr_assert_str_empty(process_run(0, names_command("--list")).err);

    process_run(0, "chmod -R a+rX .");
    const struct process names = process_start(text("%s %s", as_user(ALICE), names_command("")));
    WAIT_UNTIL(strstr(text_of_file(names.err_path), "allows 'label-cgroups'"), "no refusal: %s",
               text_of_file(names.err_path));
    stop_names(names);

    cr_assert_eq(chmod("host/var/lib/docker", 0700), 0);
    assert_contains(process_run(0, text("%s %s", as_user(ALICE), names_command("--list"))).err,
                    "cannot read the containers' files in host/var/lib/docker");
}
