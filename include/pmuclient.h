/* SPDX-License-Identifier: MIT */
/*
 * libpmuclient: lease performance counters from pmubrokerd.
 *
 *     struct pmuc_conn *conn;
 *     struct pmuc_lease *lease;
 *     struct pmuc_count counts[2];
 *
 *     pmuc_connect(NULL, &conn);
 *     pmuc_reserve(conn, &PMUC_REQUEST(.events = "cycles,instructions", .mode = PMUC_PINNED),
 *                  &lease);
 *     pmuc_read(lease, counts, 2);
 *     pmuc_release(lease);
 *     pmuc_disconnect(conn);
 *
 * Errors     A call that can fail returns a negative errno, and pmuc_last_error() has the
 *            sentence. Success is 0 unless the call says otherwise. Once the broker has gone,
 *            every call that needs it fails with -ECONNRESET; none hangs or raises SIGPIPE.
 *            While it lives, a call waits for its answer; pmuc_connect_timeout() sets a limit.
 *            A restart or a crash of the broker's serving process only delays the answer. A
 *            request that crashes that process twice fails with -ECONNABORTED.
 * Ownership  Handles come from the library and go back to it. A string in a struct that the
 *            library fills belongs to the handle that it came from.
 * Threads    Threads may share a connection and its leases; their calls take turns, though a
 *            queued request holds up no other. A handle must not be in use while it is released.
 * Fork       A connection belongs to the process that made it. In a child every call fails with
 *            -EPERM, except that pmuc_release() and pmuc_disconnect() free the child's copy and
 *            leave the parent's leases alone. No descriptor survives exec.
 * Growth     Structs only grow at the end. Those that you fill start with their size; for those
 *            that the library fills, a macro passes the size. Enums, flags and the lists of words
 *            in strings may gain values, so allow for ones that you do not know.
 *
 * The library prints nothing, starts no thread or process and installs no signal handler.
 */
#ifndef PMUCLIENT_H
#define PMUCLIENT_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PMUC_API __attribute__((visibility("default")))

#define PMUC_DEFAULT_SOCKET "/run/pmubroker/socket"

struct pmuc_conn;
struct pmuc_lease;
struct pmuc_snapshot;

/* Describes this thread's last failed call: the cause, and what to do. Never returns NULL. */
PMUC_API const char *pmuc_last_error(void);

/* ---- Connections ---- */

/*
 * Connects to the broker at `path`; NULL means $PMUBROKER_SOCKET, else PMUC_DEFAULT_SOCKET.
 * -ENOENT or -ECONNREFUSED: no broker is there. -EACCES: the socket's permissions forbid it.
 * -EDQUOT: this user has all the connections that policy allows.
 */
PMUC_API int pmuc_connect(const char *path, struct pmuc_conn **conn);

/*
 * Like pmuc_connect(), but this call and every later one on the connection fail with -ETIMEDOUT
 * once the broker has been silent for `timeout_ns`; 0 is no limit. A timeout ends the connection,
 * as if the broker had died. Only a request's `wait_ns` limits the time that it spends queued.
 * Allow at least 20 s, because the broker replaces a hung serving process only after 10 s.
 */
PMUC_API int pmuc_connect_timeout(const char *path, uint64_t timeout_ns, struct pmuc_conn **conn);

/* Like pmuc_connect(), over a connected SOCK_SEQPACKET socket. Takes `fd` even on failure. */
PMUC_API int pmuc_connect_fd(int fd, struct pmuc_conn **conn);

/* Ends the connection's owner-lifetime leases and frees all its lease handles. Accepts NULL. */
PMUC_API void pmuc_disconnect(struct pmuc_conn *conn);

enum pmuc_broker_flag {
    PMUC_BROKER_PRIVATE = 1 << 0,    /* serves one client, and sees no other leases */
    PMUC_BROKER_SIMULATED = 1 << 1,  /* every count comes from a simulated machine */
    PMUC_BROKER_TASKS_ONLY = 1 << 2, /* the client could not use PMUC_SYSTEM when it connected */
};

struct pmuc_broker_info {
    const char *version;
    const char *machine; /* the simulated machine's name, else "" */
    uint32_t flags;      /* enum pmuc_broker_flag */
    /* The most samples a second that a lease may take on one CPU; 0 is no limit. */
    uint32_t max_sample_rate;
};

/* Describes the broker at the other end, without a round trip. */
#define pmuc_get_broker(conn, info) pmuc_get_broker_sized(conn, info, sizeof *(info))
PMUC_API int pmuc_get_broker_sized(const struct pmuc_conn *conn, struct pmuc_broker_info *info,
                                   size_t size);

/* ---- Leases ---- */

enum pmuc_mode {
    PMUC_FLEXIBLE, /* shares what pinned leases leave; counts may be estimates */
    PMUC_PINNED,   /* has its counters all the time, or is refused */
    PMUC_HOLD,     /* counts nothing: keeps counters empty for a tool that opens its own */
};

enum pmuc_scope {
    PMUC_PROCESS, /* a process, with its present threads and later threads and children */
    PMUC_THREAD,  /* one thread */
    PMUC_SYSTEM,  /* whatever runs on the request's CPUs */
    PMUC_CGROUP,  /* the tasks of a v2 cgroup and of those below it; see `cgroup` */
};

enum pmuc_lifetime {
    PMUC_OWNER,    /* until the connecting process exits or disconnects */
    PMUC_FAMILY,   /* until the target's last descendant or cgroup is gone; outlives its owner */
    PMUC_STANDING, /* from the broker's configuration; seen in status, never requested */
    PMUC_DETACHED, /* after pmuc_detach(); seen in status, never requested */
};

