/*
 * SPDX-License-Identifier: MIT
 *
 * Performance counters for QEMU's x86 TCG, enough for Linux's own Intel and AMD drivers.
 * The vCPU's vendor, family and model choose the personality. Needs -icount: every event is a
 * fixed multiple of the instructions that this vCPU retired. docs/internals/guests.md has the
 * multiples.
 */
#include "qemu/osdep.h" /* QEMU requires it first */

#include "cpu.h"
#include "exec/exec-all.h"
#include "exec/helper-proto.h"
#include "hw/boards.h"
#include "hw/i386/apic_internal.h"
#include "qemu/main-loop.h"
#include "sysemu/cpu-timers.h"
#include "tcg/helper-tcg.h"

#define MAX_CPUS 64
#define MAX_GENERAL 8
#define FIXED0 32 /* counters are numbered by their bits in GLOBAL_CTRL */
#define SLOTS (FIXED0 + 3)
#define COUNTERS (FIXED0 + 4)
#define LBR_DEPTH 32
#define NEVER INT64_MAX
#define TURN 10000 /* instructions that a vCPU runs before the next has its turn */

/* Rates, and the counters themselves, are kept in 256ths of an event. */
#define ONE 256
#define WIDTH_MASK (BIT_ULL(48) - 1)
#define WRAP (BIT_ULL(48) * ONE)
#define CYCLE_RATE (icount_to_ns(1) * ONE) /* a cycle is a nanosecond */
#define REF_CYCLE_RATE (3 * ONE)

/* Bytes 0 to 7: retiring, bad speculation, front end, back end, then a part of each; in 255ths. */
#define TOPDOWN_METRICS 0x3c1e0a2255331166ull

#define SELECT_USER BIT_ULL(16)
#define SELECT_KERNEL BIT_ULL(17)
#define SELECT_INTERRUPT BIT_ULL(20)
#define SELECT_ENABLE BIT_ULL(22)
#define SELECT_ADAPTIVE BIT_ULL(34)
#define SELECT_AMD_GUEST BIT_ULL(40)
#define SELECT_AMD_HOST BIT_ULL(41)
#define STATUS_LBR_FROZEN BIT_ULL(58)
#define STATUS_PEBS BIT_ULL(62)
#define DEBUGCTL_LBR BIT_ULL(0)
#define DEBUGCTL_FREEZE_LBR BIT_ULL(11)

enum {
    INTEL_PMC = 0xc1,
    INTEL_SELECT = 0x186,
    INTEL_MISC_ENABLE = 0x1a0,
    INTEL_OFFCORE = 0x1a6,
    INTEL_LBR_SELECT = 0x1c8,
    INTEL_LBR_TOS = 0x1c9,
    INTEL_DEBUGCTL = 0x1d9,
    INTEL_FIXED = 0x309,
    INTEL_METRICS = 0x329,
    INTEL_CAPABILITIES = 0x345,
    INTEL_FIXED_CTRL = 0x38d,
    INTEL_GLOBAL_STATUS = 0x38e,
    INTEL_GLOBAL_CTRL = 0x38f,
    INTEL_GLOBAL_RESET = 0x390,
    INTEL_PEBS_ENABLE = 0x3f1,
    INTEL_PEBS_CONFIG = 0x3f2,
    INTEL_LOAD_LATENCY = 0x3f6,
    INTEL_FRONTEND = 0x3f7,
    INTEL_FULL_PMC = 0x4c1,
    INTEL_DS_AREA = 0x600,
    INTEL_LBR_FROM = 0x680,
    INTEL_LBR_TO = 0x6c0,
    INTEL_LBR_INFO = 0xdc0,
    ARCH_LBR_INFO = 0x1200,
    ARCH_LBR_CTL = 0x14ce,
    ARCH_LBR_DEPTH = 0x14cf,
    ARCH_LBR_FROM = 0x1500,
    ARCH_LBR_TO = 0x1600,
};
#define AMD_GLOBAL_STATUS 0xc0000300
#define AMD_GLOBAL_CTRL 0xc0000301
#define AMD_GLOBAL_RESET 0xc0000302
#define AMD_CORE 0xc0010200 /* these three are pairs: a select register, then its counter */
#define AMD_L3 0xc0010230
#define AMD_DF 0xc0010240
#define AMD_L3_COUNTERS 6
#define AMD_DF_COUNTERS 4

typedef struct Personality {
    int family, model;
    int core_type; /* CPUID leaf 0x1a, on a hybrid */
    bool amd;
    int version; /* of Intel's architectural PMU, or of AMD's PerfMon */
    int general, fixed;
    int width;      /* slots in a cycle; 0 if there is no topdown */
    int offcore[2]; /* the event codes that use the two OFFCORE_RSP registers */
    int pebs;       /* the record format; 0 if there is no PEBS */
    bool arch_lbr;
} Personality;

