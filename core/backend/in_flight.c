#include "in_flight.h"

void in_flight_add_task(in_flight *self, request *first)
{
    self->given++;
    for (request *each = first; each != NULL; each = each->next)
        each->device.task = each->is_placeholder ? 0 : self->given;
}

/* A stream-ordered request completes at once, since its stream does the waiting. */
static bool must_wait(const request *self)
{
    return self->device.task > 0 && (!self->device.stream_ordered || self->status != ROUNDEL_OK);
}

void in_flight_take(in_flight *self, request_queue *ended, request_queue *completed)
{
    request *each;

    while ((each = queue_pop(ended)) != NULL)
        queue_push(must_wait(each) ? &self->waiting : completed, each);
}

outcome in_flight_poll(in_flight *self, const device *device, request_queue *completed,
                       roundel_fault *fault)
{
    int64_t before = self->finished;
    int64_t now = device_calls(device)->finished(device->link, fault);

    if (now < 0)
        return OUTCOME_BROKEN;

    /* The device may finish a task before run() is asked about it again. */
    self->finished = MIN(now, self->given);
    self->succeeded = self->finished;
    while (self->waiting.head != NULL && self->waiting.head->device.task <= now) {
        self->waiting.head->device.task = 0;
        queue_push(completed, queue_pop(&self->waiting));
    }
    return self->finished > before ? OUTCOME_DONE : OUTCOME_WAITING;
}

void in_flight_abort(in_flight *self, request_queue *aborted)
{
    self->finished = self->given;
    for (request *each = self->waiting.head; each != NULL; each = each->next)
        each->device.task = 0;
    queue_splice(aborted, &self->waiting);
}
