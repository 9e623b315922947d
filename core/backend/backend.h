/* Chooses the way for each batch of the bulk lane: a schedule, a transport's own collective (MPI,
 * NCCL), or for a device's tensors a detour through host memory. Only one lane has a backend, since
 * those libraries need every rank to make its calls in one order. */
#ifndef BACKEND_BACKEND_H
#define BACKEND_BACKEND_H

#include "arithmetic.h"
#include "device_manager.h"
#include "device_teams.h"
#include "in_flight.h"
#include "staging.h"

typedef struct backend_config {
    /* These two are the same on every rank. The first is ROUNDEL_ALGORITHM=native. */
    bool runs_host_collectives;
    device_use device_use;
    const team *everyone;
    /* For warnings. May be NULL. */
    const options *options;
} backend_config;

typedef struct backend {
    backend_config config;
    routes *routes;
    /* NULL until a request has brought it. */
    const device *device;
    device_teams teams;
    staging staging;
    in_flight in_flight;

    /* For the batch that a transport is running. */
    const route *route;
    roundel_task task;
    host_arithmetic arithmetic;
} backend;

void backend_init(backend *self, routes *routes, backend_config config);
void backend_free(backend *self);

static inline bool backend_runs_host_collectives(const backend *self)
{
    return self->config.runs_host_collectives;
}

/* Learns of the device from the first request that has it, and has it polled with the links. */
void backend_note_submitted(backend *self, const request_queue *submitted);

/* In place of batch_begin() and batch_end(). A request may complete later, in backend_poll(). */
void backend_begin_batch(backend *self, batch *batch);
void backend_end_batch(backend *self, batch *batch, request_queue *completed);

/* Whether the device has work, and so backend_poll() has to be called. */
static inline bool backend_is_busy(const backend *self)
{
    return in_flight_has_tasks(&self->in_flight);
}

outcome backend_poll(backend *self, request_queue *completed, roundel_fault *fault);

/* Gives up the requests that the device has. The links have been halted. */
void backend_abort(backend *self, request_queue *aborted);

#endif
