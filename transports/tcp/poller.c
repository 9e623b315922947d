#include "poller.h"

#include <math.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "clock.h"
#include "descriptor.h"

enum {
    /* While some sockets are read directly, the others are still looked at this often. */
    POLLS_PER_RUN = 8,
    /* What a loop opens, with libuv's one-time set-up, and the three standard streams. */
    LOOP_DESCRIPTORS = 9
};

/* libuv aborts if it runs out of descriptors at the wrong moment, or is given the number of a
 * standard stream that the program has closed. So this tries first, and holds those numbers. */
bool poller_open(poller *self)
{
    int trials[LOOP_DESCRIPTORS];
    int code = 0;

    *self = (poller){.alarm_at = INFINITY, .timer = -1};
    for (int i = 0; i < LOOP_DESCRIPTORS; i++) {
        trials[i] = eventfd(0, EFD_CLOEXEC);
        code = trials[i] < 0 ? errno : code;
    }
    for (int i = 0; i < LOOP_DESCRIPTORS; i++) {
        if (trials[i] > STDERR_FILENO)
            descriptor_close(&trials[i]);
    }
    if (code == 0)
        code = -uv_loop_init(&self->loop);
    for (int i = 0; i < LOOP_DESCRIPTORS; i++)
        descriptor_close(&trials[i]);
    errno = code;
    return code == 0;
}

void poller_close(poller *self)
{
    watcher_close(self->timer_watcher);
    descriptor_close(&self->timer);
    uv_run(&self->loop, UV_RUN_DEFAULT);
    /* libuv closes with a raw system call, which ThreadSanitizer does not see. The lock orders the
     * loop's last use of a descriptor before another thread's use of the same number. */
    descriptor_hold_forks();
    uv_loop_close(&self->loop);
    (void)descriptor_allow_forks(-1);
}

bool poller_run(poller *self)
{
    bool skips = self->can_skip && !self->is_armed && ++self->polls % POLLS_PER_RUN != 0;

    self->has_news = false;
    self->can_skip = false;
    if (!skips)
        uv_run(&self->loop, UV_RUN_NOWAIT);
    return self->has_news;
}

static void on_timer(void *user, int events)
{
    poller *self = user;
    uint64_t expiries;

    (void)events;
    (void)!read(self->timer, &expiries, sizeof expiries);
    poller_note_news(self);
}

/* libuv's own timers do not wake the descriptor that the core sleeps on. Without the means for this
 * one, the alarm is still taken at the next heartbeat. */
void poller_set_alarm(poller *self, double when)
{
    if (when >= self->alarm_at)
        return;
    self->alarm_at = when;
    if (self->timer < 0)
        self->timer = DESCRIPTOR_FOR_THIS_PROCESS(
            timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    if (self->timer >= 0 && self->timer_watcher == NULL)
        self->timer_watcher = watcher_new(self, self->timer, UV_READABLE, on_timer, self);
    (void)timerfd_settime(self->timer, TFD_TIMER_ABSTIME,
                          &(struct itimerspec){.it_value = clock_span(when + 1e-6)}, NULL);
}

bool poller_take_alarm(poller *self, double now)
{
    if (now < self->alarm_at)
        return false;
    self->alarm_at = INFINITY;
    return true;
}

int poller_arm(poller *self)
{
    self->is_armed = true;
    return uv_backend_fd(&self->loop);
}

void poller_disarm(poller *self)
{
    self->is_armed = false;
}

static void on_ready(uv_poll_t *handle, int status, int events)
{
    watcher *self = handle->data;

    /* The next call on the socket will say what is wrong. */
    if (status < 0) {
        self->events = 0;
        events = UV_READABLE | UV_WRITABLE | UV_DISCONNECT;
        poller_note_news(self->poller);
    }
    self->callback(self->user, events);
}

void watcher_set_events(watcher *self, int events)
{
    if (events != self->events)
        uv_poll_start(&self->handle, events, on_ready);
    self->events = events;
}

watcher *watcher_new(poller *poller, int descriptor, int events, watcher_callback *callback,
                     void *user)
{
    watcher *self = calloc(1, sizeof *self);
    int code = self != NULL ? -uv_poll_init(&poller->loop, &self->handle, descriptor) : ENOMEM;

    if (code != 0) {
        free(self);
        errno = code;
        return NULL;
    }
    self->handle.data = self;
    self->poller = poller;
    self->callback = callback;
    self->user = user;
    watcher_set_events(self, events);
    return self;
}

static void on_closed(uv_handle_t *handle)
{
    free(handle->data);
}

void watcher_close(watcher *self)
{
    int code = errno;

    if (self != NULL)
        uv_close((uv_handle_t *)&self->handle, on_closed);
    errno = code;
}
