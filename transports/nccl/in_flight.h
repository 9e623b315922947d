/* The tasks that are on the stream, oldest first, each between two events. Tasks are numbered from
 * 1. Only the worker calls these, unless a comment says otherwise. */
#ifndef NCCL_IN_FLIGHT_H
#define NCCL_IN_FLIGHT_H

#include <pthread.h>
#include <stdbool.h>

#include "cuda/device.h"

typedef struct task_events task_events;

typedef struct in_flight {
    /* The worker changes the list and the two counts under this. */
    pthread_mutex_t mutex;
    task_events *oldest;
    task_events *newest;
    _Atomic int64_t launched;
    _Atomic int64_t finished;

    /* This is set between in_flight_begin() and in_flight_end(). */
    task_events *launching;
    task_events *spare;
    /* These say when the oldest became that, and when it was first seen to have begun, or 0. */
    double oldest_since;
    double begun_at;
} in_flight;

void in_flight_init(in_flight *self);
void in_flight_free(in_flight *self);

/* These go before and after a task's work on the stream. The task counts once both succeed. */
roundel_status in_flight_begin(in_flight *self, CUstream stream, roundel_fault *fault);
roundel_status in_flight_end(in_flight *self, CUstream stream, roundel_fault *fault);

/* Any thread may call these three. The last does nothing if that task has finished. */
bool in_flight_is_empty(const in_flight *self);
int64_t in_flight_finished_count(const in_flight *self);
roundel_status in_flight_make_stream_wait(in_flight *self, CUstream stream, int64_t number,
                                          roundel_fault *fault);

/* The rest are about the oldest task, and there must be one. */

/* Returns DRIVER_ERROR_NOT_READY until it has ended. */
cuda_result in_flight_query(const in_flight *self);

/* A task begins once its fences are passed. Until then, this returns 0. */
double in_flight_seconds_running(in_flight *self, double now);

/* Returns how long to sleep before the next query. */
double in_flight_poll_interval(const in_flight *self);

/* Counts it as finished. */
void in_flight_retire(in_flight *self);

#endif
