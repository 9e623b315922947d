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

bool copy_list_seal(copy_list *self, batch *batch)
{
    self->is_due = task_describe(&self->task, batch, ROUNDEL_BROADCAST);
    self->task.width = self->on_host.count;
    return self->is_due;
}

static int note_result(copy_list *self, int result)
{
    if (result > 0)
        copy_list_clear(self);
    return result;
}

int copy_list_download(copy_list *self, const device *device, roundel_fault *fault)
{
    if (!self->is_due || device == NULL)
        return note_result(self, 1);
    self->task.inputs = self->on_device.items;
    self->task.outputs = self->on_host.items;
    return note_result(self, device_calls(device)->download(device->link, &self->task, fault));
}

int copy_list_upload(copy_list *self, const device *device, roundel_fault *fault)
{
    if (!self->is_due || device == NULL)
        return note_result(self, 1);
    self->task.inputs = self->on_host.items;
    self->task.outputs = self->on_device.items;
    return note_result(self, device_calls(device)->upload(device->link, &self->task, fault));
}
