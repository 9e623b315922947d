#include "copy_list.h"

#include <stdlib.h>

#include "task.h"

void copy_list_free(copy_list *self)
{
    free(self->on_device.items);
    free(self->on_host.items);
}

void copy_list_clear(copy_list *self)
{
    self->on_device.count = self->on_host.count = 0;
    self->is_due = false;
}

bool copy_list_add(copy_list *self, piece on_device, void *on_host)
{
    return on_device.data == NULL || on_device.bytes == 0 ||
           (array_push(&self->on_device, on_device) &&
            array_push(&self->on_host, (piece){on_host, on_device.bytes}));
}

bool copy_list_seal(copy_list *self, copy_direction direction, batch *batch)
{
    self->is_due = task_describe(&self->task, batch, ROUNDEL_BROADCAST);
    self->direction = direction;
    self->task.width = self->on_host.count;
    self->task.inputs = direction == COPY_DOWN ? self->on_device.items : self->on_host.items;
    self->task.outputs = direction == COPY_DOWN ? self->on_host.items : self->on_device.items;
    return self->is_due;
}

/* The device's worker reads the task between the calls, so nothing may write it here. */
int copy_list_run(copy_list *self, const device *device, roundel_fault *fault)
{
    int result = 1;

    if (self->is_due && device != NULL) {
        const roundel_device *calls = device_calls(device);

        result = self->direction == COPY_DOWN ? calls->download(device->link, &self->task, fault)
                                              : calls->upload(device->link, &self->task, fault);
    }
    if (result > 0)
        copy_list_clear(self);
    return result;
}
