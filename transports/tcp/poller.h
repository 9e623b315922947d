/* The link's libuv loop. It only says which sockets are ready, and their owners then read and write
 * them. So data goes straight between the kernel and the tensors, and nothing queues in between. */
#ifndef TCP_POLLER_H
#define TCP_POLLER_H

#include <stdbool.h>
#include <uv.h>

typedef struct poller {
    uv_loop_t loop;
    /* The core is about to sleep on the loop's descriptor. */
    bool is_armed;
    bool has_news;
    bool can_skip;
    unsigned polls;
} poller;

/* False means that errno says why, and that there is nothing to close. */
bool poller_open(poller *self);
/* Every watcher has been closed. */
void poller_close(poller *self);

/* Runs the callbacks that are due. True if one of them has called poller_note_news(). */
bool poller_run(poller *self);

/* A call that had to wait may now succeed. */
static inline void poller_note_news(poller *self)
{
    self->has_news = true;
}

/* Whether a socket is being read without asking libuv, so that most polls can be skipped. */
static inline void poller_allow_skipping(poller *self, bool is_allowed)
{
    self->can_skip = is_allowed;
}

/* Returns the descriptor to sleep on. */
int poller_arm(poller *self);
void poller_disarm(poller *self);

/* After an error on the socket it gets both events, and the watcher has stopped. */
typedef void watcher_callback(void *user, int events);

typedef struct watcher {
    uv_poll_t handle;
    poller *poller;
    /* What it waits for: UV_READABLE, UV_WRITABLE, both or neither. */
    int events;
    watcher_callback *callback;
    void *user;
} watcher;

/* NULL means that errno says why. */
watcher *watcher_new(poller *poller, int descriptor, int events, watcher_callback *callback,
                     void *user);
void watcher_set_events(watcher *self, int events);
/* Call it before the descriptor is closed. It keeps errno, and ignores NULL. */
void watcher_close(watcher *self);

#endif