static const Personality personalities[] = {
    /* Haswell-EP, Skylake-X, Ice Lake-X, Sapphire Rapids */
    {6, 0x3f, .version = 3, .general = 4, .fixed = 3, .offcore = {0xb7, 0xbb}},
    {6, 0x55, .version = 4, .general = 4, .fixed = 3, .offcore = {0xb7, 0xbb}},
    {6, 0x6a, .version = 5, .general = 8, .fixed = 4, .width = 5, .offcore = {0xb7, 0xbb},
     .pebs = 4},
    {6, 0x8f, .version = 5, .general = 8, .fixed = 4, .width = 6, .offcore = {0x2a, 0x2b},
     .pebs = 4, .arch_lbr = true},
    /* Alder Lake: the first half of the vCPUs are the first kind */
    {6, 0x97, .core_type = 0x40, .version = 5, .general = 8, .fixed = 4, .width = 6,
     .offcore = {0x2a, 0x2b}, .pebs = 4, .arch_lbr = true},
    {6, 0x97, .core_type = 0x20, .version = 5, .general = 6, .fixed = 3, .offcore = {0xb7, 0xb7},
     .pebs = 4, .arch_lbr = true},
    /* Zen 2, 3 and 4 */
    {0x17, 0x31, .amd = true, .version = 1, .general = 6},
    {0x19, 0x01, .amd = true, .version = 1, .general = 6},
    {0x19, 0x11, .amd = true, .version = 2, .general = 6},
};

/* In the order of their bits in LBR_SELECT. */
typedef enum BranchKind {
    NO_BRANCH,
    CONDITIONAL = 2,
    CALL,
    INDIRECT_CALL,
    RETURN,
    INDIRECT_JUMP,
    JUMP,
    FAR
} BranchKind;

typedef struct Branch {
    uint64_t from, to, info;
} Branch;

typedef struct Pmu {
    const Personality *is;
    CPUState *cpu;
    bool running, user;
    int64_t icount;       /* QEMU's count for all vCPUs, when this vCPU was last updated */
    int64_t retired;      /* this vCPU's own instruction count at that time */
    int64_t run_end;      /* the value of retired at which the present run stops */
    int64_t interrupt;    /* the value of retired at which a PMI is due */
    uint64_t counting[2]; /* the counters that run in the kernel, and in user mode */
    uint32_t rate[COUNTERS];
    uint64_t count[COUNTERS];
    uint64_t select[MAX_GENERAL];
    uint64_t fixed_ctrl, global_ctrl, global_status, debugctl;
    uint64_t offcore[2], load_latency, frontend;
    uint64_t ds_area, pebs_enable, pebs_config, pebs_due;
    uint64_t lbr_select, lbr_ctl, lbr_tos;
    Branch lbr[LBR_DEPTH];
    struct {
        BranchKind kind;
        uint64_t from, next;
        bool user;
    } branch; /* the branch whose target is not yet known */
} Pmu;

typedef struct Uncore {
    uint64_t select, count;
    int64_t icount;
} Uncore;

static Pmu pmus[MAX_CPUS];
static Uncore amd_l3[AMD_L3_COUNTERS], amd_df[AMD_DF_COUNTERS];
static int64_t skid;

/* Returns NULL if this vCPU has no PMU. */
static Pmu *pmu_of(CPUX86State *env)
{
    CPUState *cpu = env_cpu(env);

    return cpu->cpu_index < MAX_CPUS && pmus[cpu->cpu_index].is ? &pmus[cpu->cpu_index] : NULL;
}

static void create(CPUState *cpu)
{
    CPUX86State *env = cpu->env_ptr;
    uint32_t signature = env->cpuid_version;
    int family = extract32(signature, 8, 4) + extract32(signature, 20, 8);
    int model = extract32(signature, 4, 4) | extract32(signature, 16, 4) << 4;
    Pmu *pmu = &pmus[cpu->cpu_index];

    *pmu = (Pmu){.cpu = cpu, .interrupt = NEVER};
    skid = atoll(getenv("GUEST_SKID") ?: "0");
    for (int i = 0; i < ARRAY_SIZE(personalities) && !pmu->is; i++) {
        const Personality *is = &personalities[i];

        if (is->family == family && is->model == model && is->amd == IS_AMD_CPU(env)) {
            pmu->is = is + (is->core_type && 2 * cpu->cpu_index >= current_machine->smp.cpus);
            pmu->global_ctrl = BIT_ULL(pmu->is->general) - 1;
        }
    }
}

