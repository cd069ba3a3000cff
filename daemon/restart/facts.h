/* SPDX-License-Identifier: MIT */
/*
 * Writes or reads the content of one record. One function lists an object's facts, and serves both
 * directions, so they cannot disagree.
 *
 * A record is a run of varints and strings, known by their order alone. To change one, raise
 * STATE_VERSION, and put the new facts under `if (facts->version >= N)`. Enum values are part of
 * the format. A read past a failure yields zeros, and a process whose restore has failed exits, so
 * nothing that was half restored is ever freed.
 */
#pragma once

#include "daemon/base/cleanup.h"
#include "daemon/base/encoding.h"
#include "daemon/restart/journal.h"
#include "proto/cpuset.h"

struct broker;
struct machine_facts;
struct recovery;

struct facts {
    uint8_t *out;      /* NULL when loading */
    const uint8_t *in; /* NULL when saving */
    size_t left;
    bool has_failed;
    uint32_t version;

    struct broker *broker;
    const struct machine_facts *machine;
    bool saves_everything;        /* the records that this one refers to must be saved too */
    struct recovery *recovery;    /* set when loading */
    struct journal_entry *record; /* set when loading */
};

static inline bool facts_are_loaded(const struct facts *facts)
{
    return facts->in;
}

/* Fails the record unless the condition holds. Returns whether the record is still good. */
static inline bool facts_require(struct facts *facts, bool condition)
{
    facts->has_failed |= !condition;
    return condition && !facts->has_failed;
}

/* These return the value that was saved, or else loaded. */
uint64_t facts_value(struct facts *facts, uint64_t value);
size_t facts_count(struct facts *facts, size_t n, size_t most);

static inline bool facts_if(struct facts *facts, bool condition)
{
    return facts_value(facts, condition);
}

/* FACT() chooses among these. A loaded text is on the heap, and is NULL only if it was. */
void facts_number(struct facts *facts, void *number, size_t size);
void facts_flag(struct facts *facts, bool *flag, size_t size);
void facts_real(struct facts *facts, double *real, size_t size);
void facts_text(struct facts *facts, char **text, size_t size);
void facts_const_text(struct facts *facts, const char **text, size_t size);
void facts_cpus(struct facts *facts, struct cpuset *cpus, size_t size);
void facts_stored_cpus(struct facts *facts, const struct cpuset **cpus, size_t size);
void facts_optional_cpus(struct facts *facts, struct cpuset **cpus, size_t size);
void facts_encoding(struct facts *facts, struct encoding *encoding, size_t size);

/* This is for a string in an array of `size` bytes. */
void facts_name(struct facts *facts, char *name, size_t size);

/* Saves `name`, or loads it. A loaded name points into the record. */
const char *facts_borrow(struct facts *facts, const char *name);

/* NOLINTBEGIN(bugprone-sizeof-expression,bugprone-macro-parentheses) */
#define FACT(facts, fact)                                                                          \
    _Generic(&(fact),                                                                              \
        bool *: facts_flag,                                                                        \
        double *: facts_real,                                                                      \
        char **: facts_text,                                                                       \
        const char **: facts_const_text,                                                           \
        struct cpuset *: facts_cpus,                                                               \
        const struct cpuset **: facts_stored_cpus, \
        struct cpuset **: facts_optional_cpus, \
        struct encoding *: facts_encoding,                                                         \
        default: facts_number)(facts, &(fact), sizeof(fact))

/* FACTS(facts, lease, id, tag) stands for FACT(facts, lease->id), FACT(facts, lease->tag). */
#define FACTS(...) (FACTS_RESCAN(FACTS_RESCAN(FACTS_RESCAN(FACTS_EACH(__VA_ARGS__)))))
#define FACTS_EACH(facts, object, member, ...)                                                     \
    FACT(facts, (object)->member) __VA_OPT__(, FACTS_AGAIN FACTS_CALL(facts, object, __VA_ARGS__))
#define FACTS_AGAIN() FACTS_EACH
#define FACTS_CALL ()
#define FACTS_RESCAN(...)                                                                          \
    FACTS_ONCE(FACTS_ONCE(FACTS_ONCE(FACTS_ONCE(FACTS_ONCE(FACTS_ONCE(__VA_ARGS__))))))
#define FACTS_ONCE(...) __VA_ARGS__

/* Saves the length of an array, or loads it and allocates zeroed items that ARRAY_GROW() accepts.
 */
#define FACTS_ARRAY(facts, array, n, most)                                                         \
    do {                                                                                           \
        (n) = facts_count(facts, n, most);                                                         \
        if (facts_are_loaded(facts))                                                               \
            (array) = facts_allocate(facts, &(n), sizeof *(array));                                \
    } while (0)
/* NOLINTEND(bugprone-sizeof-expression,bugprone-macro-parentheses) */

/* Returns NULL for no items. When out of memory, this fails the record and sets `*n` to 0. */
void *facts_allocate(struct facts *facts, size_t *n, size_t size);
