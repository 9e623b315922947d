/* This rank's device, and the fences that order a request against the caller's stream. */
#ifndef BACKEND_DEVICE_H
#define BACKEND_DEVICE_H

#include "macros.h"
#include "model/request.h"

/* Once it is open, it never changes. */
typedef struct device {
    roundel_transport transport;
    roundel_link *link;
    roundel_card card;
    int ordinal;
} device;

static inline const roundel_device *device_calls(const device *self)
{
    return self->transport.device;
}

/* For the entries that a module may have been built without. */
#define DEVICE_HAS(self, entry)                                                                    \
    (device_calls(self)->struct_size >= SIZE_THROUGH(roundel_device, entry) &&                     \
     device_calls(self)->entry)

/* Checks a request's buffers, and fences it. An op group's `first` request runs first, so its fence
 * serves the others on the same stream. */
roundel_status device_admit_request(const device *self, const request *first, request *each,
                                    roundel_fault *fault);

/* The same for a result from the request's allocator. It returns where the result may be written:
 * NULL if that is nowhere, or if the request has failed for it. */
void *device_admit_result(request *owner, roundel_piece place);

/* These two do nothing for a request in host memory, or a second time. */

/* Makes a stream-ordered request's stream wait for it. */
void device_hold_for_task(request *self);

static inline void device_hold_stream(request *self)
{
    if (self->device.task > 0)
        device_hold_for_task(self);
}

/* Gives up its fences and its profiler's range. */
void device_release_fences(request *self);

static inline void device_release_request(request *self)
{
    if (self->device.opened != NULL)
        device_release_fences(self);
}

/* A range in the device's profiler, or 0. `self` may be NULL. */
uint64_t device_begin_range(const device *self, const char *name);
void device_end_range(const device *self, uint64_t range);

#endif
