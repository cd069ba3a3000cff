/* SPDX-License-Identifier: MIT */
#include "daemon/pool/pools.h"

#include <linux/hw_breakpoint.h>
#include <sys/param.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/pool/capacity.h"
#include "daemon/pool/slice_timer.h"

static const struct {
    const char *name;
    enum source_kind source;
} kinds[] = {
    [POOL_CORE] = {"core", SOURCE_CORE},
    [POOL_UNCORE] = {"uncore", SOURCE_UNCORE},
    [POOL_DEBUG] = {"debug", SOURCE_BREAKPOINT},
    [POOL_TRACE] = {"trace", SOURCE_TRACE},
    [POOL_IBS] = {"ibs", SOURCE_IBS},
};

const char *pool_kind_name(enum pool_kind kind)
{
    return kinds[kind].name;
}

struct pool *pools_find(const struct pools *pools, const struct event_part *part)
{
    if (part->source && part->source->kind == SOURCE_BREAKPOINT)
        return part->encoding.bp_type == HW_BREAKPOINT_X && pools->execute_pool
                   ? pools->execute_pool
                   : pools->watch_pool;
    for (size_t p = 0; p < pools->n; p++)
        if (pools->list[p]->source == part->source)
            return pools->list[p];
    return NULL;
}

static struct pool *pools_add(struct pools *pools, const struct source *source, enum pool_kind kind,
                              const char *name)
{
    struct pool **list = reallocarray(pools->list, pools->n + 1, sizeof(struct pool *));

    if (!list)
        return NULL;
    pools->list = list;
    list[pools->n] = pool_new(pools->context, source, kind, name);
    return list[pools->n] ? list[pools->n++] : NULL;
}

static void pool_enforce_ownership(const struct pool *pool, bool on)
{
    struct lsm *lsm = pool->context->backend->lsm;
    const int error = lsm ? lsm->ops->protect(lsm, pool->source->type, on) : 0;

    if (error)
        log_error("ownership of %s cannot be enforced: %s", pool->name, strerror(-error));
}

int pools_add_missing(struct pools *pools)
{
    const struct catalog *catalog = pools->context->catalog;

    for (enum pool_kind kind = POOL_CORE; kind < COUNT_OF(kinds); kind++) {
        for (size_t s = 0; s < catalog_size(catalog); s++) {
            const struct source *source = catalog_at(catalog, s);

            if (source->kind != kinds[kind].source ||
                pools_find(pools, &(struct event_part){.source = source}))
                continue;
            struct pool *pool = pools_add(pools, source, kind, source->name);
            if (!pool)
                return -ENOMEM;
            if (kind == POOL_DEBUG)
                pools->watch_pool = pool;
            pool->is_hybrid = kind == POOL_CORE && source->has_cpus &&
                              catalog_count_kind(catalog, SOURCE_CORE) > 1;
            pool_enforce_ownership(pool, true);
        }
    }
    return 0;
}

void pools_remove_gone(struct pools *pools)
{
    size_t kept = 0;

    for (size_t p = 0; p < pools->n; p++) {
        struct pool *pool = pools->list[p];

        if (pool->source->is_gone) {
            pool_enforce_ownership(pool, false);
            pool_free(pool);
        } else {
            pools->list[kept++] = pool;
        }
    }
    pools->n = kept;
}

void pools_clear(struct pools *pools)
{
    for (size_t p = 0; p < pools->n; p++)
        pool_free(pools->list[p]);
    free(pools->list);
}

int pools_set_debug_split(struct pools *pools, bool is_split)
{
    if (is_split) {
        pools->execute_pool =
            pools_add(pools, pools->watch_pool->source, POOL_DEBUG, "breakpoint_exec");
        if (!pools->execute_pool)
            return -ENOMEM;
        pools->execute_pool->is_execute = true;
        pool_update_cpus(pools->execute_pool);
    }
    pools->debug_split_known = true;
    return 0;
}

int pools_split_debug_registers(struct pools *pools)
{
    const struct pool *watch = pools->watch_pool;

    if (pools->debug_split_known || !watch || watch->constraints.site.cpu < 0)
        return 0;
    return pools_set_debug_split(pools, debug_registers_are_split(pools->context->backend->pmu,
                                                                  watch->constraints.site.cpu));
}

void pools_update_cpus(struct pools *pools)
{
    struct backend *backend = pools->context->backend;

    pools->context->cpus_are_stale = false;
    backend->pmu->ops->online_cpus(backend->pmu, &backend->online_cpus);
    backend->usable_cpus = backend->online_cpus;
    cpuset_subtract(&backend->usable_cpus, &pools->context->settings->excluded_cpus);
    for (size_t p = 0; p < pools->n; p++)
        pool_update_cpus(pools->list[p]);
}

static void pool_read_rotation(struct pool *pool)
{
    struct pmu *pmu = pool->context->backend->pmu;
    const uint64_t rotation = pmu->ops->rotation(pmu, pool->source->name);

    if (!rotation || rotation == pool->times.rotation)
        return;
    catalog_set_rotation(pool->context->catalog, pool->source, rotation);
    pool->times.rotation = rotation;
    if (!pool->plan)
        return;
    slice_timer_survey(pool);
    const uint64_t end = slice_timer_next_end(pool, pmu_now(pmu));
    pool->times.next_slice_at = MIN(pool->times.next_slice_at, end);
}

void pools_set_rotation(struct pools *pools, bool is_short)
{
    struct pmu *pmu = pools->context->backend->pmu;

    if (is_short != pools->rotation_is_short)
        pmu->ops->shorten_rotation(pmu, is_short);
    pools->rotation_is_short = is_short;
    pools->rotation_was_short |= is_short;
    for (size_t p = 0; p < pools->n; p++)
        if (pools->list[p]->kind == POOL_CORE)
            pool_read_rotation(pools->list[p]);
}

/* The kernel ignores a write of the present value, so the other value is written first. */
void pools_renew_rotation(const struct pools *pools)
{
    struct pmu *pmu = pools->context->backend->pmu;

    if (!pools->rotation_was_short)
        return;
    pmu->ops->shorten_rotation(pmu, !pools->rotation_is_short);
    pmu->ops->shorten_rotation(pmu, pools->rotation_is_short);
}