enum pmuc_request_flag {
    PMUC_STOPPED = 1 << 0,     /* count nothing until pmuc_start() */
    PMUC_ON_EXEC = 1 << 1,     /* count from the target's next exec */
    PMUC_NO_INHERIT = 1 << 2,  /* PMUC_PROCESS: leave out later threads and children */
    PMUC_INHERIT = 1 << 3,     /* PMUC_THREAD: include later threads and children */
    PMUC_PER_CPU = 1 << 4,     /* a row for each event and CPU, ordered by event, then CPU */
    PMUC_PREEMPTIBLE = 1 << 5, /* pinned, but yields and later resumes; see `priority` */
    PMUC_WAIT = 1 << 6,        /* queue for room instead of failing with -EBUSY */
    /*
     * The calling thread counts itself on pinned counters, and reads them with no round trip; see
     * pmuc_get_read_path(). Only one thread may use the lease at a time. Read it with pmuc_read().
     */
    PMUC_DIRECT = 1 << 7,
    /*
     * An event that this machine cannot count fails the request, with perf_event_open's errno. So
     * does a group that its PMU could never run: -EINVAL, or -ENOSPC for breakpoints.
     */
    PMUC_EVERY_EVENT = 1 << 8,
    PMUC_OCCUPIED = 1 << 9, /* hold: a tool's own events fill it, so no other lease uses it */
    /*
     * PMUC_THREAD: the caller keeps the thread blocked, outside any fork, during this request and
     * each pmuc_set_events(). The broker then need not wait to see that for itself.
     */
    PMUC_BLOCKED = 1 << 10,
    /* PMUC_CGROUP: tasks that the user could not ptrace are outside the scope, and are no gap. */
    PMUC_OWN_TASKS = 1 << 11,
};

/* What a sample holds, beyond its task, time, CPU, instruction and period. */
enum pmuc_sample_field {
    PMUC_SAMPLE_CALLCHAIN = 1 << 0, /* the call chain, from frame pointers */
    PMUC_SAMPLE_ADDRESS = 1 << 1,   /* the data address, for events that have one */
    /*
     * The user registers and the top of the user stack, for unwinding with DWARF; see `stack_size`.
     * A call chain then has only kernel frames. Stacks of tasks that the caller may not ptrace need
     * the rights `any-task` and `kernel`.
     */
    PMUC_SAMPLE_USER_STACK = 1 << 2,
    /*
     * A tracepoint's fields, in `data`; other events ignore it. Except for the tracepoints of
     * system calls, this needs the rights `any-task` and `kernel` and the broker's pid namespace.
     */
    PMUC_SAMPLE_RAW = 1 << 3,
    PMUC_SAMPLE_CGROUP = 1 << 4,      /* `cgroup_id`; with PMUC_SYSTEM, also PMUC_RECORD_CGROUP */
    PMUC_SAMPLE_WEIGHT = 1 << 5,      /* `weight`, for events that have one */
    PMUC_SAMPLE_DATA_SOURCE = 1 << 6, /* `data_source`, for events that have one */
    /* `counts`. The modifier :S on a group's leader sets this; a request cannot. */
    PMUC_SAMPLE_COUNTS = 1 << 7,
    PMUC_SAMPLE_SWITCHES = 1 << 8,  /* the stream has PMUC_RECORD_SWITCH */
    PMUC_SAMPLE_BUILD_IDS = 1 << 9, /* mappings have build ids where the kernel gives them */
    /* A tracepoint or breakpoint with no period or freq term has a period of 1, as in perf. */
    PMUC_SAMPLE_EVERY_HIT = 1 << 10,
};

#define PMUC_STACK_SIZE_MAX 65528

/* The values are PERF_SAMPLE_BRANCH_*. Without USER or KERNEL, the event's own levels apply. */
enum pmuc_branch_filter {
    PMUC_BRANCH_USER = 1 << 0,
    PMUC_BRANCH_KERNEL = 1 << 1,
    PMUC_BRANCH_ANY = 1 << 3,
    PMUC_BRANCH_ANY_CALL = 1 << 4,
    PMUC_BRANCH_ANY_RETURN = 1 << 5,
    PMUC_BRANCH_INDIRECT_CALL = 1 << 6,
    PMUC_BRANCH_CONDITIONAL = 1 << 10,
    PMUC_BRANCH_CALL_STACK = 1 << 11, /* only on a task; makes the lease pinned */
    PMUC_BRANCH_INDIRECT_JUMP = 1 << 12,
    PMUC_BRANCH_CALL = 1 << 13,
};

#define PMUC_HOLD_ALL UINT32_MAX

/*
 * Make a request with PMUC_REQUEST(), which sets `size` and zeroes the fields that you do not name.
 * If you set only `events`, the lease is flexible, counts the calling process from the grant, and
 * lasts as long as its owner.
 */
struct pmuc_request {
    size_t size;
    const char *events; /* perf's event list syntax, or libpfm4's names; a hold may have them too */
    enum pmuc_mode mode;
    enum pmuc_scope scope;
    enum pmuc_lifetime lifetime;
    uint32_t flags; /* enum pmuc_request_flag */
    pid_t pid;      /* the process or thread, as the caller numbers it; 0 is the caller */
    /*
     * Higher priorities leave the queue first. A request takes counters from a preemptible lease of
     * lower priority. Unless it is preemptible itself, it also takes them at equal priority.
     */
    int32_t priority;
    const char *cpus;          /* a list such as "0,4-7"; NULL is every CPU; needs no right */
    const char *label;         /* shown in the broker's status */
    uint64_t time_limit_ns;    /* the lease ends this long after its grant; 0 is no limit */
    uint64_t wait_ns;          /* PMUC_WAIT: give up after this long; 0 is never */
    uint32_t weight;           /* flexible: share among the user's leases, 1 to 10000; 0 is 1 */
    uint32_t min_share;        /* flexible: percent of the time guaranteed to each event */
    const char *hold_pmu;      /* hold: the PMU's name; NULL is the core PMU */
    uint32_t hold_counters;    /* hold: how many, or PMUC_HOLD_ALL; a trace PMU takes 0 too */
    uint32_t sample_frequency; /* samples a second of each event, for pmuc_next_record() */
    uint64_t sample_period;    /* instead of a frequency: one sample in so many events */
    uint32_t sample_fields;    /* enum pmuc_sample_field */
    uint32_t branch_filter;    /* enum pmuc_branch_filter, for samples or a hold's events; or 0 */
    uint64_t buffer_size; /* bytes of unread records that the broker keeps; 0 is 8 MiB or more */
    /*
     * PMUC_CGROUP: a directory of a cgroup2 mount, or a path in the hierarchy such as "/a/b" or
     * "a/b". With a pattern, NULL is the top of the hierarchy as the caller sees it.
     */
    const char *cgroup;
    /*
     * If set, the lease counts each matching cgroup below `cgroup`, with rows of its own, as they
     * come and go. The pattern is a comma-separated list of paths with the wildcards of fnmatch(3).
     * Those never match a slash, but ** matches any number of levels. "/" is `cgroup` itself. Read
     * such a lease with pmuc_read_all().
     */
    const char *cgroup_pattern;
    uint64_t refresh_ns; /* update period of pmuc_peek()'s page: at least 1 ms, or 0 for no page */
    /*
     * Bytes of the kernel's ring buffer on each CPU: a power of two from 16 KiB to 1 GiB, or 0 for
     * a size that suits the samples.
     */
    uint64_t ring_size;
    uint32_t stack_size; /* PMUC_SAMPLE_USER_STACK: bytes, a multiple of 8; 0 is 8192 */
    uint32_t max_stack;  /* the most frames in a call chain; 0 is kernel.perf_event_max_stack */
    /*
     * Tracepoint filters in the kernel's syntax, such as "fd == 1": line N is for the event with
     * index N, and an empty or missing line is no filter. Comparing numbers in the system calls of
     * the caller's own tasks needs no further right. Other tracepoints and tasks need the rights
     * `any-task` and `kernel`. Strings and `.function` can read kernel memory, and need root.
     */
    const char *filters;
};

