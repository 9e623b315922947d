#include "delivery.h"

#include <stdlib.h>

#include "clock.h"

/* Only the engine's holder writes a counter, so it needs no locked instruction. */
static void publish(_Atomic uint64_t *counter, uint64_t value)
{
    atomic_store_explicit(counter, value, memory_order_relaxed);
}

void delivery_publish_counters(driver *self)
{
    roundel_counters now;

    engine_count(self->engine, &now);
    publish(&self->batches, now.batches);
    publish(&self->scratch_bytes, now.scratch_bytes);
    publish(&self->sent_bytes, now.sent_bytes);
    publish(&self->network_bytes, now.network_bytes);
}

static void complete(driver *self, request *request)
{
    if (request->status == ROUNDEL_OK && !request->is_placeholder) {
        const collective_traits *traits = traits_of(&request->signature);
        bool has_tensor = traits != NULL && traits->has_tensor;

        publish(&self->operations, self->operations + 1);
        publish(&self->bytes, self->bytes + (has_tensor ? (uint64_t)request_bytes(request) : 0));
        publish(&self->came_last, self->came_last + request->history.came_last);
    }
    if (request->blocking) {
        pthread_mutex_lock(&self->mutex);
        recorder_unblock(&self->recorder);
        pthread_mutex_unlock(&self->mutex);
    }
    if (request->callback != NULL) {
        request_hold_stream(request);
        request_call_back(request);
    }

    if (request->group != NULL) {
        atomic_store_explicit(&request->done, true, memory_order_release);
    } else {
        free(request->message);
        free(request);
    }
}

bool delivery_run(driver *self)
{
    request *completed = engine_take_completed(self->engine);

    if (completed == NULL)
        return false;

    bool records = recorder_is_on(&self->recorder);
    double now = records ? clock_now() : 0;

    delivery_publish_counters(self);
    for (; completed != NULL; completed = engine_take_completed(self->engine)) {
        if (records)
            recorder_complete(&self->recorder, completed, now);
        complete(self, completed);
    }
    if (records)
        recorder_end_batch(&self->recorder, self->sent_bytes, self->network_bytes);
    return true;
}

roundel_counters driver_read_counters(const driver *self)
{
    return (roundel_counters){
        .operations = self->operations,
        .batches = self->batches,
        .bytes = self->bytes,
        .scratch_bytes = self->scratch_bytes,
        .sent_bytes = self->sent_bytes,
        .network_bytes = self->network_bytes,
        .came_last = self->came_last,
        .blocked_seconds = self->recorder.blocked_seconds,
    };
}