/* Event rates ****************************************************************************/

static uint32_t rate_of_code(uint64_t code)
{
    return 1 + code % 251;
}

static uint32_t rate_of_select(uint64_t event, uint64_t select)
{
    return rate_of_code(event + 7 * extract64(select, 8, 8) + 13 * extract64(select, 24, 8));
}

static uint64_t amd_event(uint64_t select)
{
    return extract64(select, 0, 8) | extract64(select, 32, 4) << 8;
}

static uint32_t amd_rate(uint64_t select)
{
    switch (amd_event(select)) {
    case 0xc0:
        return ONE;
    case 0x76:
        return CYCLE_RATE;
    case 0xfff: /* Merge, the upper half of a pair */
        return 0;
    }
    return rate_of_select(amd_event(select), select);
}

static uint32_t intel_rate(const Pmu *pmu, uint64_t select)
{
    const Personality *is = pmu->is;
    int event = extract64(select, 0, 8), umask = extract64(select, 8, 8);

    if (event == is->offcore[0] || event == is->offcore[1]) {
        bool second = is->offcore[0] == is->offcore[1] ? umask == 2 : event == is->offcore[1];

        return rate_of_code(pmu->offcore[second]);
    }
    switch (select & 0xff00ffff) {
    case 0x00c0:
    case 0x01c0:
        return ONE;
    case 0x003c:
        return CYCLE_RATE;
    case 0x013c:
        return REF_CYCLE_RATE;
    case 0x01a4:
        if (is->width) {
            return is->width * CYCLE_RATE;
        }
    }
    return rate_of_select(event, select);
}

static uint32_t fixed_rate(const Pmu *pmu, int i)
{
    return (uint32_t[]){ONE, CYCLE_RATE, REF_CYCLE_RATE, pmu->is->width * CYCLE_RATE}[i];
}

/* Counting *******************************************************************************/

/* Returns a counter's controls in the format of a select register, even for a fixed counter. */
static uint64_t controls(const Pmu *pmu, int i)
{
    uint64_t bits;

    if (i < FIXED0) {
        return pmu->select[i];
    }
    bits = pmu->fixed_ctrl >> 4 * (i - FIXED0);
    return SELECT_ENABLE | (bits & 1 ? SELECT_KERNEL : 0) | (bits & 2 ? SELECT_USER : 0) |
           (bits & 8 ? SELECT_INTERRUPT : 0) | (bits & BIT_ULL(32) ? SELECT_ADAPTIVE : 0);
}

static uint64_t present(const Personality *is)
{
    return (BIT_ULL(is->general) - 1) | (BIT_ULL(is->fixed) - 1) << FIXED0;
}

#define FOR_EACH_BIT(i, mask)                                                                      \
    for (uint64_t left_ = (mask), i; left_ && (i = ctz64(left_), true); left_ &= left_ - 1)

static void reprogram(Pmu *pmu)
{
    pmu->counting[0] = pmu->counting[1] = 0;
    FOR_EACH_BIT(i, present(pmu->is) & pmu->global_ctrl)
    {
        uint64_t select = controls(pmu, i);

        pmu->rate[i] = i >= FIXED0    ? fixed_rate(pmu, i - FIXED0)
                       : pmu->is->amd ? amd_rate(select)
                                      : intel_rate(pmu, select);
        if (pmu->is->amd && (select & (SELECT_AMD_GUEST | SELECT_AMD_HOST)) == SELECT_AMD_GUEST) {
            continue;
        }
        if (pmu->rate[i] && (select & SELECT_ENABLE)) {
            pmu->counting[0] |= select & SELECT_KERNEL ? BIT_ULL(i) : 0;
            pmu->counting[1] |= select & SELECT_USER ? BIT_ULL(i) : 0;
        }
    }
}

/* The result is exact only between translated blocks, and in a block's last instruction. */
static int64_t icount_now(CPUState *cpu)
{
    uint32_t can_do_io = cpu->can_do_io;
    int64_t now;

    cpu->can_do_io = 1;
    now = icount_get_raw();
    cpu->can_do_io = can_do_io;
    return now;
}

static void raise_pmi(Pmu *pmu)
{
    pmu->interrupt = MIN(pmu->interrupt, pmu->retired + skid);
}

static void overflow(Pmu *pmu, int i)
{
    if (pmu->pebs_enable & BIT_ULL(i)) {
        pmu->pebs_due |= BIT_ULL(i);
        return;
    }
    pmu->global_status |= BIT_ULL(i);
    if (controls(pmu, i) & SELECT_INTERRUPT) {
        raise_pmi(pmu);
    }
}