#ifdef __cplusplus
/* In C++, name the fields in order. The request lasts until the end of the expression. */
#define PMUC_REQUEST(...)                                                                          \
    static_cast<const pmuc_request &>(pmuc_request{.size = sizeof(pmuc_request), __VA_ARGS__})
#else
#define PMUC_REQUEST(...) ((struct pmuc_request){.size = sizeof(struct pmuc_request), __VA_ARGS__})
#endif

/*
 * Asks for a lease, which is granted whole or not at all.
 * An event that this machine lacks fails nothing without PMUC_EVERY_EVENT: its row reads
 * PMUC_NOT_SUPPORTED.
 *
 *   -EBUSY       no room, or none within `wait_ns`
 *   -EACCES      not allowed
 *   -EDQUOT      past one of this user's quotas
 *   -EMFILE      the broker is out of descriptors
 *   -EINVAL      a bad request or event list
 *   -ENOENT      no event or cgroup has that name
 *   -ESRCH       no such target
 *   -EOPNOTSUPP  this machine or this broker cannot serve such a request
 *   -E2BIG       it sets a field that is newer than this library
 *   -EINTR       a signal handler ran while it was queued, and it has been withdrawn
 *   -ECANCELED   it was revoked while it was queued
 */
PMUC_API int pmuc_reserve(struct pmuc_conn *conn, const struct pmuc_request *request,
                          struct pmuc_lease **lease);

/*
 * Replaces the events of a counting lease, or of a hold with events. The lease keeps its id and the
 * rest of its request. Its rows start again from zero, and the strings of earlier rows are freed.
 * No other thread may use the lease during the call.
 *
 * The call never queues. It has pmuc_reserve()'s errors, with the lease's own counters taken as
 * free. After an error the lease has its old events, counters and counts.
 *
 *   -ESTALE  the new events would miss a living descendant, or PMUC_ON_EXEC's exec has happened
 *   -ESRCH   the lease has ended
 *   -EINVAL  the lease counts PMUC_PROCESS, samples, traces, is direct or standing, or has a page,
 *            a pattern or filters
 */
PMUC_API int pmuc_set_events(struct pmuc_lease *lease, const char *events);

/*
 * Makes the lease also end, with PMUC_ENDED, when the process of `pidfd` exits; at once if it has.
 * The caller keeps `pidfd`. -EALREADY: the lease is tied to another process.
 */
PMUC_API int pmuc_tie(struct pmuc_lease *lease, int pidfd);

/*
 * Takes over one of this user's PMUC_FAMILY leases whose owner has gone, so that its counts can be
 * read. The lease may be running or ended. -ENOENT: there is no such lease with that id.
 */
PMUC_API int pmuc_adopt(struct pmuc_conn *conn, uint64_t id, struct pmuc_lease **lease);

/*
 * Gets a read-only handle on the standing lease `name`. Reads give the totals since its grant.
 * pmuc_release() only drops the handle; pmuc_start(), pmuc_stop() and pmuc_reset() give -EACCES.
 * -EACCES: the caller may not read the lease. -EBUSY: the lease is still queued. -ENOENT: no lease
 * has that name; reads also give -ENOENT once a reload has removed the lease.
 */
PMUC_API int pmuc_attach(struct pmuc_conn *conn, const char *name, struct pmuc_lease **lease);

/* Ends the lease, whatever its lifetime, and frees the handle even on failure. Accepts NULL. */
PMUC_API int pmuc_release(struct pmuc_lease *lease);

/* Returns the id by which the broker's status and notices name the lease. */
PMUC_API uint64_t pmuc_lease_id(const struct pmuc_lease *lease);

/* A lease has a row for each event, or each event and CPU. With a pattern, this is per cgroup. */
PMUC_API size_t pmuc_lease_rows(const struct pmuc_lease *lease);

/* These resume counting, pause it, and zero the totals. A stopped lease keeps its counters. */
PMUC_API int pmuc_start(struct pmuc_lease *lease);
PMUC_API int pmuc_stop(struct pmuc_lease *lease);
PMUC_API int pmuc_reset(struct pmuc_lease *lease);

/* ---- Detached leases ---- */

struct pmuc_detachment {
    size_t size; /* sizeof(struct pmuc_detachment) */
    /* From pmuc_get_metrics(); the lease's events must end with theirs. May be NULL. */
    const struct pmuc_snapshot *metrics;
    /*
     * An admin's lease on one cgroup may be exported: whoever has `read_standing` for this name may
     * read it, until two minutes after its end. -EEXIST: a standing lease has the name, or a live
     * lease exports that cgroup under it.
     */
    const char *export_name;
    const char *note; /* up to 16 KiB that the broker only keeps for the lease's readers */
    uint64_t keep_ns; /* release the lease this long after its end; 0 is never */
};

/*
 * Lets a counting lease outlive its caller, and frees the handle unless it fails. The lease counts
 * until its target's last descendant or cgroup is gone, and then keeps its totals until it is
 * released. Get its id first. `how` may be NULL.
 */
PMUC_API int pmuc_detach(struct pmuc_lease *lease, const struct pmuc_detachment *how);

/*
 * Fetches a detached lease's totals, for its user or an admin, and leaves the lease as it is. The
 * snapshot has the lease (pmuc_snapshot_lease(), whose `age_ns` stops at its end), its rows
 * (pmuc_snapshot_count()) and its metrics (pmuc_snapshot_metric(), pmuc_evaluate()).
 * -ENOENT: the lease has been released or dropped, and its totals are in the history.
 */
