/* SPDX-License-Identifier: MIT */
#include "daemon/restart/boot_file.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "daemon/base/array.h"
#include "daemon/base/log.h"
#include "daemon/broker/end.h"
#include "daemon/broker/queue.h"
#include "daemon/broker/reserve.h"
#include "daemon/lease/request.h"
#include "daemon/pmu/linux/hierarchy.h"
#include "daemon/pmu/linux/proc.h"
#include "daemon/policy/rules.h"
#include "daemon/restart/request_facts.h"
#include "daemon/server/identity.h"

enum {
    HOLDS_SIZE_MAX = 64 << 20,
};

/* A journal of the holds follows this. */
struct boot_head {
    char boot_id[40];
    uint64_t last_id;
};

struct detached_hold {
    uint64_t id, born;
    struct identity owner;
    struct pmuc_request request;
    struct ancestor process; /* all zero unless the hold is on a task */
    pid_t task;
    const char *cgroup; /* NULL unless the hold is on a cgroup */
    uint64_t cgroup_id;
};

int boot_file_open(const char *socket_path)
{
    struct boot_head now = {0}, found = {0};
    char path[PATH_MAX];
    struct stat status = {0};

    snprintf(path, sizeof path, "%s.state", socket_path);
    proc_read_text(AT_FDCWD, "/proc/sys/kernel/random/boot_id", now.boot_id, sizeof now.boot_id);

    AUTO(close_fd) int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    const char *flaw = fd < 0 || fstat(fd, &status) < 0 ? strerror(errno) : NULL;
    /* Whoever can write the file can hold counters in any user's name. */
    if (!flaw && (!S_ISREG(status.st_mode) || status.st_uid != geteuid() || status.st_nlink != 1 ||
                  (status.st_mode & 077)))
        flaw = "it is not this user's own, with mode 600";
    if (!flaw &&
        (pread(fd, &found, sizeof found, 0) != sizeof found ||
         memcmp(found.boot_id, now.boot_id, sizeof now.boot_id) != 0) &&
        (ftruncate(fd, 0) < 0 || pwrite(fd, &now, sizeof now, 0) != sizeof now))
        flaw = strerror(errno);
    if (!flaw)
        return take_fd(&fd);
    log_warning("cannot use %s (%s), so a stop will end detached holds, and lease ids start again",
                path, flaw);
    return -1;
}