/* Brings the counters up to date. */
static void settle(Pmu *pmu)
{
    int64_t now = icount_now(pmu->cpu), ran = now - pmu->icount;

    pmu->icount = now;
    pmu->retired += ran;
    FOR_EACH_BIT(i, pmu->counting[pmu->user])
    {
        pmu->count[i] += ran * pmu->rate[i];
        if (pmu->count[i] >= WRAP) {
            pmu->count[i] %= WRAP;
            overflow(pmu, i);
        }
    }
}

/* Returns how many instructions may run in the present mode before an overflow or a PMI is due. */
static int64_t headroom(const Pmu *pmu)
{
    int64_t room = pmu->pebs_due ? 0 : pmu->interrupt - pmu->retired;

    FOR_EACH_BIT(i, pmu->counting[pmu->user])
    {
        room = MIN(room, (int64_t)DIV_ROUND_UP(WRAP - pmu->count[i], pmu->rate[i]));
    }
    return room;
}

/* Shortens the vCPU's present run if it would pass an overflow or a PMI. */
static void replan(Pmu *pmu)
{
    if (headroom(pmu) < pmu->run_end - pmu->retired) {
        cpu_exit(pmu->cpu);
    }
}

void x86_pmu_set_cpl(CPUX86State *env, int cpl)
{
    Pmu *pmu = pmu_of(env);

    if (pmu && pmu->running && pmu->user != (cpl != 0)) {
        settle(pmu);
        pmu->user = cpl != 0;
        replan(pmu);
    }
}

/* The branch recorder ********************************************************************/

/* Returns kind | length << 4. The length is given for conditional branches alone. */
int x86_pmu_decode_branch(CPUX86State *env, target_ulong pc)
{
    uint8_t code[16] = {0}, *op = code;

    cpu_memory_rw_debug(env_cpu(env), pc, code, 8, false);
    while ((*op & 0xf0) == 0x40 || (*op && strchr("\x2e\x3e\x64\x65\x66\x67\xf2\xf3", *op))) {
        op++;
    }
    switch (op[0]) {
    case 0x70 ... 0x7f:
    case 0xe0 ... 0xe3:
        return CONDITIONAL | (op - code + 2) << 4;
    case 0x0f:
        if ((op[1] & 0xf0) == 0x80) {
            return CONDITIONAL | (op - code + 6) << 4;
        }
        return op[1] == 0x05 || op[1] == 0x07 ? FAR : NO_BRANCH; /* syscall, sysret */
    case 0xc2:
    case 0xc3:
        return RETURN;
    case 0xca:
    case 0xcb:
    case 0xcf:
        return FAR;
    case 0xe8:
        return CALL;
    case 0xe9:
    case 0xeb:
        return JUMP;
    case 0xff:
        return (int[8]){[2] = INDIRECT_CALL, FAR, INDIRECT_JUMP, FAR}[op[1] >> 3 & 7];
    }
    return NO_BRANCH;
}

static bool lbr_enabled(const Pmu *pmu)
{
    return pmu->is->arch_lbr ? pmu->lbr_ctl & 1 : pmu->debugctl & DEBUGCTL_LBR;
}

/* Entry 0 is the newest. */
static Branch *lbr_entry(Pmu *pmu, int age)
{
    return &pmu->lbr[(pmu->lbr_tos - age) % LBR_DEPTH];
}

/* Records the pending branch, now that its target is known. */
static void finish_branch(Pmu *pmu, uint64_t to)
{
    static const int arch_type[] = {[CONDITIONAL] = 0, 4, 3, 5, 1, 2, 8};
    static const int arch_filter[] = {[CONDITIONAL] = 16, 19, 20, 21, 18, 17, 22};
    BranchKind kind = pmu->branch.kind;
    Branch branch = {pmu->branch.from, to, 1};
    bool wanted, stack;

    pmu->branch.kind = NO_BRANCH;
    /* A branch that is still at its own address has faulted. */
    if (!kind || to == branch.from || (kind == CONDITIONAL && to == pmu->branch.next) ||
        (pmu->global_status & STATUS_LBR_FROZEN)) {
        return;
    }
    if (pmu->is->arch_lbr) {
        bool from_seen = pmu->lbr_ctl & (2 << pmu->branch.user);
        bool to_seen = pmu->lbr_ctl & (2 << pmu->user);

        wanted = (from_seen || to_seen) && (pmu->lbr_ctl & BIT_ULL(arch_filter[kind]));
        stack = pmu->lbr_ctl & BIT_ULL(3);
        branch.from = from_seen ? branch.from : -1;
        branch.to = to_seen ? branch.to : -1;
        branch.info |= BIT_ULL(60) | (uint64_t)arch_type[kind] << 56;
    } else {
        wanted = !(pmu->lbr_select & (BIT_ULL(pmu->user) | BIT_ULL(kind)));
        stack = pmu->lbr_select & BIT_ULL(9);
    }
    if (wanted && stack && kind == RETURN) {
        *lbr_entry(pmu, 0) = (Branch){0};
        pmu->lbr_tos = (pmu->lbr_tos - 1) % LBR_DEPTH;
    } else if (wanted) {
        pmu->lbr_tos = (pmu->lbr_tos + 1) % LBR_DEPTH;
        *lbr_entry(pmu, 0) = branch;
    }
}