PMUC_API int pmuc_read_detached(struct pmuc_conn *conn, uint64_t id,
                                struct pmuc_snapshot **snapshot);
PMUC_API int pmuc_release_detached(struct pmuc_conn *conn, uint64_t id);

/* Like pmuc_read_detached(), for an exported lease. An `id` of 0 lists them, without rows. */
PMUC_API int pmuc_read_exported(struct pmuc_conn *conn, uint64_t id,
                                struct pmuc_snapshot **snapshot);

/* ---- Counts ---- */

enum pmuc_status {
    PMUC_EXACT,         /* counted all the time that the target ran; an idle target is an exact 0 */
    PMUC_SCALED,        /* an estimate from part of the time; see `error` */
    PMUC_NOT_COUNTED,   /* the target ran, the counter never did */
    PMUC_PARTIAL,       /* there is a gap that `value` does not cover */
    PMUC_NOT_SUPPORTED, /* this machine cannot count the event */
};

enum pmuc_row_flag {
    PMUC_ROW_FINAL = 1 << 0, /* its cgroup has been removed */
    /* An uncore PMU counts on one CPU of each package, and this row is for another CPU. */
    PMUC_ROW_ELSEWHERE = 1 << 1,
    /* The row has only times, since the count would include other users' tasks in the cgroup. */
    PMUC_ROW_WITHHELD = 1 << 2,
};

/* Why a row is partial or not counted. pmuc_gap_text() describes each. */
enum pmuc_gap {
    PMUC_GAP_SETUID = 1 << 0,
    PMUC_GAP_UNTRACKED = 1 << 1,
    PMUC_GAP_ATTACH = 1 << 2,
    PMUC_GAP_CPU_OFFLINE = 1 << 3,
    PMUC_GAP_CPU_ONLINE = 1 << 4,
    PMUC_GAP_CGROUP_LATE = 1 << 5,
    PMUC_GAP_CGROUP_MISSED = 1 << 6,
    PMUC_GAP_PRIVATE_TASK = 1 << 7,
    PMUC_GAP_SWITCH = 1 << 8,
    PMUC_GAP_OUTSIDER = 1 << 9,
    PMUC_GAP_PREEMPTED = 1 << 10,
    PMUC_GAP_TASK_PIN = 1 << 11,
    PMUC_GAP_NO_ROOM = 1 << 12,
    PMUC_GAP_STALL = 1 << 13,
    PMUC_GAP_CORE_TYPE = 1 << 14,
    PMUC_GAP_THROTTLED = 1 << 15,
    PMUC_GAP_TRACE = 1 << 16,
    PMUC_GAP_REVOKED = 1 << 17,
    PMUC_GAP_BROKER_GONE = 1 << 18,
    PMUC_GAP_PART = 1 << 19,
    PMUC_GAP_CPUSET = 1 << 20,
    PMUC_GAP_RESTART = 1 << 21,
    PMUC_GAP_THREAD_LATE = 1 << 22,
};

/* The `cgroup_id` of a pattern's rows that stand for no one cgroup; see pmuc_read_all(). */
#define PMUC_CGROUPS_MISSED UINT64_MAX
#define PMUC_CGROUPS_REMOVED (UINT64_MAX - 1)

/* One row. Its figures run from the grant or the last reset. Only `error` can decrease. */
struct pmuc_count {
    const char *name;
    const char *unit; /* the unit of `value` times `scale`; "" for a plain count */
    const char *note; /* why the event cannot be counted, at all or on some core type; else "" */
    double scale;
    uint64_t value;      /* the count, or the estimate of it */
    uint64_t raw;        /* what the counter saw */
    uint64_t enabled_ns; /* how long the target ran */
    uint64_t running_ns; /* the part of enabled_ns in which the counter ran */
    uint64_t lost_ns;    /* the part of enabled_ns that is neither counted nor estimated */
    uint64_t gaps;       /* losses of unknown length, such as a setuid exec */
    double variance;     /* the variance of `value`, less what later readings may revise */
    double error;        /* half the width of the 95% interval, including the revisable part */
    enum pmuc_status status;
    int32_t cpu;        /* -1 unless the lease is PMUC_PER_CPU */
    uint32_t event;     /* the event's index in the request's list */
    uint32_t group;     /* the index of its {} group; a lone event is a group */
    uint32_t flags;     /* enum pmuc_row_flag */
    const char *cgroup; /* with a pattern: the path below the request's `cgroup`; else "" */
    uint64_t cgroup_id; /* the kernel's id, which differs for a later cgroup of the same name */
    uint64_t reasons;   /* enum pmuc_gap; 0 if the row is exact or scaled */
    const char *cgroup_labels; /* from pmuc_read_all(): see pmuc_label_cgroup(); else "" */
};

/*
 * Fills the first `n` rows (or all, if there are fewer) with fresh totals. Once the lease has
 * ended, these are its final counts. A broker that stops sends the final counts first, marked
 * PMUC_PARTIAL. If the broker dies, the call gives -ECONNRESET and the rows last read, also marked
 * PMUC_PARTIAL. -EINVAL: the lease has a cgroup pattern.
 */
#define pmuc_read(lease, counts, n) pmuc_read_sized(lease, counts, n, sizeof *(counts))
PMUC_API int pmuc_read_sized(struct pmuc_lease *lease, struct pmuc_count *counts, size_t n,
                             size_t size);

/*
 * Like pmuc_read(), but takes the totals from the lease's shared page, with no system call or lock.
 * The broker writes the page every `refresh_ns`, and at each read, stop and reset. `*age_ns` gets
 * the time since that write, or 0 once the totals are final; `age_ns` may be NULL. -EINVAL: the
 * lease has no page.
 */
#define pmuc_peek(lease, counts, n, age_ns)                                                        \
    pmuc_peek_sized(lease, counts, n, age_ns, sizeof *(counts))
PMUC_API int pmuc_peek_sized(struct pmuc_lease *lease, struct pmuc_count *counts, size_t n,
                             uint64_t *age_ns, size_t size);

enum pmuc_read_path {
    PMUC_BY_BROKER,      /* a round trip */
    PMUC_BY_SYSTEM_CALL, /* one read(2) for all the lease's events */
    PMUC_BY_REGISTER,    /* no system call, on the lease's own thread */
};

