/* One operation on this rank, from its submission to its result. */
#ifndef MODEL_REQUEST_H
#define MODEL_REQUEST_H

#include <stdatomic.h>

#include "callback.h"
#include "device_state.h"
#include "signature.h"
#include "team.h"

/* The ranks among which operations match: a process set's id, or a sender and a receiver. */
typedef uint64_t scope_id;

#define SCOPE_PAIRS ((scope_id)1 << 32)

static inline scope_id scope_of_pair(int sender, int receiver)
{
    return SCOPE_PAIRS + (scope_id)sender * ROUNDEL_MAX_RANKS + (scope_id)receiver;
}

static inline int pair_sender(scope_id pair)
{
    return (int)((pair - SCOPE_PAIRS) / ROUNDEL_MAX_RANKS);
}

static inline int pair_receiver(scope_id pair)
{
    return (int)(pair % ROUNDEL_MAX_RANKS);
}

/* What matches an operation with the other ranks'. */
typedef struct key {
    scope_id scope;
    const char *name; /* Ends in a zero byte. */
    size_t length;
    /* For an empty name: 1 for this rank's first such operation in the scope, and so on. */
    uint64_t ordinal;
} key;

bool key_starts_with(const key *self, const char *prefix);

/* The ordinal of a change to the process sets, of which there is one at a time. */
#define ORDINAL_OF_SET_CHANGE UINT64_MAX

/* Each kind of lane has a channel of its own. */
typedef enum lane_kind {
    LANE_BULK,
    LANE_URGENT,
    LANE_ORDERED,
    /* Sends and receives. There are several of these lanes, and one of each other kind. */
    LANE_PAIR,
    LANE_COUNT
} lane_kind;

enum {
    MAX_PAIR_LANES = 16
};

/* For an operation that is negotiated. A device's work has to be in one order on all ranks, so it
 * never overtakes. */
static inline lane_kind lane_for(const op_params *params)
{
    if (params->memory != ROUNDEL_MEMORY_HOST)
        return LANE_BULK;
    if (params->priority > 0)
        return LANE_URGENT;
    return params->collective == ROUNDEL_SEND || params->collective == ROUNDEL_RECEIVE ? LANE_PAIR
                                                                                       : LANE_BULK;
}

/* What has happened to a request. The times are for the timeline, and mean nothing without
 * `submitted`. */
typedef struct history {
    double submitted;
    double planned;
    double started;
    /* On the first of a batch: what the batch sent. */
    uint64_t sent_bytes;
    uint64_t network_bytes;
    /* How long the sequencer kept it once all ranks were ready. */
    float sequencing;
    bool came_last;
    /* As OPERATION_ZERO_ROWS in a trace event. */
    unsigned char zero_rows;
    /* The number of the lane that ran it. */
    unsigned char lane;
} history;

typedef struct roundel_request request;

struct roundel_request {
    /* A request is in one queue at a time, which shows how far it has come. */
    request *next;
    /* On the first of several that go together, how many they are: those of a grouped submit until
     * it is planned, and then all that the sequencer has fused with it. */
    size_t group_length;

    key key;
    signature signature;
    int64_t count;
    const void *input;
    void *output;
    roundel_allocator allocate;
    const int64_t *splits;
    int split_count;
    int64_t *received_splits;
    const int64_t *indices;
    /* How many come before the first that is outside the table. The submitting thread counts them,
     * since that takes too long for a turn of the engine. */
    int64_t valid_indices;
    int64_t error_feedback;
    /* Where the tensor lies in the arena, or 0. Once it is matched, 0 unless all ranks' do. */
    uint64_t arena_place;
    /* While its batch runs. */
    struct residual *residual;
    device_state device;
    bool ordered;
    bool blocking;
    /* It stands in for this rank, which has joined. It has no buffers and no caller. */
    bool is_placeholder;

    /* What negotiation holds for it until it completes. */
    struct name *name;
    struct scope *scope;
    const team *team;
    /* On the first of an op group: its entry in the op tracker. */
    struct {
        request *earlier;
        request *later;
        double since;
        bool is_listed;
        bool awaits_response;
    } entry;
    /* Of an op group's names and signatures, if the ranks compare them without the sequencer. */
    uint64_t digest;
    history history;