static void start_branch(Pmu *pmu, BranchKind kind, uint64_t from, int length)
{
    pmu->branch.kind = kind;
    pmu->branch.from = from;
    pmu->branch.next = from + length;
    pmu->branch.user = pmu->user;
}

/* These two are called only by code that was translated with the recorder on. */
void helper_pmu_branch(CPUX86State *env, uint32_t branch)
{
    start_branch(pmu_of(env), branch & 15, env->eip + (branch >> 8), branch >> 4 & 15);
}

void helper_pmu_block(CPUX86State *env)
{
    finish_branch(pmu_of(env), env->eip);
}

void x86_pmu_interrupt(CPUX86State *env)
{
    Pmu *pmu = pmu_of(env);

    if (pmu && lbr_enabled(pmu)) {
        finish_branch(pmu, env->eip);
        start_branch(pmu, FAR, env->eip, 0);
    }
}

/* PEBS and interrupts ********************************************************************/

static uint64_t ds_field(Pmu *pmu, int offset)
{
    uint64_t value = 0;

    cpu_memory_rw_debug(pmu->cpu, pmu->ds_area + offset, &value, sizeof(value), false);
    return le64_to_cpu(value);
}

static void store(Pmu *pmu, uint64_t address, uint64_t value)
{
    value = cpu_to_le64(value);
    cpu_memory_rw_debug(pmu->cpu, address, &value, sizeof(value), true);
}

/* Writes an adaptive record for counter i, and reloads the counter. */
static void write_pebs(Pmu *pmu, int i)
{
    enum {
        INDEX = 0x28,
        LIMIT = 0x30,
        THRESHOLD = 0x38,
        RELOAD = 0x40
    };
    CPUX86State *env = pmu->cpu->env_ptr;
    uint64_t config = controls(pmu, i) & SELECT_ADAPTIVE ? pmu->pebs_config : 0;
    uint64_t record[4 + 4 + 18 + 32 + 3 * LBR_DEPTH] = {0, env->eip, BIT_ULL(i), cpu_get_tsc(env)};
    uint64_t index = ds_field(pmu, INDEX);
    int reload = i < FIXED0 ? i : i - FIXED0 + MAX_GENERAL;
    int words = config & 1 ? 8 : 4; /* the memory group stays zero, as do the XMM registers */

    if (config & 2) {
        record[words++] = env->eflags;
        record[words++] = env->eip;
        for (int r = 0; r < 16; r++) {
            record[words++] = env->regs[r];
        }
    }
    words += config & 4 ? 32 : 0;
    for (int age = 0; (config & 8) && age <= extract64(config, 24, 5); age++) {
        record[words++] = lbr_entry(pmu, age)->from;
        record[words++] = lbr_entry(pmu, age)->to;
        record[words++] = lbr_entry(pmu, age)->info;
    }
    record[0] = config | (uint64_t)words * 8 << 48;
    if (index + words * 8 <= ds_field(pmu, LIMIT)) {
        for (int w = 0; w < words; w++, index += 8) {
            store(pmu, index, record[w]);
        }
        store(pmu, pmu->ds_area + INDEX, index);
    }
    if (index >= ds_field(pmu, THRESHOLD)) {
        pmu->global_status |= STATUS_PEBS;
        raise_pmi(pmu);
    }
    pmu->count[i] = (ds_field(pmu, RELOAD + 8 * reload) & WIDTH_MASK) * ONE;
}

static void deliver_pmi(Pmu *pmu)
{
    uint32_t *lvt = &APIC_COMMON(X86_CPU(pmu->cpu)->apic_state)->lvt[APIC_LVT_PERFORM];

    pmu->interrupt = NEVER;
    if (pmu->debugctl & DEBUGCTL_FREEZE_LBR) {
        pmu->global_status |= STATUS_LBR_FROZEN;
    }
    qemu_mutex_lock_iothread();
    if (!(*lvt & APIC_LVT_MASKED) && extract32(*lvt, 8, 3) == APIC_DM_NMI) {
        cpu_interrupt(pmu->cpu, CPU_INTERRUPT_NMI);
        *lvt |= pmu->is->amd ? 0 : APIC_LVT_MASKED;
    }
    qemu_mutex_unlock_iothread();
}

