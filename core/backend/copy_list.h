/* Copies in one direction between a device and the host, which are made together. */
#ifndef BACKEND_COPY_LIST_H
#define BACKEND_COPY_LIST_H

#include "collectives/batch.h"
#include "device.h"

typedef enum copy_direction {
    COPY_DOWN,
    COPY_UP
} copy_direction;

/* All zeros is empty. */
typedef struct copy_list {
    ARRAY(piece) on_device;
    ARRAY(piece) on_host;
    roundel_task task;
    copy_direction direction;
    bool is_due;
} copy_list;

void copy_list_free(copy_list *self);
void copy_list_clear(copy_list *self);

/* A piece without data is left out. These two are false if memory ran out. */
bool copy_list_add(copy_list *self, piece on_device, void *on_host);
/* The copies will follow the batch's fences. */
bool copy_list_seal(copy_list *self, copy_direction direction, batch *batch);

/* It is repeated until it gives 1 or -1, and gives 1 at once unless the list is sealed. */
int copy_list_run(copy_list *self, const device *device, roundel_fault *fault);

#endif
