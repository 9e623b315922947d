/* Shares the engine between the coordinator thread and the threads that wait for requests.
 *
 * A waiter takes the engine and drives it itself, so a blocking call costs no hand-off between
 * threads. The coordinator drives it when nobody waits, and sleeps on the links when there is
 * nothing to do. Any thread may make the calls between the start and progress_free(). */
#ifndef PROGRESS_PROGRESS_H
#define PROGRESS_PROGRESS_H

#include "cores.h"
#include "engine/engine.h"
#include "step_counter.h"
#include "trace/timeline.h"

typedef struct progress progress;

/* The engine and the timeline outlive it. A failure leaves nothing to free. */
roundel_status progress_start(engine *engine, timeline *timeline, core_supply cores, progress **out,
                              roundel_fault *fault);

/* Takes one op group, unless a shutdown has begun. With `seconds` above zero, it goes on to wait
 * for the last request. In both, a time limit counts only while there is nothing to do. */
bool progress_submit(progress *self, request_queue *ops, double seconds);
void progress_wait(progress *self, const request *awaited, double seconds);

/* The rank does not count as blocked meanwhile, for the watchdog or in the timeline. */
void progress_wait_in_background(progress *self, const request *awaited, double seconds);

void progress_set_stall_timeout(progress *self, double seconds);

/* Sees that the engine gets a turn soon. It is a timeline_waker. */
void progress_wake(void *self);

/* Ends the group, and returns once every request has completed and the links are closed. */
roundel_status progress_shut_down(progress *self, roundel_fault *fault);

/* Ends the coordinator, after a shutdown. Other threads may still be leaving a wait. */
void progress_stop(progress *self);
/* NULL is ignored. */
void progress_free(progress *self);

void progress_note_step(progress *self, step_sign sign);

/* All but `struct_size`. */
roundel_counters progress_read_counters(const progress *self);

/* Why the group has ended, or NULL while it runs. The flag tells only whether it has. */
const roundel_fault *progress_cause_of_end(const progress *self);
const atomic_bool *progress_end_flag(const progress *self);

#endif
