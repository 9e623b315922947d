/* One operation on this rank, from its submission to its result. */
#ifndef MODEL_REQUEST_H
#define MODEL_REQUEST_H

#include <stdatomic.h>

#include "signature.h"
#include "text.h"

/* What matches an operation with the other ranks'. */
typedef struct key {
    const char *name; /* Ends in a zero byte. */
    size_t length;
    uint64_t ordinal; /* For an empty name: 1 for this rank's first such operation, and so on. */
} key;

typedef struct roundel_request request;

struct roundel_request {
    /* A request is in one queue at a time, which shows how far it has come. */
    request *next;

    key key;
    signature signature;
    int64_t count;
    const void *input;
    void *output;

    /* Negotiation's record of the key, while the name counts as pending. */
    struct name *name;
    /* Set on the first request of a batch. The rest follow it in the queue. */
    size_t batch_length;
    algorithm algorithm;

    roundel_status status;
    char *message;
    roundel_callback callback;
    void *user;
    /* The group, for a request whose caller has a handle. Without one, it is freed when done. */
    roundel_group *group;
    /* Once this is set, only the caller touches the request. */
    atomic_bool done;
};

typedef struct request_queue {
    request *head;
    request *tail;
} request_queue;

static inline void queue_push(request_queue *queue, request *item)
{
    item->next = NULL;
    *(queue->head != NULL ? &queue->tail->next : &queue->head) = item;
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

/* Moves all of `from` to the end of `to`. */
static inline void queue_splice(request_queue *to, request_queue *from)
{
    if (from->head == NULL)
        return;
    *(to->head != NULL ? &to->tail->next : &to->head) = from->head;
    to->tail = from->tail;
    from->head = NULL;
}

static inline int64_t request_bytes(const request *self)
{
    return self->count * (int64_t)dtype_bytes(self->signature.treatment.dtype);
}

/* Adds `allreduce "loss"` or `unnamed barrier #3`. `collective` is 0 if it is in doubt. */
void describe_operation(text *out, roundel_collective collective, const key *key);

/* Records a failure. The first puts the operation's description before `cause`. */
void request_fail(request *self, roundel_status status, const char *cause);
void request_fail_verbatim(request *self, roundel_status status, const char *message);

/* "" on success. */
const char *request_message(const request *self);

#endif
