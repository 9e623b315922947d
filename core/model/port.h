/* This rank's device, and a request's ties to it. */
#ifndef MODEL_PORT_H
#define MODEL_PORT_H

#include <roundel/transport.h>

#include <stdbool.h>

/* Once it is open, it never changes. */
typedef struct port {
    const roundel_transport *transport;
    roundel_link *link;
    roundel_card card;
    int ordinal;
} port;

static inline const roundel_device *port_device(const port *self)
{
    return self->transport->device;
}

static inline uint64_t port_begin_range(const port *self, const char *name)
{
    return port_device(self)->begin_range != NULL ? port_device(self)->begin_range(name) : 0;
}

enum {
    FENCE_OF_SUBMIT,
    /* An allocator may give memory that work on the stream still uses. */
    FENCE_OF_ALLOCATION,
    FENCE_COUNT
};

/* All zero for host memory. */
typedef struct berth {
    const port *port;
    int ordinal;
    bool stream_ordered;
    void *stream;
    void *ready_event;
    roundel_fence *fences[FENCE_COUNT];
    /* The number of the device's task that carries it, while anything must wait for that. */
    int64_t task;
    /* A profiler's, from the submit to the end. */
    uint64_t range;
} berth;

static inline void berth_unfence(berth *self)
{
    for (int i = 0; self->port != NULL && i < FENCE_COUNT; i++) {
        if (self->fences[i] != NULL)
            port_device(self->port)->unfence(self->port->link, self->fences[i]);
        self->fences[i] = NULL;
    }
    if (self->port != NULL && self->range != 0)
        port_device(self->port)->end_range(self->range);
    self->range = 0;
}

#endif
