/* Opens this rank's device when it is first needed, and ties requests to it. Any thread. */
#ifndef API_HARBOUR_H
#define API_HARBOUR_H

#include <pthread.h>

#include "bootstrap/bootstrap.h"

typedef struct harbour {
    const options *options;
    const formed_job *job;
    pthread_mutex_t mutex;
    /* Set last. The rest never changes afterwards. */
    atomic_bool is_open;
    roundel_transport transport;
    port port;
} harbour;

/* It may block, until the device has finished. */
void harbour_close(harbour *self);

/* Checks and fences the requests of an op group that are in device memory. A failure leaves no
 * fence. */
roundel_status harbour_admit(harbour *self, request *first, roundel_fault *fault);

#endif