/*
 * Tells how pmuc_read() reads the lease. Unless `why` is NULL, `*why` gets the reason that a
 * PMUC_DIRECT lease cannot use a faster path, or "".
 */
PMUC_API enum pmuc_read_path pmuc_get_read_path(const struct pmuc_lease *lease, const char **why);

/*
 * Reads every row of a lease that is not direct; get the rows with pmuc_snapshot_count().
 *
 * A pattern's rows come cgroup by cgroup, oldest first. A removed cgroup's rows come once more,
 * with PMUC_ROW_FINAL. A connection's first read of a standing lease has the cgroups removed in the
 * last two minutes, and one sum for all those removed earlier. A cgroup that could not be counted
 * shows as the partial row "(not counted)".
 */
PMUC_API int pmuc_read_all(struct pmuc_lease *lease, struct pmuc_snapshot **snapshot);

/*
 * Computes what one row counted between two reads, with a status and an error for that interval.
 * -EINVAL: `later` is behind `earlier`, as after a reset.
 */
#define pmuc_interval(earlier, later, out) pmuc_interval_sized(earlier, later, out, sizeof *(out))
PMUC_API int pmuc_interval_sized(const struct pmuc_count *earlier, const struct pmuc_count *later,
                                 struct pmuc_count *out, size_t size);

/*
 * Adds `part` to `sum`, as when totalling CPUs, and works out the status and error of the sum.
 * A counted row plus one that is not counted, or not supported, is PMUC_PARTIAL. The sum keeps its
 * own name, unit and scale, so start it as a copy of the first row.
 */
#define pmuc_add(sum, part) pmuc_add_sized(sum, part, sizeof *(sum))
PMUC_API int pmuc_add_sized(struct pmuc_count *sum, const struct pmuc_count *part, size_t size);

/* Returns "exact", "scaled", "not-counted", "partial" or "not-supported". */
PMUC_API const char *pmuc_status_name(enum pmuc_status status);

/* For one bit of `reasons`, these return a word such as "setuid", and an explanation. */
PMUC_API const char *pmuc_gap_name(enum pmuc_gap gap);
PMUC_API const char *pmuc_gap_text(enum pmuc_gap gap);

/* ---- Samples and trace ---- */

enum pmuc_record_type {
    PMUC_RECORD_SAMPLE,    /* ip, period, address, callchain, branches */
    PMUC_RECORD_MAPPING,   /* a code mapping: address, length, offset, inode, device, name */
    PMUC_RECORD_COMMAND,   /* a task has a new name */
    PMUC_RECORD_FORK,      /* parent_pid, parent_tid */
    PMUC_RECORD_EXIT,      /* parent_pid, parent_tid */
    PMUC_RECORD_LOST,      /* lost: how many records are missing here; it has no task */
    PMUC_RECORD_THROTTLED, /* the kernel paused `event` for a tick: it sampled too fast */
    PMUC_RECORD_TRACE,     /* data, and its offset in the lease's one stream */
    PMUC_RECORD_SWITCH,    /* the task was switched in or out; other_pid, other_tid */
    PMUC_RECORD_CGROUP,    /* a cgroup was made: cgroup_id, and its path in `name`; no task */
};

enum pmuc_record_flag {
    PMUC_IN_KERNEL = 1 << 0,   /* sample: without the right to kernel addresses, `ip` is 0 */
    PMUC_IN_GUEST = 1 << 1,    /* sample: in a virtual machine; the same rule for `ip` applies */
    PMUC_EXACT_IP = 1 << 2,    /* sample: no skid */
    PMUC_BY_EXEC = 1 << 3,     /* command: an exec gave the task its new name */
    PMUC_AFTER_GAP = 1 << 4,   /* trace: some data was lost just before this record */
    PMUC_RAW_FORMAT = 1 << 5,  /* trace: CoreSight's, without formatter frames */
    PMUC_SWITCH_OUT = 1 << 6,  /* switch: the task left the CPU */
    PMUC_RUNNABLE = 1 << 7,    /* switch: the task was preempted, and did not block */
    PMUC_TASK_COUNTS = 1 << 8, /* sample: `counts` are the sampled thread's alone */
};

struct pmuc_sample_count {
    uint64_t event; /* as in struct pmuc_count */
    uint64_t value;
};

struct pmuc_branch {
    uint64_t from, to;
    uint64_t flags; /* the bits of perf_branch_entry: mispredicted, predicted, cycles and so on */
};

/* The fields that a type does not name are 0 or "". */
struct pmuc_record {
    enum pmuc_record_type type;
    uint32_t flags; /* enum pmuc_record_flag */
    uint64_t time;  /* CLOCK_MONOTONIC, in nanoseconds */
    pid_t pid, tid; /* as the caller numbers them; 0 outside its pid namespace, -1 if not known */
    int32_t cpu;
    uint32_t event; /* as in struct pmuc_count */
    uint64_t ip, period, address;
    const uint64_t *callchain;          /* innermost first, with perf_event's PERF_CONTEXT_ marks */
    const struct pmuc_branch *branches; /* newest first */
    uint32_t n_callchain, n_branches;
    uint64_t length, offset, inode;
    uint64_t device; /* as makedev(3) */
    const char *name;
    pid_t parent_pid, parent_tid;
    uint64_t lost;
    /*
     * A sample has its tracepoint's fields here, padded as in PERF_SAMPLE_RAW so that the size plus
     * 4 is a multiple of 8. A mapping may have a build id here, and then has no inode or device.
     */
    const uint8_t *data;
    uint32_t data_size;
    const uint64_t *user_regs; /* one for each bit of `user_regs` in struct pmuc_encoding */
    const uint8_t *user_stack; /* from the stack pointer up; only the bytes that could be read */
    uint32_t n_user_regs, user_stack_size;
    uint32_t user_regs_abi; /* PERF_SAMPLE_REGS_ABI_*; 0 if there are no registers or stack */
    /*
     * The running totals of the group's events, leader first. Subtract those of the last sample
     * with the same `counter_id` and, with PMUC_TASK_COUNTS, the same `tid`. Totals start at 0, and
     * start again when a tid is reused. A sample may have none.
     */
    const struct pmuc_sample_count *counts;
    uint64_t counter_id;
    uint32_t n_counts;
    pid_t other_pid, other_tid; /* PMUC_SYSTEM: the next or the previous task; else -1 */
    uint64_t cgroup_id;
    uint64_t weight, data_source; /* as PERF_SAMPLE_WEIGHT and PERF_SAMPLE_DATA_SRC */
    uint64_t inode_generation;
};