/* Called before a vCPU runs. Returns the most instructions that it may run. */
int64_t x86_pmu_enter(CPUState *cpu, int64_t budget)
{
    CPUX86State *env = cpu->env_ptr;
    Pmu *pmu;

    if (cpu->cpu_index < MAX_CPUS && !pmus[cpu->cpu_index].cpu) {
        create(cpu);
    }
    pmu = pmu_of(env);
    if (!pmu) {
        return budget;
    }
    pmu->running = true;
    pmu->user = env->hflags & HF_CPL_MASK;
    pmu->icount = icount_now(cpu);
    budget = MIN(budget, headroom(pmu));
    if (current_machine->smp.cpus > 1) {
        budget = MIN(budget, TURN);
    }
    pmu->run_end = pmu->retired + budget;
    return budget;
}

void x86_pmu_leave(CPUState *cpu)
{
    CPUX86State *env = cpu->env_ptr;
    Pmu *pmu = pmu_of(env);

    if (!pmu) {
        return;
    }
    settle(pmu);
    pmu->running = false;
    finish_branch(pmu, env->eip);
    FOR_EACH_BIT(i, pmu->pebs_due)
    {
        write_pebs(pmu, i);
    }
    pmu->pebs_due = 0;
    if (pmu->interrupt <= pmu->retired || (pmu->interrupt != NEVER && cpu->halted)) {
        deliver_pmi(pmu);
    }
}

/* Registers ******************************************************************************/

/* Each of these reads a register into *value, or writes it. */
static bool access_plain(uint64_t *reg, uint64_t *value, bool write)
{
    if (write) {
        *reg = *value;
    }
    *value = *reg;
    return true;
}

static bool access_constant(uint64_t constant, uint64_t *value)
{
    *value = constant;
    return true;
}

static bool access_count(uint64_t *count, uint64_t *value, bool write)
{
    if (write) {
        *count = (*value & WIDTH_MASK) * ONE + *count % ONE;
    }
    return access_constant(*count / ONE & WIDTH_MASK, value);
}

static bool access_reset(Pmu *pmu, uint64_t *value, bool write)
{
    pmu->global_status &= write ? ~*value : -1;
    return access_constant(0, value);
}

/* An uncore box counts for all vCPUs together, in every mode, and never interrupts. */
static bool access_uncore(Pmu *pmu, Uncore *box, int offset, uint64_t *value, bool write)
{
    Uncore *counter = &box[offset / 2];

    if (counter->select & SELECT_ENABLE) {
        counter->count += (pmu->icount - counter->icount) *
                          rate_of_select(amd_event(counter->select), counter->select & 0xffff);
    }
    counter->icount = pmu->icount;
    return offset % 2 ? access_count(&counter->count, value, write)
                      : access_plain(&counter->select, value, write);
}

static bool access_amd(Pmu *pmu, uint32_t msr, uint64_t *value, bool write)
{
    uint32_t i;

    if ((i = msr - AMD_CORE) < 2 * pmu->is->general) {
        return i % 2 ? access_count(&pmu->count[i / 2], value, write)
                     : access_plain(&pmu->select[i / 2], value, write);
    } else if ((i = msr - AMD_L3) < 2 * AMD_L3_COUNTERS) {
        return access_uncore(pmu, amd_l3, i, value, write);
    } else if ((i = msr - AMD_DF) < 2 * AMD_DF_COUNTERS) {
        return access_uncore(pmu, amd_df, i, value, write);
    }
    switch (pmu->is->version >= 2 ? msr : 0) {
    case AMD_GLOBAL_STATUS:
        return access_constant(pmu->global_status, value);
    case AMD_GLOBAL_CTRL:
        return access_plain(&pmu->global_ctrl, value, write);
    case AMD_GLOBAL_RESET:
        return access_reset(pmu, value, write);
    }
    return false;
}

