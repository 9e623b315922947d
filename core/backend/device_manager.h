/* Opens this rank's device when it is first needed, and ties requests to it. Any thread. */
#ifndef BACKEND_DEVICE_MANAGER_H
#define BACKEND_DEVICE_MANAGER_H

#include <pthread.h>

#include "device.h"
#include "options/options.h"

/* When the device's transport runs collectives. Otherwise its tensors go through host memory. */
typedef enum device_use {
    DEVICE_WHERE_POSSIBLE,
    DEVICE_ALWAYS,
    DEVICE_NEVER
} device_use;

typedef struct device_manager {
    const options *options;
    const topology *topology;
    int rank;
    /* The one that ROUNDEL_TRANSPORT names, or all zeros. */
    const roundel_transport *module;

    pthread_mutex_t mutex;
    /* It is set last, and the device never changes afterwards. */
    atomic_bool is_open;
    device device;
} device_manager;

/* What it is given outlives it. */
void device_manager_init(device_manager *self, const options *options, const topology *topology,
                         int rank, const roundel_transport *module);
/* It may block, until the device has finished. One that is all zeros can be freed. */
void device_manager_free(device_manager *self);

/* It is the same on every rank. */
device_use device_manager_use(const device_manager *self);

/* NULL until a request in device memory has been admitted. */
static inline const device *device_manager_device(const device_manager *self)
{
    return self->is_open ? &self->device : NULL;
}

/* Checks and fences the requests of an op group that are in device memory. A failure leaves no
 * fence. */
roundel_status device_manager_admit(device_manager *self, request *first, roundel_fault *fault);

#endif