/*
 * Gets the next record of a lease that samples or traces, in order of time. Returns 1, or 0 if
 * there is none now. It never waits: the notice PMUC_RECORDS says when to call. The arrays and the
 * name last until the next call, so only one thread may read a lease's records at a time. Records
 * can still be read after the lease has ended. -EINVAL: the lease only counts.
 */
#define pmuc_next_record(lease, record) pmuc_next_record_sized(lease, record, sizeof *(record))
PMUC_API int pmuc_next_record_sized(struct pmuc_lease *lease, struct pmuc_record *record,
                                    size_t size);

/* ---- Notices ---- */

enum pmuc_notice_type {
    PMUC_ENDED,     /* the target is gone or the time is up; the final counts can be read */
    PMUC_REVOKED,   /* ended by an admin, by policy or by the broker's stop; also readable */
    PMUC_PREEMPTED, /* another lease has taken the counters on `cpus` */
    PMUC_LOST,      /* another program took counters or a minimum share, or a CPU went offline */
    PMUC_STARVED,   /* a flexible group does not fit in what pinned leases leave */
    PMUC_RESUMED,   /* the preemption, loss or starvation last reported is over */
    PMUC_RECORDS,   /* records are piling up; not sent again until some have been read */
};

struct pmuc_notice {
    uint64_t lease; /* as pmuc_lease_id() */
    enum pmuc_notice_type type;
    const char *cpus;    /* a CPU list, or "" */
    const char *message; /* a sentence for the user */
};

/* Returns a descriptor that polls readable while a notice is waiting. Do not close it. */
PMUC_API int pmuc_fd(struct pmuc_conn *conn);

/*
 * Returns 1 with a notice, whose strings last until the next call, or 0 at once if there is none.
 * -ECONNRESET: the broker has gone, and its last notice has been read.
 */
#define pmuc_next_notice(conn, notice) pmuc_next_notice_sized(conn, notice, sizeof *(notice))
PMUC_API int pmuc_next_notice_sized(struct pmuc_conn *conn, struct pmuc_notice *notice,
                                    size_t size);

/* ---- Events ---- */

/* One event as the kernel will see it. A name can yield several, as on a hybrid CPU. */
struct pmuc_encoding {
    const char *name;
    const char *text; /* the event alone, with its group's modifiers, fit for a request */
    const char *pmu;  /* "" if this machine has no PMU for it */
    uint64_t config, config1, config2;
    uint32_t type;
    uint32_t event; /* as in struct pmuc_count */
    uint32_t group;
    uint32_t pinned; /* 1 if its group has the :D modifier */
    uint32_t exclude_user, exclude_kernel, exclude_hv;
    uint32_t precise;
    /* PMU kind: "core", "uncore", "debug", "software", "tracepoint", "trace", "ibs" or "other". */
    const char *kind;
    const char *unit; /* as in struct pmuc_count */
    double scale;
    uint32_t exclude_idle, exclude_host, exclude_guest;
    uint32_t bp_type; /* a breakpoint's access; its address and length are config1 and config2 */
    /*
     * Only pmuc_get_sampling() sets the members from here to `header_event`. They combine the
     * request with the event's terms. With no period and no frequency, the event takes no samples,
     * and is read in its leader's.
     */
    uint64_t sample_period;
    uint32_t sample_frequency;
    uint32_t sample_fields; /* enum pmuc_sample_field */
    uint32_t branch_filter;
    uint32_t stack_size, max_stack;
    uint64_t user_regs; /* as sample_regs_user in perf_event_attr */
    /* With PMUC_SAMPLE_RAW: SYSTEM:NAME, and the text of three files in tracefs. Else "". */
    const char *tracepoint;
    const char *format, *header_page, *header_event;
};

/* The `type` of an event whose PMU is absent, and so was never given a number. */
#define PMUC_TYPE_ABSENT UINT32_MAX

/* Resolves an event list without counting it; read the result with pmuc_snapshot_encoding(). */
PMUC_API int pmuc_encode(struct pmuc_conn *conn, const char *events,
                         struct pmuc_snapshot **snapshot);

/*
 * Like pmuc_encode() for the events of a sampling lease, but tells how they were opened: with the
 * level in `precise` that :P found, and with what each one's samples hold. -EINVAL: the lease takes
 * no samples.
 */
PMUC_API int pmuc_get_sampling(struct pmuc_lease *lease, struct pmuc_snapshot **snapshot);

enum pmuc_countable {
    PMUC_COUNTABLE_UNKNOWN, /* the PMU exists, but only a lease would tell */
    PMUC_COUNTABLE_YES,
    PMUC_COUNTABLE_NO,
};

struct pmuc_event_info {
    const char *name; /* fit for a request */
    /* "hardware", "software", "cache", "pmu", "alias", "tracepoint" or "libpfm"; see also below. */
    const char *kind;
    const char *description;
    enum pmuc_countable countable; /* by this machine; policy may still refuse it */
    const char *long_description;  /* "" if there is no longer one */
    const char *pmu;               /* "" unless the name belongs to one kind of PMU */
    const char *definition;        /* a PMU's terms, a metric's expression, or a group's metrics */
    uint32_t deprecated;           /* 1 if the vendor says so */
};

/*
 * Fetches the names that the broker knows; read them with pmuc_snapshot_event(). `filter` is a
 * kind, a shell pattern or a piece of a name, in any letter case; NULL is everything. Tracepoints
 * are left out for a client that may not count them, and asking for that kind is then -EACCES.
 *
 * The kinds "metric" and "metricgroup" are not events, and come only when asked for by kind or with
 * "all " before the filter. That prefix may also add an entry of the kind "note", whose description
 * says why names are missing.
 */
PMUC_API int pmuc_list_events(struct pmuc_conn *conn, const char *filter,
                              struct pmuc_snapshot **snapshot);

/* Returns 1 with the entry at `index`, or 0 past the last. */
#define pmuc_snapshot_event(s, index, info)                                                        \
    pmuc_snapshot_event_sized(s, index, info, sizeof *(info))
PMUC_API int pmuc_snapshot_event_sized(const struct pmuc_snapshot *snapshot, size_t index,
                                       struct pmuc_event_info *info, size_t size);

/* ---- Metrics ---- */

