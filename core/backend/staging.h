/* Runs a device's batch by way of host memory.
 *
 * Where each result has its input's shape, the batch goes through in windows: while one travels
 * between the ranks, the one before is copied up and the one after is copied down. Any other batch
 * is copied down whole, runs as a host's does, and is copied up. */
#ifndef BACKEND_STAGING_H
#define BACKEND_STAGING_H

#include "copy_list.h"

/* All zeros is idle. */
enum {
    /* A copy of this takes several times as long as handing it to the transport's thread. */
    STAGING_WINDOW_BYTES = 4 << 20
};

typedef struct staging {
    /* NULL on a rank that has only placeholders. */
    const device *device;
    /* Host memory that is kept from one batch to the next. The device pins it if it can. */
    piece pool;
    bool is_pool_pinned;
    int64_t pool_used;

    /* The copies that are due, in this order. */
    copy_list uploads;
    copy_list downloads;
    int64_t batch_bytes;
    /* The window that is copied down next. */
    int64_t window;
} staging;

void staging_free(staging *self);

/* Takes the batch over, from within one of its phases. False if memory ran out. */
bool staging_begin(staging *self, const device *device, batch *batch);

#endif