volatile uint64_t *boot_file_map_last_id(int fd)
{
    struct boot_head *head = mmap(NULL, sizeof *head, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    return head == MAP_FAILED ? NULL : &head->last_id;
}

static void detached_hold_facts(struct facts *facts, struct detached_hold *hold)
{
    FACTS(facts, hold, born, process.pid, process.born, task, cgroup_id);
    hold->cgroup = facts_borrow(facts, hold->cgroup);
    identity_facts(facts, &hold->owner);
    request_facts(facts, &hold->request);
    facts_require(facts, hold->request.mode == PMUC_HOLD && hold->request.lifetime == PMUC_FAMILY);
}

static void journal_add_hold(struct journal *journal, const struct lease *lease)
{
    const struct lease_cgroup *cgrp = lease_first_cgroup(lease);
    const struct target *target = lease->target;
    struct facts facts = {.version = STATE_VERSION};
    size_t room;

    facts.out = journal_room(journal, &room);
    facts.left = room;
    detached_hold_facts(&facts, &(struct detached_hold){
                                    .born = lease->born,
                                    .owner = lease->owner,
                                    .request = lease->request,
                                    .process = target && target->n_ancestors ? target->ancestors[0]
                                                                             : (struct ancestor){0},
                                    .task = target ? target->task : 0,
                                    .cgroup = lease->cgroup_set ? lease->cgroup_set->path : NULL,
                                    .cgroup_id = cgrp && !lease_has_pattern(lease) ? cgrp->id : 0,
                                });
    journal_append(journal, saved_key(SAVED_LEASE, lease->id), room - facts.left);
}

void boot_file_save_holds(int fd, struct broker *broker)
{
    AUTO(free_memory) uint8_t *bytes = fd < 0 ? NULL : malloc(HOLDS_SIZE_MAX);
    struct journal journal = {.bytes = bytes, .capacity = HOLDS_SIZE_MAX};

    if (!bytes)
        return;
    journal_begin(&journal);
    list_each(lease, &broker->orphans, const struct lease, client_link)
        if (lease->request.mode == PMUC_HOLD && lease->state == LEASE_ACTIVE && !lease->tie)
            journal_add_hold(&journal, lease);
    if (ftruncate(fd, sizeof(struct boot_head)) < 0 ||
        pwrite(fd, bytes, journal.length, sizeof(struct boot_head)) != (ssize_t)journal.length)
        log_error("cannot save the detached holds: %m");
}

/* Returns a pidfd or a cgroup's directory, -1 if the hold needs neither, or -ESRCH. */
static int detached_hold_open_target(const struct detached_hold *hold)
{
    if (hold->cgroup) {
        AUTO(hierarchy_clear) struct hierarchy hierarchy = {.fd = -1};
        struct stat status;
        const int fd = hierarchy_find(&hierarchy, &(struct errmsg){0}) < 0 ||
                               hierarchy_stat(&hierarchy, hold->cgroup, &status) < 0
                           ? -1
                           : hierarchy_open(&hierarchy, hold->cgroup,
                                            hold->cgroup_id ? hold->cgroup_id : status.st_ino);

        return fd < 0 ? -ESRCH : fd;
    }
    if (!request_has_task(&hold->request))
        return -1;

    AUTO(close_fd) int pidfd = pidfd_of(hold->process.pid);
    AUTO(close_fd) int dir = proc_open(hold->process.pid);
    struct proc_stat stat;
    return pidfd < 0 || dir < 0 || proc_read_stat(dir, &stat) < 0 || stat.born != hold->process.born
               ? -ESRCH
               : take_fd(&pidfd);
}

/* The broker stands in for the owner, whose pid may be another process's by now. */
static void broker_hold_again(struct broker *broker, struct detached_hold *hold)
{
    struct client client = broker->standing_owner;
    AUTO(close_fd) int fd = detached_hold_open_target(hold);

    if (fd == -ESRCH) {
        log_info("the detached hold %" PRIu64 " has ended: its target has gone", hold->id);
        return;
    }
    client.identity = hold->owner;
    client.identity.pid = getpid();
    list_init(&client.leases);
    rules_assign(broker->context.settings, &broker->paranoid_group,
                 cpuset_count(&broker->backend->online_cpus), &client.identity);
    hold->request.pid = hold->task ? hold->task : hold->process.pid;
    hold->request.flags &= ~(uint32_t)(PMUC_WAIT | PMUC_ON_EXEC | PMUC_BLOCKED);
    hold->request.wait_ns = 0;

    struct lease *lease = broker_reserve_now(broker, &client, &hold->request, fd, hold->id);
    if (!lease) {
        log_error("the detached hold %" PRIu64 " cannot be had again", hold->id);
        return;
    }
    lease->owner.pid = hold->owner.pid;
    lease->born = hold->born;
    broker_start_time_limit(broker, lease);
    broker_abandon_leases(broker, &client);
}

void boot_file_restore_holds(int fd, struct broker *broker)
{
    const off_t size = lseek(fd, 0, SEEK_END) - (off_t)sizeof(struct boot_head);
    AUTO(free_memory)
    uint8_t *bytes = size > 0 && size <= HOLDS_SIZE_MAX ? malloc((size_t)size) : NULL;
    AUTO(journal_index_clear) struct journal_index index = {0};
    struct errmsg errmsg = {"the file cannot be read"};

    if (size <= 0)
        return;
    if (!bytes || pread(fd, bytes, (size_t)size, sizeof(struct boot_head)) != size ||
        journal_index_read(&index, bytes, (size_t)size, &errmsg) < 0) {
        log_error("the detached holds cannot be had again: %s", errmsg.text);
        index.n = 0;
    }
    if (ftruncate(fd, sizeof(struct boot_head)) < 0)
        return;
    if (index.n && broker->paranoid_group.is_required)
        paranoid_group_find(&broker->paranoid_group);
    journal_index_each(record, &index, SAVED_LEASE)
    {
        struct facts facts = {
            .in = record->content, .left = record->size, .version = index.version};
        struct detached_hold hold = {.id = saved_key_number(record->key)};

        detached_hold_facts(&facts, &hold);
        if (facts.has_failed || !hold.id || hold.id > broker->last_id)
            log_error("the detached hold %" PRIu64 " cannot be read", hold.id);
        else
            broker_hold_again(broker, &hold);
        request_clear(&hold.request);
        membership_release(hold.owner.membership);
    }
}
