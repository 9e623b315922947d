/* The tasks that the device has been given and has not finished, and the requests that wait for
 * them. The lane is free meanwhile. */
#ifndef BACKEND_IN_FLIGHT_H
#define BACKEND_IN_FLIGHT_H

#include "device.h"
#include "transfer/transfer.h"

/* All zeros is empty. */
typedef struct in_flight {
    /* Tasks are numbered from 1, and finish in order. */
    int64_t given;
    int64_t finished;
    /* Those that finished before any abort. */
    int64_t succeeded;
    request_queue waiting;
} in_flight;

static inline bool in_flight_has_tasks(const in_flight *self)
{
    return self->finished < self->given;
}

/* The device has been given one more task, which carries these requests. */
void in_flight_add_task(in_flight *self, request *first);

/* Takes the requests of a batch that has ended. Those that need not wait go to `completed`. */
void in_flight_take(in_flight *self, request_queue *ended, request_queue *completed);

/* OUTCOME_DONE means that some task has finished. */
outcome in_flight_poll(in_flight *self, const device *device, request_queue *completed,
                       roundel_fault *fault);

/* For when the device has been halted. */
void in_flight_abort(in_flight *self, request_queue *aborted);

#endif
