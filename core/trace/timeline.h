/* One rank's part in the timeline, and on rank 0 the switch that turns it on and off. */
#ifndef TRACE_TIMELINE_H
#define TRACE_TIMELINE_H

#include "collector.h"

/* Sees that the collector gets a turn soon. */
typedef void timeline_waker(void *user);

typedef struct timeline {
    recorder recorder;
    collector collector;
    const options *options;

    pthread_mutex_t mutex;
    trace_writer *writer;
    bool is_closed;
} timeline;

/* `self` must not move afterwards. False if memory ran out; free it all the same. */
bool timeline_init(timeline *self, control *control, const options *options);
/* The collector gets no more turns. */
void timeline_free(timeline *self);

/* For ROUNDEL_TIMELINE, before the first turn and on all ranks alike. */
roundel_status timeline_start_at_once(timeline *self, roundel_fault *fault);

/* The rest is for any thread. */

/* Only on rank 0. It takes effect at the collector's next turn. */
roundel_status timeline_start(timeline *self, const char *path, timeline_waker *wake, void *user,
                              roundel_fault *fault);

/* Each returns once the file is whole. After the second, none can be started. */
void timeline_stop(timeline *self, timeline_waker *wake, void *user);
void timeline_close(timeline *self, timeline_waker *wake, void *user);

#endif
