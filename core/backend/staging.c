#include "staging.h"

#include <stdlib.h>

#include "collectives/collectives.h"
#include "task.h"

void staging_free(staging *self)
{
    free(self->on_device.items);
    free(self->on_host.items);
}

static void clear_copies(staging *self)
{
    self->on_device.count = 0;
    self->on_host.count = 0;
}

static bool add_copy(staging *self, piece on_device, void *on_host)
{
    return on_device.data == NULL || on_device.bytes == 0 ||
           (array_push(&self->on_device, on_device) &&
            array_push(&self->on_host, (piece){on_host, on_device.bytes}));
}

static int download(batch *batch, roundel_fault *fault)
{
    staging *self = batch->hooks.context;

    return device_calls(self->device)->download(self->device->link, &self->task, fault);
}

static int upload(batch *batch, roundel_fault *fault)
{
    staging *self = batch->hooks.context;

    return device_calls(self->device)->upload(self->device->link, &self->task, fault);
}

/* It runs even with nothing to copy, since the rest of a grouped submit relies on its fences. */
static bool start_copies(staging *self, batch *batch, pending_call *copy, const piece *from,
                         const piece *to)
{
    if (self->device == NULL)
        return true;
    if (!task_describe(&self->task, batch, ROUNDEL_BROADCAST))
        return false;
    self->task.width = self->on_host.count;
    self->task.inputs = from;
    self->task.outputs = to;
    batch->pending_call = copy;
    return true;
}

static bool place_result(batch *batch, request *owner, piece place, char **out)
{
    place.data = device_admit_result(owner, place);
    *out = batch_allocate(batch, place.bytes, 1);
    return *out != NULL && add_copy(batch->hooks.context, place, *out);
}

static bool upload_results(batch *batch, pass *out)
{
    staging *self = batch->hooks.context;

    (void)out;
    return start_copies(self, batch, upload, self->on_host.items, self->on_device.items);
}

/* An output with the input's shape shares its copy. The others go through place_result(). */
static bool run_on_host(batch *batch, pass *out)
{
    staging *self = batch->hooks.context;

    clear_copies(self);
    EACH_REQUEST (batch) {
        piece place = {each->output, request_bytes(each)};

        if (traits_of(&each->signature)->reshapes || each->output == NULL)
            continue;
        each->output =
            each->input != NULL ? (void *)each->input : batch_allocate(batch, place.bytes, 1);
        if (each->output == NULL || !add_copy(self, place, each->output))
            return false;
    }
    batch->last = upload_results;
    return first_phase_of(batch_params(batch))(batch, out);
}

bool staging_begin(staging *self, const device *device, batch *batch)
{
    self->device = device;
    clear_copies(self);
    batch->hooks = (batch_hooks){.place_result = place_result, .context = self};
    EACH_REQUEST (batch) {
        piece place = {(void *)each->input, request_bytes(each)};
        void *copy = place.data != NULL ? batch_allocate(batch, place.bytes, 1) : NULL;

        if (place.data != NULL && (copy == NULL || !add_copy(self, place, copy)))
            return false;
        each->input = copy;
    }
    batch->next = run_on_host;
    return start_copies(self, batch, download, self->on_device.items, self->on_host.items);
}
