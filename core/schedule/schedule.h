/* An algorithm as data: what one rank does in one pass over a batch.
 *
 * The batch's elements are numbered as if its tensors lay end to end. A step takes a span of them
 * from its sources, reduces it if there are several, and hands the result on. It does so once for
 * each chunk. Time runs in ticks: at tick t, every step in turn works on chunk t - lag, so steps
 * with different lags form a pipeline.
 *
 * A schedule must keep these rules, which are what make bounded buffers free of deadlock:
 *
 *  - A message is received in the tick in which it is sent or in the next, unless its sender's
 *    schedule has slack.
 *  - Two ranks send and receive the messages between them in the same order.
 *  - A held result is used in its own tick or in the next. */
#ifndef SCHEDULE_SCHEDULE_H
#define SCHEDULE_SCHEDULE_H

#include "array.h"
#include "kernels/reducer.h"
#include "model/span.h"

/* The spans that a step works on: `first`, and then one every `stride` elements, up to `limit`. */
typedef struct stripe {
    span first;
    int64_t stride;
    int64_t limit;
} stripe;

typedef enum origin {
    FROM_INPUT,
    FROM_OUTPUT,
    FROM_STEP, /* The result of an earlier step, whose span covers this one's. */
    FROM_PEER
} origin;

typedef struct source {
    origin origin;
    int index; /* The step or the rank. */
    form form;
} source;

typedef struct step {
    int lag;
    stripe stripe;
    /* Ranges of the schedule's `sources`, in the order of reduction, and of its `targets`. */
    int first_source;
    int source_count;
    int first_target;
    int target_count;
    form result;
    bool to_output;
    /* A later step uses the result. */
    bool held;
    /* Work in place overwrites input that an earlier step of this tick may still be sending. Once
     * it has received everything itself, it waits for that to go. */
    bool overwrites_sent;
} step;

typedef struct schedule {
    ARRAY(step) steps;
    ARRAY(source) sources;
    ARRAY(int) targets;
    /* The steps as they run within a tick: by lag, and then as they were added. */
    ARRAY(int) order;
    /* How many ticks later still its messages may be received. It takes a buffer for each. */
    int slack;
    int64_t ticks;
    /* The elements between the newest and the oldest that any steps of one tick work on. */
    int64_t reach;
    /* Memory ran out. Building goes on harmlessly, and schedule_seal() reports it. */
    bool failed;
} schedule;

/* How many chunks of a step's result may be in use at once. */
static inline int schedule_buffers(const schedule *self)
{
    return 2 + self->slack;
}

/* Empties it, and keeps its memory. */
void schedule_reset(schedule *self);
void schedule_free(schedule *self);

/* Adds a step that has no sources or targets yet, and returns its result as a source. */
source schedule_step(schedule *self, step step);

/* These add to the newest step. */
void schedule_source(schedule *self, source from);
void schedule_target(schedule *self, int rank);

/* Gives `value` in another form, through a new step unless it has that form already. */
source schedule_convert(schedule *self, int lag, stripe stripe, source value, form form);

/* A step whose result is in the form `last_hop`. Add its sources and targets, and then call
 * schedule_end_result(). Between them, they see that it reaches the output. */
source schedule_begin_result(schedule *self, step step, form last_hop);
void schedule_end_result(schedule *self, source result);

/* Whole steps, which take a span from one place to another. */
void schedule_send(schedule *self, int lag, stripe stripe, source value, form form, int rank);
void schedule_keep(schedule *self, int lag, stripe stripe, source value);

/* Makes it ready to run. False if memory ran out on the way. */
bool schedule_seal(schedule *self);

static inline source from_input(form form)
{
    return (source){FROM_INPUT, 0, form};
}

static inline source from_output(void)
{
    return (source){FROM_OUTPUT, 0, FORM_FINAL};
}

static inline source from_peer(int rank, form form)
{
    return (source){FROM_PEER, rank, form};
}

/* Cuts `whole` into equal chunks of at most `most` elements. */
stripe stripe_over(span whole, int64_t most);

/* One of `parts` nearly equal parts of every chunk. It may be empty. */
stripe stripe_part(stripe whole, int part, int parts);

/* The same, from one of `parts` to another. */
stripe stripe_between(stripe whole, int64_t from, int64_t to, int64_t parts);

int64_t stripe_chunks(const stripe *self);

/* Its count is 0 if the stripe has no such chunk. */
static inline span stripe_at(const stripe *self, int64_t chunk)
{
    int64_t start = self->first.start + chunk * self->stride;
    int64_t left = chunk < 0 || start > self->limit ? 0 : self->limit - start;

    return (span){start, left < self->first.count ? left : self->first.count};
}

#endif
