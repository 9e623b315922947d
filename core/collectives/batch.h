/* Requests that run together. A collective is a chain of phases, each of which does some local work
 * and fills in one pass. The next phase starts when that pass has finished.
 *
 * The thread that runs a phase also sends the heartbeats. So work that grows with a tensor goes
 * through batch_loop(), which spreads it over many turns. */
#ifndef COLLECTIVES_BATCH_H
#define COLLECTIVES_BATCH_H

#include "model/residuals.h"
#include "model/span.h"
#include "transfer/transfer.h"

typedef struct batch batch;
typedef struct served served;
typedef struct server_pool server_pool;
typedef roundel_piece piece;

/* It may leave the pass empty, and sets `next` unless it is the last. False if memory ran out. */
typedef bool phase(batch *self, pass *out);

/* It gets a loop's slices in order, and none is empty. False if memory ran out. */
typedef bool slice_body(batch *self, pass *out, span items);

/* Local work on items 0 to `count`, which may be cut between any two. */
typedef struct sliced_loop {
    slice_body *body;
    int64_t count;
    /* About how much memory one item touches. */
    size_t item_bytes;
    /* The rest of the phase, or NULL. */
    phase *then;
    /* For those two. */
    void *context;
    int64_t done;
} sliced_loop;

typedef struct allocation {
    char *data;
    /* 0 if it is from the heap. */
    size_t mapped_bytes;
} allocation;

/* A call that may have to be repeated. It gives 1, 0 or -1, as a transport's run() does. */
typedef int pending_call(batch *self, roundel_fault *fault);

/* What the collectives leave to whoever began the batch. Each is false if memory ran out. */
typedef struct batch_hooks {
    /* If set, it moves the tensors in place of a schedule. The tables last as long as the batch. */
    bool (*move)(batch *self, roundel_collective collective, const piece *inputs,
                 const piece *outputs, size_t width);
    /* If set, it says where to write a result that belongs at `place`, which may have no data. */
    bool (*place_result)(batch *self, request *owner, piece place, char **out);
    /* For those, and for the phases and calls of whoever set them. */
    void *context;
} batch_hooks;

struct batch {
    const topology *topology;
    const kernel_set *kernels;
    algorithm algorithm;
    size_t tick_bytes;
    int64_t hop_bytes;
    bool is_oversubscribed;
    /* Nothing is sent from an output, and so none is read again. */
    bool stays_in_shared_memory;
    residual_table *residuals;
    /* NULL unless the lane's requests were matched. */
    struct arena *arena;
    /* NULL if the lane has no servers. */
    served *served;

    request_queue requests;
    size_t length;
    const team *team;
    phase *next;
    /* It runs when there is no next. */
    phase *last;
    /* It has to be done before the pass begins or, with the flag, before the next phase. */
    pending_call *pending_call;
    bool call_runs_beside_pass;
    batch_hooks hooks;
    /* For the phases to share. */
    void *state;
    sliced_loop loop;
    ARRAY(allocation) allocations;
    size_t mapped_bytes;
};

#define EACH_REQUEST(self)                                                                         \
    for (request *each = (self)->requests.head; each != NULL; each = each->next)

/* `requests` has been filled. */
void batch_begin(batch *self, phase *first);
/* Moves the requests to `out`, and frees what the phases allocated. */
void batch_end(batch *self, request_queue *out);
void batch_free(batch *self);

/* Runs the first slice, and goes straight on to `then` if that was all. A phase ends with this. */
bool batch_loop(batch *self, pass *out, sliced_loop loop);

/* For a loop's body: the slice that it has is the last. */
static inline void batch_break_loop(batch *self)
{
    self->loop.count = self->loop.done;
}

/* Whether the phase has stopped within a loop. Its pass cannot begin until batch_resume(), which
 * runs one more slice, has brought the phase to its end. */
static inline bool batch_is_paused(const batch *self)
{
    return self->loop.done < self->loop.count;
}

phase batch_resume;

/* Gives back one slice of the large allocations, once the last phase is over. */
void batch_unmap_slice(batch *self);

static inline const op_params *batch_params(const batch *self)
{
    return &self->requests.head->signature.params;
}

/* An ordinary store first reads its line from memory, which adds half to the traffic of an output
 * that is too large to stay in the caches. */
static inline bool batch_output_is_cold(const batch *self, int64_t bytes)
{
    return bytes >= 4 << 20 && self->stays_in_shared_memory;
}

/* Zeroed memory that lasts as long as the batch. NULL if there is none. */
void *batch_allocate(batch *self, int64_t count, size_t item_bytes);

/* Each tensor begins at a whole unit, so that fusion changes no block of an int8 wire. */
static inline int64_t batch_padded(const batch *self, int64_t bytes)
{
    const op_params *params = batch_params(self);

    return params->wire_dtype == ROUNDEL_INT8 ? ROUND_UP(bytes, op_params_unit(params)) : bytes;
}

/* Adds those bytes of a request's residual to the pass, which has the rest of it by the same call
 * for every request. False if memory ran out. */
bool batch_add_residual(batch *self, pass *out, int64_t position, request *owner, span bytes);

typedef struct result_form {
    roundel_result result;
    int64_t rows;
    /* What an output that the caller gave is meant for. */
    int64_t expected_rows;
    /* Whether the input may overlap the result, and at which of the result's rows it then begins.
     */
    bool works_in_place;
    int64_t input_row;
} result_form;

/* Memory for a result: from the request's allocator, or its own output. If that will not do, the
 * request fails, and it gets the batch's own memory, so that the other ranks are not held up. False
 * if there is none. */
bool batch_result(batch *self, request *owner, result_form form, char **out);

/* `bytes` further on, in memory that may be missing. */
static inline void *offset_by(const void *memory, int64_t bytes)
{
    return memory != NULL ? (char *)memory + bytes : NULL;
}

#endif
