/* Runs a device's batch by way of host memory: its inputs are copied down, it runs as any other
 * batch does, and its results are copied up. */
#ifndef BACKEND_STAGING_H
#define BACKEND_STAGING_H

#include "collectives/batch.h"
#include "device.h"

/* All zeros is idle. */
typedef struct staging {
    /* NULL on a rank that has only placeholders. */
    const device *device;
    roundel_task task;
    ARRAY(piece) on_device;
    ARRAY(piece) on_host;
} staging;

void staging_free(staging *self);

/* Takes the batch over, from within one of its phases. False if memory ran out. */
bool staging_begin(staging *self, const device *device, batch *batch);

#endif
