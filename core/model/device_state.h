/* A request's ties to a device. The API fills in what the caller gave, and the backend the rest. */
#ifndef MODEL_DEVICE_STATE_H
#define MODEL_DEVICE_STATE_H

#include <roundel/transport.h>
#include <stdbool.h>

enum {
    FENCE_OF_SUBMIT,
    /* An allocator may give memory that work on the stream still uses. */
    FENCE_OF_ALLOCATION,
    FENCE_COUNT
};

/* All zeros for host memory. */
typedef struct device_state {
    int ordinal;
    bool stream_ordered;
    bool allocator_is_ordered;
    void *stream;
    void *ready_event;
    void *workspace;

    const struct device *opened;
    roundel_fence *fences[FENCE_COUNT];
    /* The number of the device's task that carries it, while anything must wait for that. */
    int64_t task;
    /* A profiler's range, from the submit to the end. */
    uint64_t range;
} device_state;

#endif
