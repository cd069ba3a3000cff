/* SPDX-License-Identifier: MIT */
/* The simulator's samplers for real clients: a timer moves the machine on while any is open. */
#include <sys/timerfd.h>
#include <unistd.h>

#include "daemon/sim/live_private.h"

static struct live *live_of_samplers(struct samplers *samplers)
{
    return CONTAINER_OF(samplers, struct live, samplers);
}

static void live_set_ticking(const struct live *self)
{
    const struct timespec turn = {.tv_nsec = list_is_empty(&self->sim->open_samplers) ? 0 : TURN};

    timerfd_settime(self->samplers.fd, 0, &(struct itimerspec){turn, turn}, NULL);
}

static int live_open_sampler(struct samplers *samplers, const struct sampler_spec *spec,
                             struct sampler **sampler, struct errmsg *errmsg)
{
    struct live *self = live_of_samplers(samplers);
    const int error = sim_samplers_ops.open(&self->sim->samplers, spec, sampler, errmsg);

    if (!error)
        (*sampler)->samplers = samplers;
    live_set_ticking(self);
    return error;
}

static void live_close_sampler(struct sampler *sampler)
{
    const struct live *self = live_of_samplers(sampler->samplers);

    sim_samplers_ops.close(sampler);
    live_set_ticking(self);
}

static void live_forget(struct sampler *sampler, int handle)
{
    sim_samplers_ops.forget(sampler, handle);
}

static void live_drain(struct sampler *sampler, raw_record_handler *handler)
{
    struct live *self = live_of_samplers(sampler->samplers);

    if (!self->is_draining)
        live_catch_up(&self->pmu);
    sim_samplers_ops.drain(sampler, handler);
}

static struct sampler *live_next_ready(struct samplers *samplers)
{
    struct live *self = live_of_samplers(samplers);
    uint64_t ticks;

    if (read(samplers->fd, &ticks, sizeof ticks) > 0)
        live_catch_up(&self->pmu);
    /* A drain would move time on, and could keep the others ready for ever. */
    struct sampler *sampler = sim_samplers_ops.next_ready(&self->sim->samplers);
    self->is_draining = sampler;
    return sampler;
}

static void live_free_samplers(struct samplers *samplers)
{
    (void)samplers;
}

const struct samplers_ops live_samplers_ops = {
    .open = live_open_sampler,
    .close = live_close_sampler,
    .forget = live_forget,
    .drain = live_drain,
    .next_ready = live_next_ready,
    .free = live_free_samplers,
};
