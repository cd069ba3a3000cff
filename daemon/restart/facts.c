/* SPDX-License-Identifier: MIT */
#include "daemon/restart/facts.h"

#include <assert.h>
#include <byteswap.h>
#include <string.h>

#include "daemon/broker/state.h"
#include "daemon/pmu/stored_cpus.h"

enum {
    VARINT_MAX = 10,
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "facts_number() widens by copying");

static uint64_t facts_load_value(struct facts *facts)
{
    uint64_t value = 0;

    for (unsigned shift = 0; facts_require(facts, facts->left && shift < 64); shift += 7) {
        const uint8_t byte = *facts->in++;

        facts->left--;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    return 0;
}

uint64_t facts_value(struct facts *facts, uint64_t value)
{
    uint8_t *out = facts->out;
    uint64_t rest = value;

    if (facts_are_loaded(facts))
        return facts_load_value(facts);
    if (!facts_require(facts, facts->left >= VARINT_MAX))
        return value;
    for (; rest >= 0x80; rest >>= 7)
        *out++ = (uint8_t)(rest | 0x80);
    *out++ = (uint8_t)rest;
    facts->left -= (size_t)(out - facts->out);
    facts->out = out;
    return value;
}

/* Each item takes at least a byte, which bounds what a damaged record can allocate. */
size_t facts_count(struct facts *facts, size_t n, size_t most)
{
    const size_t count = facts_value(facts, n);

    return !facts_are_loaded(facts) || facts_require(facts, count <= most && count <= facts->left)
               ? count
               : 0;
}

void facts_number(struct facts *facts, void *number, size_t size)
{
    uint64_t value = 0;

    assert(size <= sizeof value);
    if (size == sizeof value)
        memcpy(&value, number, sizeof value);
    else if (size == sizeof(uint32_t))
        memcpy(&value, number, sizeof(uint32_t));
    else
        memcpy(&value, number, size);
    value = facts_value(facts, value);
    if (facts_are_loaded(facts))
        memcpy(number, &value, size);
}

void facts_flag(struct facts *facts, bool *flag, UNUSED size_t size)
{
    *flag = facts_if(facts, *flag);
}

/* The bytes are swapped, so that a round number has a short varint. */
void facts_real(struct facts *facts, double *real, UNUSED size_t size)
{
    uint64_t bits;

    memcpy(&bits, real, sizeof bits);
    bits = bswap_64(facts_value(facts, bswap_64(bits)));
    memcpy(real, &bits, sizeof bits);
}

const char *facts_borrow(struct facts *facts, const char *name)
{
    const size_t size = facts_count(facts, name ? strlen(name) + 1 : 0, SIZE_MAX);

    if (!size || !facts_require(facts, size <= facts->left))
        return facts_are_loaded(facts) ? NULL : name;
    facts->left -= size;
    if (!facts_are_loaded(facts)) {
        assert(name);
        facts->out = mempcpy(facts->out, name, size);
        return name;
    }
    name = (const char *)facts->in;
    facts->in += size;
    return facts_require(facts, !name[size - 1]) ? name : NULL;
}

void facts_text(struct facts *facts, char **text, UNUSED size_t size)
{
    const char *borrowed = facts_borrow(facts, facts_are_loaded(facts) ? NULL : *text);

    if (!facts_are_loaded(facts))
        return;
    *text = borrowed ? strdup(borrowed) : NULL;
    facts_require(facts, *text || !borrowed);
}

void facts_const_text(struct facts *facts, const char **text, size_t size)
{
    char *own = (char *)*text;

    facts_text(facts, &own, size);
    *text = own;
}

void facts_name(struct facts *facts, char *name, size_t size)
{
    const char *borrowed = facts_borrow(facts, facts_are_loaded(facts) ? NULL : name);

    if (facts_are_loaded(facts) && facts_require(facts, borrowed && strlen(borrowed) < size))
        memcpy(name, borrowed, strlen(borrowed) + 1);
}

void facts_cpus(struct facts *facts, struct cpuset *cpus, UNUSED size_t size)
{
    size_t n = 0;

    if (facts_are_loaded(facts))
        *cpus = no_cpus;
    while (n < CPUSET_WORDS &&
           memcmp(&cpus->words[n], &no_cpus, (CPUSET_WORDS - n) * sizeof *cpus->words) != 0)
        n++;
    n = facts_count(facts, n, CPUSET_WORDS);
    for (size_t w = 0; w < n; w++) {
        const uint64_t word = facts_value(facts, cpus->words[w]);

        if (facts_are_loaded(facts))
            cpus->words[w] = word;
    }
}

/* A loaded set has only possible CPUs. */
void facts_stored_cpus(struct facts *facts, const struct cpuset **cpus, size_t size)
{
    struct cpuset loaded;

    facts_cpus(facts, facts_are_loaded(facts) ? &loaded : (struct cpuset *)*cpus, size);
    if (!facts_are_loaded(facts))
        return;
    const struct pmu *pmu = facts->broker->backend->pmu;
    cpuset_intersect(&loaded, &pmu->possible_cpus);
    facts_require(facts, stored_cpus_set(cpus, &loaded, pmu) == 0);
}

/* NULL stands for the empty set. */
void facts_optional_cpus(struct facts *facts, struct cpuset **cpus, size_t size)
{
    struct cpuset loaded;

    if (!facts_are_loaded(facts)) {
        facts_cpus(facts, *cpus ? *cpus : (struct cpuset *)&no_cpus, size);
        return;
    }
    facts_cpus(facts, &loaded, size);
    if (!cpuset_is_empty(&loaded) && facts_require(facts, (*cpus = malloc(sizeof loaded))))
        **cpus = loaded;
}

void facts_encoding(struct facts *facts, struct encoding *encoding, UNUSED size_t size)
{
    FACTS(facts, encoding, type, config, config1, config2, exclude, bp_type, precise, role,
          branches);
    FACT(facts, encoding->filter);
}

void *facts_allocate(struct facts *facts, size_t *n, size_t size)
{
    size_t capacity = 1;

    while (capacity < *n)
        capacity *= 2;

    void *items = *n ? calloc(capacity, size) : NULL;
    if (*n && !facts_require(facts, items))
        *n = 0;
    return items;
}