enum pmuc_metric_flag {
    PMUC_METRIC_NO_GROUP = 1 << 0,    /* put no events in groups; best for a pinned lease */
    PMUC_METRIC_NO_MERGE = 1 << 1,    /* count an event once for each metric that needs it */
    PMUC_METRIC_WHOLE_CORES = 1 << 2, /* perf's #core_wide: the lease counts all SMT siblings */
    PMUC_METRIC_STANDING = 1 << 3,    /* `names` is a standing lease: get the metrics that it has */
};

struct pmuc_metric {
    const char *name;
    const char *pmu;  /* the core type, on a hybrid CPU; else "" */
    const char *unit; /* such as "%"; or "" */
    const char *note; /* why this machine cannot compute the metric; else "" */
    /* The list that all the snapshot's metrics need. A standing lease's list ends with it. */
    const char *events;
    uint32_t n_events;
};

/*
 * Fetches metrics; read them with pmuc_snapshot_metric(). `names` has metrics and metric groups,
 * with commas between them. `flags` is an enum pmuc_metric_flag. -ENOENT: a name is unknown.
 */
PMUC_API int pmuc_get_metrics(struct pmuc_conn *conn, const char *names, uint32_t flags,
                              struct pmuc_snapshot **snapshot);

/* Returns 1 with the entry at `index`, or 0 past the last. */
#define pmuc_snapshot_metric(s, index, info)                                                       \
    pmuc_snapshot_metric_sized(s, index, info, sizeof *(info))
PMUC_API int pmuc_snapshot_metric_sized(const struct pmuc_snapshot *snapshot, size_t index,
                                        struct pmuc_metric *info, size_t size);

/* The times that a metric can name. */
enum pmuc_time {
    PMUC_DURATION_TIME,
    PMUC_USER_TIME,
    PMUC_SYSTEM_TIME,
    PMUC_TIMES,
};

struct pmuc_metric_value {
    double value;            /* NaN without the counts, and after a division by zero */
    double error;            /* half the width of the 95% interval; may be infinite */
    uint64_t reasons;        /* enum pmuc_gap, of all the rows that the value depends on */
    enum pmuc_status status; /* the worst of those rows' */
    int32_t event;           /* the index of that worst row; -1 if the value depends on none */
};

/*
 * Computes the metric at `index`, without a round trip. `rows` has one row for each of the metrics'
 * events, in order, and may come from pmuc_interval() or pmuc_add(). `seconds` has PMUC_TIMES
 * entries, or is NULL. A metric that needs a time which is NaN or not given is PMUC_NOT_SUPPORTED.
 */
#define pmuc_evaluate(s, index, rows, n, seconds, out)                                             \
    pmuc_evaluate_sized(s, index, rows, n, seconds, out, sizeof *(rows), sizeof *(out))
PMUC_API int pmuc_evaluate_sized(const struct pmuc_snapshot *snapshot, size_t index,
                                 const struct pmuc_count *rows, size_t n_rows,
                                 const double *seconds, struct pmuc_metric_value *out,
                                 size_t row_size, size_t size);

/* ---- The broker's status ---- */

/* One kind of counter, on a set of CPUs that are all in the same state. Figures are per CPU. */
struct pmuc_pool_info {
    const char *name;
    const char *kind; /* "core", "uncore", "debug", "branch", "trace" or "ibs" */
    const char *cpus;
    const char *note;  /* why capacity < `counters`, or who has a fixed counter; else "" */
    uint32_t counters; /* general-purpose counters that the kernel knows */
    uint32_t outside;  /* how many of `counters` something outside the broker uses */
    uint32_t capacity; /* how many of `counters` the broker may grant */
    uint32_t pinned;   /* the most that pinned leases and holds can use at one instant */
    uint32_t flexible; /* the most that flexible leases want at one instant */
    uint32_t free;     /* what a new CPU-wide pin could have */
};

struct pmuc_lease_info {
    uint64_t id;
    uint64_t age_ns;
    const char *command; /* the name of the owner's command */
    const char *label;
    const char *events;
    const char *cpus;
    const char *pools; /* names, separated by commas */
    const char *state; /* "queued", "active", "stopped", "preempted", "lost" or "starved" */
    uid_t uid;
    pid_t pid;    /* the owner, as the broker numbers it */
    pid_t target; /* as the broker numbers it; 0 if the scope has no task */
    enum pmuc_mode mode;
    enum pmuc_scope scope;
    enum pmuc_lifetime lifetime;
    uint32_t flags; /* enum pmuc_request_flag */
    int32_t priority;
    uint32_t weight;
    uint32_t min_share;
    uint32_t counters;  /* how many the lease asks for, on one CPU */
    double share;       /* the least fraction of time that a group is due; 0 if none counts */
    const char *cgroup; /* its path in the hierarchy, as the broker sees it; else "" */
    const char *cgroup_pattern;
    const char *cgroup_method; /* "bpf": a share of CPU-wide counters; "kernel": cgroup events */
    uint32_t cgroups;          /* how many cgroups the lease is counting */
    uint32_t branch_filter;
    uint64_t samples;      /* queued for its reader so far */
    uint64_t samples_lost; /* records that the kernel, the rate limit or a full buffer dropped */
    uint64_t samples_withheld; /* samples of tasks outside its scope */
    const char *cgroup_labels; /* of its one cgroup; see pmuc_label_cgroup() */
    const char *owner_labels;  /* for an admin: of the owner's cgroup, or the nearest above it */
    /* These are from struct pmuc_detachment. A detached lease may be "ended" or "revoked" too. */
    const char *export_name, *note;
};

/*
 * A total is one figure for the whole broker, and covers every user. Totals are listed grouped by
 * `name`, and then by `kind`. A total of zero is listed too. Later versions may add names and
 * kinds.
 *
 *   "grants"          the grants so far, by mode: "flexible", "pinned" or "hold"
 *   "refusals"        the refusals so far, by reason: "busy", "denied", "quota", "resources",
 *                     "invalid", "cancelled" or "other"
 *   "reclaims"        the leases reclaimed so far, by cause: "released", "owner-gone",
 *                     "target-gone", "time-limit", "revoked" or "policy"
 *   "preemptions"     how often a lease has entered the state "preempted"
 *   "losses"          how often a lease has entered the state "lost"
 *   "starvations"     how often a lease has entered the state "starved"
 *   "leases"          the current number of leases, by mode and state
 *   "longest_turn"    the longest iteration of the event loop so far, in nanoseconds
 *   "start_time"      when the broker started, in seconds since 1970; a restart keeps it
 *   "restarts"        how often pmuc_restart() has replaced the serving process
 *   "crashes"         how often the serving process has been replaced after a crash or a hang
 *   "pid"             the serving process, in the broker's pid namespace
 *   "rotation_errno"  why the broker cannot set perf_event_mux_interval_ms, as a positive errno
 *                     (EBUSY: another broker owns it); 0 if it can, or if it does not try
 */
