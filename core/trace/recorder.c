#include "recorder.h"

#include <string.h>
#include <unistd.h>

#include "clock.h"
#include "macros.h"
#include "utf8.h"

enum {
    /* It passes through shared memory's control ring in one go. */
    FULL_BYTES = 8 << 10,
    MAX_BYTES = 4 << 20
};

void recorder_free(recorder *self)
{
    buffer_free(&self->events);
    tensor_table_clear(&self->tensors);
}

static void add_locked(recorder *self, const trace_event *event)
{
    size_t before = self->events.end;

    if (!recorder_is_on(self))
        return;
    put_event(&self->events, event);
    if (self->events.failed || self->events.end > MAX_BYTES) {
        self->lost_bytes += self->events.end - before;
        self->events.end = before;
        self->events.failed = false;
    }
    if (self->events.end >= FULL_BYTES)
        atomic_store_explicit(&self->is_full, true, memory_order_relaxed);
}

void recorder_add(recorder *self, const trace_event *event)
{
    pthread_mutex_lock(&self->mutex);
    add_locked(self, event);
    pthread_mutex_unlock(&self->mutex);
}

void recorder_take(recorder *self, buffer *empty)
{
    pthread_mutex_lock(&self->mutex);
    buffer taken = self->events;
    uint64_t lost = self->lost_bytes;
    self->events = *empty;
    self->lost_bytes = 0;
    atomic_store_explicit(&self->is_full, false, memory_order_relaxed);
    pthread_mutex_unlock(&self->mutex);

    *empty = taken;
    if (lost > 0) {
        trace_event loss = loss_event(clock_now(), lost);

        put_event(empty, &loss);
    }
}

void recorder_watch_lanes(recorder *self, bool is_transferring)
{
    if (is_transferring == self->is_transferring)
        return;

    double now = clock_now();
    self->is_transferring = is_transferring;
    pthread_mutex_lock(&self->mutex);
    self->transferred += is_transferring ? 0 : now - self->transferring_since;
    self->transferring_since = is_transferring ? now : 0;
    pthread_mutex_unlock(&self->mutex);
}

/* The caller holds the mutex. */
static double transferred_by(const recorder *self, double now)
{
    return self->transferred + (self->transferring_since > 0 ? now - self->transferring_since : 0);
}

void recorder_block(recorder *self, int more_reasons, bool has_submitted)
{
    bool starts = self->reasons > 0 ? has_submitted : more_reasons > 0;

    self->reasons += more_reasons;
    if (!starts)
        return;
    self->blocked_since = clock_now();
    self->transfer_then = -1;
    if (recorder_is_on(self)) {
        pthread_mutex_lock(&self->mutex);
        self->transfer_then = transferred_by(self, self->blocked_since);
        pthread_mutex_unlock(&self->mutex);
    }
}

void recorder_unblock(recorder *self)
{
    submit_clock_expire(&self->submit_clock);
    if (--self->reasons > 0)
        return;

    double now = clock_now();
    double seconds = now - self->blocked_since;
    atomic_store_explicit(&self->blocked_seconds, self->blocked_seconds + seconds,
                          memory_order_relaxed);
    if (self->transfer_then < 0)
        return;

    pthread_mutex_lock(&self->mutex);
    double transfer = MIN(MAX(transferred_by(self, now) - self->transfer_then, 0), seconds);
    self->totals.blocked += seconds;
    self->totals.transfer += transfer;
    add_locked(self, &(trace_event){.kind = EVENT_BLOCKED,
                                    .start = self->blocked_since,
                                    .end = now,
                                    .name = {"", 0},
                                    .values = {[SPAN_TRANSFER] = nanoseconds(transfer)}});
    pthread_mutex_unlock(&self->mutex);
}

void recorder_stop(recorder *self)
{
    pthread_mutex_lock(&self->mutex);
    atomic_store(&self->is_on, false);
    self->at_step = self->totals;
    pthread_mutex_unlock(&self->mutex);
    tensor_table_clear(&self->tensors);
}

void recorder_begin_span(recorder *self, roundel_span_kind kind)
{
    submit_clock_expire(&self->submit_clock);
    if (kind != ROUNDEL_SPAN_STEP)
        return;

    double now = clock_now();
    pthread_mutex_lock(&self->mutex);
    /* Waits that are nested, or on several threads, add up to more time than has passed. */
    self->input_before_step = MIN(self->totals.input - self->at_step.input, now - self->step_ended);
    self->at_step = self->totals;
    pthread_mutex_unlock(&self->mutex);
}

static void sum_up_step(recorder *self, trace_event *step)
{
    step->values[SPAN_TRANSFER] = nanoseconds(self->totals.transfer - self->at_step.transfer);
    step->values[SPAN_BLOCKED] = nanoseconds(self->totals.blocked - self->at_step.blocked);
    step->values[SPAN_INPUT] = nanoseconds(self->totals.input - self->at_step.input);
    step->values[SPAN_INPUT_BEFORE] = nanoseconds(self->input_before_step);
    self->step_ended = step->end;
    self->at_step = self->totals;
}

void recorder_end_span(recorder *self, roundel_span_kind kind, const char *name, double start)
{
    static const event_kind kinds[] = {[ROUNDEL_SPAN_OTHER] = EVENT_SPAN,
                                       [ROUNDEL_SPAN_STEP] = EVENT_STEP,
                                       [ROUNDEL_SPAN_INPUT] = EVENT_INPUT};
    trace_event span = {.kind = kinds[kind],
                        .start = start,
                        .end = clock_now(),
                        .name = {name, utf8_length_within(name, ROUNDEL_MAX_NAME_LENGTH)},
                        .values = {[SPAN_THREAD] = (uint64_t)gettid()}};

    submit_clock_expire(&self->submit_clock);
    pthread_mutex_lock(&self->mutex);
    if (kind == ROUNDEL_SPAN_INPUT && recorder_is_on(self))
        self->totals.input += span.end - span.start;
    if (kind == ROUNDEL_SPAN_STEP)
        sum_up_step(self, &span);
    add_locked(self, &span);
    pthread_mutex_unlock(&self->mutex);
}
