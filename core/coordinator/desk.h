/* Where rank 0 answers `roundel status`. It is looked at once a tick, so nothing waits on it. */
#ifndef COORDINATOR_DESK_H
#define COORDINATOR_DESK_H

#include "watchdog/stall_inspector.h"

enum {
    DESK_SEATS = 8
};

typedef struct desk {
    /* -1 if it is closed. */
    int listener;
    int callers[DESK_SEATS];
    int caller_count;
} desk;

/* The job goes on without one, so a failure only leaves it closed. */
void desk_open(desk *self, const options *options);
void desk_close(desk *self);

void desk_serve(desk *self, stall_inspector *inspector);

#endif
