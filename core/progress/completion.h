/* The end of a tensor's way: it is counted, traced, and handed back to its caller. */
#ifndef PROGRESS_COMPLETION_H
#define PROGRESS_COMPLETION_H

#include "engine/engine.h"
#include "trace/op_tracer.h"

typedef struct completion {
    op_tracer tracer;
    /* The lock under which others call recorder_block(). */
    pthread_mutex_t *blocked_lock;

    /* Only the engine's holder writes these, and any thread may read them. */
    _Atomic uint64_t operations;
    _Atomic uint64_t batches;
    _Atomic uint64_t bytes;
    _Atomic uint64_t scratch_bytes;
    _Atomic uint64_t sent_bytes;
    _Atomic uint64_t network_bytes;
    _Atomic uint64_t came_last;
    _Atomic uint64_t device_batches;
    _Atomic uint64_t finished_device_batches;
} completion;

void completion_init(completion *self, const engine *engine, recorder *recorder,
                     pthread_mutex_t *blocked_lock);

/* Runs the callback of each completed request, and marks it done. False if there was none. */
bool completion_run(completion *self, engine *engine);

/* All but `struct_size`. Any thread. */
roundel_counters completion_read_counters(const completion *self);

#endif