static bool access_lbr(Pmu *pmu, uint32_t msr, uint64_t *value, bool write)
{
    bool arch = pmu->is->arch_lbr;
    Branch *entry = arch ? lbr_entry(pmu, msr % LBR_DEPTH) : &pmu->lbr[msr % LBR_DEPTH];
    uint32_t bank = msr - msr % LBR_DEPTH;

    if (bank == (arch ? ARCH_LBR_FROM : INTEL_LBR_FROM)) {
        return access_plain(&entry->from, value, write);
    } else if (bank == (arch ? ARCH_LBR_TO : INTEL_LBR_TO)) {
        return access_plain(&entry->to, value, write);
    } else if (bank == (arch ? ARCH_LBR_INFO : INTEL_LBR_INFO)) {
        return access_plain(&entry->info, value, write);
    } else if (!arch && msr == INTEL_LBR_SELECT) {
        return access_plain(&pmu->lbr_select, value, write);
    } else if (!arch && msr == INTEL_LBR_TOS) {
        return access_plain(&pmu->lbr_tos, value, write);
    } else if (arch && msr == ARCH_LBR_CTL) {
        return access_plain(&pmu->lbr_ctl, value, write);
    } else if (arch && msr == ARCH_LBR_DEPTH) {
        if (write) {
            memset(pmu->lbr, 0, sizeof(pmu->lbr));
        }
        return access_constant(LBR_DEPTH, value);
    }
    return false;
}

static uint64_t intel_capabilities(const Personality *is)
{
    enum {
        LBR_INFO = 5,
        LBR_ARCH = 0x3f,
        PEBS_TRAP = 1 << 6,
        PEBS_REGISTERS = 1 << 7,
        FULL_WIDTH = 1 << 13,
        PEBS_BASELINE = 1 << 14,
        METRICS = 1 << 15
    };

    return (is->arch_lbr ? LBR_ARCH : LBR_INFO) | FULL_WIDTH |
           (is->pebs ? is->pebs << 8 | PEBS_TRAP | PEBS_REGISTERS | PEBS_BASELINE : 0) |
           (is->width && !is->core_type ? METRICS : 0);
}

static bool access_intel(Pmu *pmu, uint32_t msr, uint64_t *value, bool write)
{
    enum {
        HAS_PMU = 1 << 7,
        NO_BTS = 1 << 11
    };
    const Personality *is = pmu->is;
    CPUX86State *env = pmu->cpu->env_ptr;
    uint32_t i;

    if ((i = msr - INTEL_PMC) < is->general) {
        *value = (int32_t)*value;
        return access_count(&pmu->count[i], value, write);
    } else if ((i = msr - INTEL_FULL_PMC) < is->general) {
        return access_count(&pmu->count[i], value, write);
    } else if ((i = msr - INTEL_SELECT) < is->general) {
        return access_plain(&pmu->select[i], value, write);
    } else if ((i = msr - INTEL_FIXED) < is->fixed) {
        return access_count(&pmu->count[FIXED0 + i], value, write);
    } else if ((i = msr - INTEL_OFFCORE) < 2) {
        return access_plain(&pmu->offcore[i], value, write);
    }
    switch (msr) {
    case INTEL_MISC_ENABLE:
        return !write && access_constant(env->msr_ia32_misc_enable | HAS_PMU | NO_BTS, value);
    case INTEL_CAPABILITIES:
        return access_constant(intel_capabilities(is), value);
    case INTEL_METRICS:
        return access_constant(pmu->count[SLOTS] >= ONE ? TOPDOWN_METRICS : 0, value);
    case INTEL_GLOBAL_STATUS:
        return access_constant(pmu->global_status, value);
    case INTEL_GLOBAL_RESET:
        return access_reset(pmu, value, write);
    case INTEL_GLOBAL_CTRL:
        return access_plain(&pmu->global_ctrl, value, write);
    case INTEL_FIXED_CTRL:
        return access_plain(&pmu->fixed_ctrl, value, write);
    case INTEL_DEBUGCTL:
        return access_plain(&pmu->debugctl, value, write);
    case INTEL_LOAD_LATENCY:
        return access_plain(&pmu->load_latency, value, write);
    case INTEL_FRONTEND:
        return access_plain(&pmu->frontend, value, write);
    case INTEL_DS_AREA:
        return access_plain(&pmu->ds_area, value, write);
    case INTEL_PEBS_ENABLE:
        return access_plain(&pmu->pebs_enable, value, write);
    case INTEL_PEBS_CONFIG:
        return access_plain(&pmu->pebs_config, value, write);
    }
    return access_lbr(pmu, msr, value, write);
}

static bool access_msr(Pmu *pmu, uint32_t msr, uint64_t *value, bool write)
{
    settle(pmu);
    if (!(pmu->is->amd ? access_amd : access_intel)(pmu, msr, value, write)) {
        replan(pmu);
        return false;
    }
    if (write) {
        reprogram(pmu);
    }
    replan(pmu);
    return true;
}

