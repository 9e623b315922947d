/* Shares the engine between the coordinator thread and the threads that wait for requests.
 *
 * A waiter takes the engine and drives it itself, so a blocking call costs no hand-off between
 * threads. The coordinator drives it when nobody waits, and sleeps on the links when there is
 * nothing to do. */
#ifndef COORDINATOR_DRIVER_H
#define COORDINATOR_DRIVER_H

#include <pthread.h>

#include "cores.h"
#include "desk.h"
#include "engine.h"
#include "trace/collector.h"

typedef struct driver {
    engine *engine;
    core_supply cores;
    pthread_t coordinator;
    /* Event descriptors that end a sleep. */
    int coordinator_bell;
    int waiter_bell;

    recorder recorder;

    pthread_mutex_t mutex;
    /* A request is done, or the engine is free. */
    pthread_cond_t changed;

    /* Written under the mutex. */
    request_queue inbox;
    atomic_bool has_mail;
    bool mail_is_pressing;
    atomic_int waiters;
    /* Since the last tick, which clears it. */
    atomic_bool has_waited;
    bool engine_held;
    bool waiter_asleep;
    /* How often a waiter has left, now and when the coordinator last looked. */
    uint64_t departures;
    uint64_t departures_seen;
    bool coordinator_called;
    bool coordinator_will_look;
    bool is_gathering;
    double last_served;
    bool leaving;
    bool dismissed;

    /* Written by the engine's holder. */
    bool armed;
    /* Something has moved since the last sleep, or else when the first sleep after that began. */
    bool stirred;
    double quiet_since;
    bool shares_core;
    double orphaned_at;
    double last_tick;
    double next_tick;
    int turns_until_clock;
    desk desk;
    collector collector;
    /* The group has a cause, which never changes. Set before any request fails of that. */
    atomic_bool is_closed;
    _Atomic uint64_t operations;
    _Atomic uint64_t batches;
    _Atomic uint64_t bytes;
    _Atomic uint64_t scratch_bytes;
    _Atomic uint64_t sent_bytes;
    _Atomic uint64_t network_bytes;
    _Atomic uint64_t came_last;
} driver;

/* Free it whatever becomes of the start. */
void driver_init(driver *self, engine *engine, core_supply cores);
roundel_status driver_start(driver *self, roundel_fault *fault);

/* Ends the coordinator, after a farewell has completed. Threads may still be leaving a wait. */
void driver_stop(driver *self);
void driver_free(driver *self);

/* These are for any thread. driver_submit() takes one op group, unless a farewell has come before
 * it. With `seconds` above zero, it goes on to wait for the op group's last request.
 * driver_execute() submits one request and waits. A time limit counts only while there is nothing
 * to do. */
bool driver_submit(driver *self, request_queue *unit, double seconds);
void driver_wait(driver *self, request *request, double seconds);
void driver_execute(driver *self, request *request);

/* Sees that the engine gets a turn soon. Any thread. */
void driver_call(driver *self);

/* All but `struct_size`. Any thread. */
roundel_counters driver_read_counters(const driver *self);

/* Why the group has ended, or NULL while it runs. Any thread. */
static inline const roundel_fault *driver_cause_of_end(const driver *self)
{
    return atomic_load(&self->is_closed) ? &self->engine->negotiator.member.cause : NULL;
}

#endif
