/* What a thread does while it holds the engine. The engine has no clock and no thread, so this
 * brings it the time, and takes its completions, its trace and its status to those who wait for
 * them. */
#ifndef PROGRESS_EVENT_LOOP_H
#define PROGRESS_EVENT_LOOP_H

#include "completion.h"
#include "status_server.h"
#include "step_counter.h"
#include "trace/timeline.h"
#include "wait_set.h"

typedef struct event_loop {
    engine *engine;
    timeline *timeline;
    completion completion;
    status_server status_server;
    step_counter steps;

    /* The latest reading of the clock. */
    double now;
    double last_tick;
    double next_tick;
    int turns_until_clock;
    double parent_lost_at;

    /* The links have been told that a sleep is coming. */
    bool is_armed;
    /* Work has moved since the last sleep. */
    bool expects_more;
    /* When the first sleep after such work began. */
    double quiet_since;

    /* How many threads make this rank count as blocked. Each sets the flag, and a tick clears it.
     */
    atomic_int blocked_threads;
    atomic_bool has_waited;
    /* Any thread may read these. The first is set before any request fails of the group's end. */
    atomic_bool has_ended;
    atomic_bool has_shut_down;
} event_loop;

typedef struct turn_result {
    bool has_moved;
    /* Something that a thread may be waiting for is done. */
    bool has_completed;
} turn_result;

/* `self` must not move afterwards. `blocked_lock` is as for completion_init(). */
void event_loop_init(event_loop *self, engine *engine, timeline *timeline,
                     pthread_mutex_t *blocked_lock);
void event_loop_free(event_loop *self);

turn_result event_loop_turn(event_loop *self, bool has_waiters);

/* Says what to sleep on. A sleep may begin only after one more turn in which nothing has moved. */
void event_loop_arm(event_loop *self, wait_set *out);
void event_loop_disarm(event_loop *self);

#endif