    roundel_status status;
    char *message;
    roundel_callback callback;
    void *user;
    /* The group, for a request whose caller has a handle. Without one, it is freed when done. */
    roundel_group *group;
    /* Once this is set, only the caller touches the request. */
    atomic_bool done;
    /* NULL if it has an allocation to itself. */
    struct request_block *block;
};

/* A copy on the heap that has its own shape and name. NULL if memory ran out. */
request *request_clone(const request *borrowed);

/* One allocation for the requests of a submit, in which they are written just once. */
typedef struct request_block {
    /* One for each request that is in use, and one for whoever is filling it. */
    atomic_size_t references;
    char *next;
} request_block;

/* What a request takes up, with a shape and a name of at most those lengths. */
static inline size_t request_footprint(size_t dimensions, size_t name_length)
{
    return sizeof(request) + (dimensions + 1 + name_length / sizeof(int64_t)) * sizeof(int64_t);
}

/* `bytes` is the sum of the footprints. NULL if memory ran out. */
request_block *request_block_new(size_t bytes);

/* Where to write the next request. Until it is kept, its shape and name may be borrowed. */
static inline request *request_block_next(const request_block *self)
{
    return (request *)(void *)self->next;
}

request *request_block_keep(request_block *self);
void request_block_release(request_block *self);

/* For either kind. It leaves the message alone. */
void request_free(request *self);

typedef struct request_queue {
    request *head;
    request *tail;
} request_queue;

static inline void queue_push(request_queue *queue, request *item)
{
    item->next = NULL;
    if (queue->head != NULL)
        queue->tail->next = item;
    else
        queue->head = item;
    queue->tail = item;
}

/* NULL if it is empty. */
static inline request *queue_pop(request_queue *queue)
{
    request *item = queue->head;

    if (item != NULL)
        queue->head = item->next;
    return item;
}

/* Takes the first request and those that go with it. The queue is not empty. */
static inline request_queue queue_pop_group(request_queue *queue)
{
    request_queue group = {queue->head, queue->head};

    for (size_t left = group.head->group_length; left > 1; left--)
        group.tail = group.tail->next;
    queue->head = group.tail->next;
    group.tail->next = NULL;
    return group;
}

/* Moves all of `from` to the end of `to`. */
static inline void queue_splice(request_queue *to, request_queue *from)
{
    if (from->head == NULL)
        return;
    if (to->head != NULL)
        to->tail->next = from->head;
    else
        to->head = from->head;
    to->tail = from->tail;
    from->head = NULL;
}

static inline int64_t request_bytes(const request *self)
{
    return self->count * (int64_t)dtype_bytes(self->signature.params.dtype);
}

/* Whether it is an all-reduce by itself that combines its input's bytes as they are. */
static inline bool request_is_plain_allreduce(const request *self)
{
    const op_params *params = &self->signature.params;

    return self->group_length == 1 && params->collective == ROUNDEL_ALLREDUCE && self->count > 0 &&
           !self->is_placeholder && params->memory == ROUNDEL_MEMORY_HOST &&
           params->reduction != ROUNDEL_ADASUM && params->wire_dtype == 0 &&
           params->prescale == 1 && !params->skips_zero_rows;
}

/* Adds `allreduce "loss"` or `unnamed barrier #3`. `collective` is 0 if it is in doubt. */
void describe_operation(text *out, roundel_collective collective, const key *key);

/* Records a failure. The first puts the operation's description before `cause`. */
void request_fail(request *self, roundel_status status, const char *cause);
void request_fail_verbatim(request *self, roundel_status status, const char *message);

/* "" on success. The second is for a failure, and leaves out the "roundel: ". */
const char *request_message(const request *self);
const char *request_reason(const request *self);

/* Calls the request's own functions. While one runs, this thread counts as inside a callback. */
void request_call_back(const request *self);
void *request_allocate(const request *self, roundel_result result, const int64_t *shape,
                       int dimensions, size_t bytes);

#endif
