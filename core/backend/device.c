#include "device.h"

#include "fault.h"

uint64_t device_begin_range(const device *self, const char *name)
{
    if (self == NULL || device_calls(self)->begin_range == NULL)
        return 0;
    return device_calls(self)->begin_range(name);
}

void device_end_range(const device *self, uint64_t range)
{
    if (self != NULL && range != 0)
        device_calls(self)->end_range(range);
}

static roundel_status check_buffer(const device *self, const char *what, const void *data,
                                   roundel_fault *fault)
{
    if (data != NULL && device_calls(self)->check(self->link, data, fault) != ROUNDEL_OK)
        return fail(fault, fault->status, "%s %s", what, fault->message);
    return ROUNDEL_OK;
}

static bool shares_fence(const request *first, const request *other)
{
    return other != first && first->device.opened != NULL &&
           first->device.stream == other->device.stream &&
           first->device.ready_event == other->device.ready_event;
}

roundel_status device_admit_request(const device *self, const request *first, request *each,
                                    roundel_fault *fault)
{
    device_state *state = &each->device;
    bool has_own_output = each->output != each->input && each->allocate == NULL;

    if (each->count > 0 &&
        (check_buffer(self, "input", each->input, fault) != ROUNDEL_OK ||
         (has_own_output && check_buffer(self, "output", each->output, fault) != ROUNDEL_OK)))
        return fault->status;
    if (each == first && check_buffer(self, "workspace", state->workspace, fault) != ROUNDEL_OK)
        return fault->status;

    state->opened = self;
    state->range = device_begin_range(
        self, each->key.length > 0 ? each->key.name : traits_of(&each->signature)->name);
    if (shares_fence(first, each))
        return ROUNDEL_OK;
    return device_calls(self)->fence(self->link, state->stream, state->ready_event,
                                     &state->fences[FENCE_OF_SUBMIT], fault);
}

void *device_admit_result(request *owner, roundel_piece place)
{
    device_state *state = &owner->device;
    const device *self = state->opened;
    roundel_fault why;

    if (place.bytes == 0)
        return NULL;
    if (place.data == NULL || owner->allocate == NULL)
        return place.data;
    if (check_buffer(self, "the allocator's memory", place.data, &why) == ROUNDEL_OK &&
        (state->allocator_is_ordered ||
         device_calls(self)->fence(self->link, state->stream, NULL,
                                   &state->fences[FENCE_OF_ALLOCATION], &why) == ROUNDEL_OK))
        return place.data;
    request_fail(owner, why.status, why.message);
    return NULL;
}

void device_hold_for_task(request *self)
{
    device_state *state = &self->device;
    roundel_fault why;

    if (device_calls(state->opened)->hold(state->opened->link, state->stream, state->task, &why) !=
        ROUNDEL_OK)
        request_fail(self, why.status, why.message);
    state->task = 0;
}

void device_release_fences(request *self)
{
    device_state *state = &self->device;

    for (int i = 0; i < FENCE_COUNT; i++) {
        if (state->fences[i] != NULL)
            device_calls(state->opened)->unfence(state->opened->link, state->fences[i]);
        state->fences[i] = NULL;
    }
    device_end_range(state->opened, state->range);
    state->range = 0;
}
