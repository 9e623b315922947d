#include "completion.h"

#include <stdlib.h>

#include "clock.h"

/* A counter has one writer at a time, so it needs no locked instruction. */
static void publish(_Atomic uint64_t *counter, uint64_t value)
{
    atomic_store_explicit(counter, value, memory_order_relaxed);
}

static void publish_engine_counters(completion *self, const engine *engine)
{
    roundel_counters now = engine_count(engine);

    publish(&self->batches, now.batches);
    publish(&self->scratch_bytes, now.scratch_bytes);
    publish(&self->sent_bytes, now.sent_bytes);
    publish(&self->network_bytes, now.network_bytes);
}

void completion_init(completion *self, const engine *engine, recorder *recorder,
                     pthread_mutex_t *blocked_lock)
{
    *self = (completion){.tracer.recorder = recorder, .blocked_lock = blocked_lock};
    publish_engine_counters(self, engine);
}

static void count(completion *self, const request *done)
{
    bool has_tensor = traits_of(&done->signature)->has_tensor;

    publish(&self->operations, self->operations + 1);
    publish(&self->bytes, self->bytes + (has_tensor ? (uint64_t)request_bytes(done) : 0));
    publish(&self->came_last, self->came_last + done->history.came_last);
}

static void complete(completion *self, request *done)
{
    if (done->status == ROUNDEL_OK && !done->is_placeholder)
        count(self, done);
    if (done->blocking) {
        pthread_mutex_lock(self->blocked_lock);
        recorder_unblock(self->tracer.recorder);
        pthread_mutex_unlock(self->blocked_lock);
    }
    if (done->callback != NULL) {
        device_hold_stream(done);
        request_call_back(done);
    }

    if (done->group != NULL) {
        atomic_store_explicit(&done->done, true, memory_order_release);
    } else {
        free(done->message);
        request_free(done);
    }
}

bool completion_run(completion *self, engine *engine)
{
    request *done = engine_take_completed(engine);
    const in_flight *tasks = engine_device_tasks(engine);

    /* A device may finish a task long after its requests have completed. */
    publish(&self->device_batches, (uint64_t)tasks->given);
    publish(&self->finished_device_batches, (uint64_t)tasks->succeeded);
    if (done == NULL)
        return false;

    bool is_traced = recorder_is_on(self->tracer.recorder);
    double now = is_traced ? clock_now() : 0;

    publish_engine_counters(self, engine);
    for (; done != NULL; done = engine_take_completed(engine)) {
        if (is_traced)
            op_tracer_complete(&self->tracer, done, now);
        complete(self, done);
    }
    if (is_traced)
        op_tracer_end_batch(&self->tracer);
    return true;
}

roundel_counters completion_read_counters(const completion *self)
{
    return (roundel_counters){
        .operations = self->operations,
        .batches = self->batches,
        .bytes = self->bytes,
        .scratch_bytes = self->scratch_bytes,
        .sent_bytes = self->sent_bytes,
        .network_bytes = self->network_bytes,
        .came_last = self->came_last,
        .blocked_seconds = self->tracer.recorder->blocked_seconds,
        .device_batches = self->device_batches,
        .finished_device_batches = self->finished_device_batches,
    };
}
