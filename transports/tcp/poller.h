/* The link's libuv loop. It only says which sockets are ready, and their owners then read and write
 * them. */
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
    /* INFINITY without an alarm. Its timer is made at the first. */
    double alarm_at;
    int timer;
    struct watcher *timer_watcher;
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

/* Brings news at that time of clock_now(), or at an earlier one that has been set. */
void poller_set_alarm(poller *self, double when);
/* True once for each alarm that has rung. */
bool poller_take_alarm(poller *self, double now);

/* Returns the descriptor to sleep on. */
int poller_arm(poller *self);
void poller_disarm(poller *self);

/* After an error on the socket it gets every event, and the watcher has stopped. */
typedef void watcher_callback(void *user, int events);

typedef struct watcher {
    uv_poll_t handle;
    poller *poller;
    /* What it waits for: any of UV_READABLE, UV_WRITABLE and UV_DISCONNECT. */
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