struct pmuc_total {
    const char *name;
    const char *kind;  /* the mode, reason or cause; else "" */
    const char *state; /* for the total "leases", a state as in struct pmuc_lease_info; else "" */
    uint64_t value;
};

/*
 * Fetches the pools, the live and the detached leases, and the totals. An ordinary user sees only
 * their own leases, and the standing ones that they may read.
 */
PMUC_API int pmuc_get_status(struct pmuc_conn *conn, struct pmuc_snapshot **snapshot);

/* Each returns 1 with the entry at `index`, or 0 past the last. */
#define pmuc_snapshot_pool(s, index, info) pmuc_snapshot_pool_sized(s, index, info, sizeof *(info))
#define pmuc_snapshot_lease(s, index, info)                                                        \
    pmuc_snapshot_lease_sized(s, index, info, sizeof *(info))
#define pmuc_snapshot_total(s, index, info)                                                        \
    pmuc_snapshot_total_sized(s, index, info, sizeof *(info))
#define pmuc_snapshot_encoding(s, index, info)                                                     \
    pmuc_snapshot_encoding_sized(s, index, info, sizeof *(info))
#define pmuc_snapshot_count(s, index, info)                                                        \
    pmuc_snapshot_count_sized(s, index, info, sizeof *(info))
PMUC_API int pmuc_snapshot_count_sized(const struct pmuc_snapshot *snapshot, size_t index,
                                       struct pmuc_count *info, size_t size);
PMUC_API int pmuc_snapshot_pool_sized(const struct pmuc_snapshot *snapshot, size_t index,
                                      struct pmuc_pool_info *info, size_t size);
PMUC_API int pmuc_snapshot_lease_sized(const struct pmuc_snapshot *snapshot, size_t index,
                                       struct pmuc_lease_info *info, size_t size);
PMUC_API int pmuc_snapshot_total_sized(const struct pmuc_snapshot *snapshot, size_t index,
                                       struct pmuc_total *info, size_t size);
PMUC_API int pmuc_snapshot_encoding_sized(const struct pmuc_snapshot *snapshot, size_t index,
                                          struct pmuc_encoding *info, size_t size);

/* Accepts NULL. */
PMUC_API void pmuc_snapshot_free(struct pmuc_snapshot *snapshot);

/* ---- The history ---- */

enum pmuc_history_flag {
    PMUC_HISTORY_OF_USER = 1 << 0, /* `uid` is set */
};

/* An entry matches if one of its leases has both the user and the label. */
struct pmuc_history_query {
    size_t size;       /* sizeof(struct pmuc_history_query) */
    uint64_t since_ns; /* CLOCK_REALTIME: leave out the entries that ended earlier */
    const char *label; /* a part of a lease's label, or a KEY=VALUE of its cgroup; may be NULL */
    uint32_t flags;    /* enum pmuc_history_flag */
    uid_t uid;
};

/* A lease from its grant to its end, or a request that failed, or a preemption. */
struct pmuc_history_entry {
    uint64_t start_ns, end_ns; /* CLOCK_REALTIME; an active lease's end is 0 */
    uint64_t count; /* above 1 for the sum of a flood, which has only the fields that all share */
    /*
     * "active", a cause of the total "reclaims", "broker-stopped", "interrupted", "detached",
     * "refused", "cancelled", "preempted" or "starved". A "note" has no lease, and reports a loss.
     */
    const char *outcome;
    const char *reason;
    const char *owner_cgroup;
    /*
     * For pmuc_snapshot_lease(): the entry's own lease, then any that refused or preempted it, or
     * else its revoker, who has no id. `counters` and `pools` are what a hold asked for.
     */
    uint32_t first_lease, n_leases;
    /* For pmuc_snapshot_count(): the totals of a detached or family lease. */
    uint32_t first_count, n_counts, counts_left_out;
};

/*
 * Fetches the entries that match and that the caller may see, in no order. `query` may be NULL. A
 * lease that ends meanwhile may also come as "active". -EOPNOTSUPP: the broker is private.
 */
PMUC_API int pmuc_get_history(struct pmuc_conn *conn, const struct pmuc_history_query *query,
                              struct pmuc_snapshot **snapshot);

/* Returns 1 with the entry at `index`, or 0 past the last. */
#define pmuc_snapshot_history(s, index, info)                                                      \
    pmuc_snapshot_history_sized(s, index, info, sizeof *(info))
PMUC_API int pmuc_snapshot_history_sized(const struct pmuc_snapshot *snapshot, size_t index,
                                         struct pmuc_history_entry *info, size_t size);

/* ---- Administration ---- */

/*
 * Ends a lease, whose counts become PMUC_PARTIAL, or refuses a queued request. Revoking another
 * user's lease needs admin rights. -ENOENT: no lease has that id.
 */
PMUC_API int pmuc_revoke(struct pmuc_conn *conn, uint64_t id);

/* Makes the broker reread its configuration; on error the old one stays. Needs admin rights. */
PMUC_API int pmuc_reload(struct pmuc_conn *conn);

/*
 * Makes the broker execute the binary that is installed at its path, and returns once that binary
 * serves. Leases and connections carry on. On error the old binary goes on serving. Needs admin
 * rights. -EOPNOTSUPP: the broker is private, simulated, or too old for this request.
 */
PMUC_API int pmuc_restart(struct pmuc_conn *conn);

/*
 * Replaces the labels of the cgroup whose directory has the inode number `cgroup_id`, even if it
 * has just been removed. `labels` has up to 8 lines of KEY=VALUE in 2048 bytes, such as
 * "name=web\nimage=nginx"; "" removes them. A key matches [a-z][a-z0-9_]{0,31}. The labels last as
 * long as the cgroup or its rows. Needs the right `label-cgroups`. -ENOSPC: too many have labels.
 */
PMUC_API int pmuc_label_cgroup(struct pmuc_conn *conn, uint64_t cgroup_id, const char *labels);

#ifdef __cplusplus
}
#endif

#endif