static bool read_msr(Pmu *pmu, uint32_t msr)
{
    CPUX86State *env = pmu->cpu->env_ptr;
    uint64_t value = 0;

    if (!access_msr(pmu, msr, &value, false)) {
        return false;
    }
    env->regs[R_EAX] = (uint32_t)value;
    env->regs[R_EDX] = value >> 32;
    return true;
}

bool x86_pmu_rdmsr(CPUX86State *env)
{
    return pmu_of(env) && read_msr(pmu_of(env), env->regs[R_ECX]);
}

bool x86_pmu_wrmsr(CPUX86State *env)
{
    uint64_t value = deposit64(env->regs[R_EAX], 32, 32, env->regs[R_EDX]);
    Pmu *pmu = pmu_of(env);

    if (!pmu || !access_msr(pmu, env->regs[R_ECX], &value, true)) {
        return false;
    }
    env->hflags = (env->hflags & ~HF_PMU_LBR_MASK) | (lbr_enabled(pmu) ? HF_PMU_LBR_MASK : 0);
    return true;
}

/* Returns the MSR that rdpmc reads for this index, or 0. */
static uint32_t rdpmc_msr(const Personality *is, uint32_t index)
{
    uint32_t i;

    if (index < is->general) {
        return is->amd ? AMD_CORE + 2 * index + 1 : INTEL_PMC + index;
    } else if (is->amd && (i = index - 6) < AMD_DF_COUNTERS) {
        return AMD_DF + 2 * i + 1;
    } else if (is->amd && (i = index - 10) < AMD_L3_COUNTERS) {
        return AMD_L3 + 2 * i + 1;
    } else if ((i = index - BIT(30)) < is->fixed) {
        return INTEL_FIXED + i;
    }
    return is->width && index == BIT(29) ? INTEL_METRICS : 0;
}

void helper_pmu_rdpmc(CPUX86State *env)
{
    Pmu *pmu = pmu_of(env);
    uint32_t msr = pmu ? rdpmc_msr(pmu->is, env->regs[R_ECX]) : 0;

    if (!msr || (pmu->user && !(env->cr[4] & CR4_PCE_MASK))) {
        raise_exception_ra(env, EXCP0D_GPF, GETPC());
    }
    read_msr(pmu, msr);
}

static void amd_cpuid(const Personality *is, uint32_t leaf, uint32_t *a, uint32_t *b, uint32_t *c)
{
    enum {
        TOPOLOGY = 1 << 22,
        CORE = 1 << 23,
        DF = 1 << 24,
        L3 = 1 << 28
    };

    if (leaf == 0x80000001) {
        *c |= TOPOLOGY | CORE | DF | L3;
    } else if (leaf == 0x80000022) {
        *a = is->version >= 2;
        *b = *a ? is->general | AMD_DF_COUNTERS << 10 : 0;
        *c = 0;
    }
}

void x86_pmu_cpuid(CPUX86State *env, uint32_t *a, uint32_t *b, uint32_t *c, uint32_t *d)
{
    enum {
        DS64 = 1 << 2,
        CAPABILITIES = 1 << 15,
        DS = 1 << 21,
        HYBRID = 1 << 15,
        ARCH_LBR = 1 << 19,
        NO_ANY_THREAD = 1 << 15
    };
    uint32_t leaf = env->regs[R_EAX], subleaf = env->regs[R_ECX];
    const Personality *is = pmu_of(env) ? pmu_of(env)->is : NULL;

    if (!is) {
        return;
    } else if (is->amd) {
        amd_cpuid(is, leaf, a, b, c);
    } else if (leaf == 1) {
        *c |= CAPABILITIES | (is->pebs ? DS64 : 0);
        *d |= is->pebs ? DS : 0;
    } else if (leaf == 7 && subleaf == 0) {
        *d |= (is->core_type ? HYBRID : 0) | (is->arch_lbr ? ARCH_LBR : 0);
    } else if (leaf == 0xa) {
        /* A hybrid CPU reports what both core types have; Linux adds the large core's extras. */
        is += is->core_type == 0x40;
        *a = is->version | is->general << 8 | 48 << 16 | (is->width ? 8 : 7) << 24;
        *b = 0;
        *c = is->version >= 5 ? BIT(is->fixed) - 1 : 0;
        *d = is->fixed | 48 << 5 | (is->version >= 5 ? NO_ANY_THREAD : 0);
    } else if (leaf == 0x1a) {
        *a = is->core_type ? is->core_type << 24 | 1 : 0;
        *b = *c = *d = 0;
    } else if (leaf == 0x1c && is->arch_lbr) {
        *a = BIT(LBR_DEPTH / 8 - 1);
        *b = *c = 7; /* every filter, and every kind of information */
        *d = 0;
    }
}
