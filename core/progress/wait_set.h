/* What a thread sleeps on. */
#ifndef PROGRESS_WAIT_SET_H
#define PROGRESS_WAIT_SET_H

#include "transfer/routes.h"

typedef struct wait_set {
    int descriptors[ROUTE_COUNT];
    int count;
    /* At most. It may be INFINITY. */
    double seconds;
} wait_set;

/* It also ends when `wake_fd`, an event descriptor, has been written to, or at a signal. */
void wait_set_sleep(const wait_set *self, int wake_fd);

#endif
