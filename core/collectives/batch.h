/* Requests that run together. A collective is a chain of phases, each of which does some local work
 * and fills in one pass. The next phase starts when that pass has finished. */
#ifndef COLLECTIVES_BATCH_H
#define COLLECTIVES_BATCH_H

#include "lane/transfer.h"
#include "model/request.h"

typedef struct batch batch;

/* It may leave the pass empty, and sets `next` unless it is the last. False if memory ran out. */
typedef bool phase(batch *self, pass *out);

struct batch {
    const roster *roster;
    const kernel_set *kernels;
    algorithm algorithm;
    size_t tick_bytes;

    request_queue requests;
    size_t length;
    const team *team;
    phase *next;
    /* For the phases to share. */
    void *state;
    ARRAY(void *) allocations;
};

#define EACH_REQUEST(self)                                                                         \
    for (request *each = (self)->requests.head; each != NULL; each = each->next)

/* `requests` has been filled. */
void batch_begin(batch *self, phase *first);
/* Moves the requests to `out`, and frees what the phases allocated. */
void batch_end(batch *self, request_queue *out);
void batch_free(batch *self);

static inline const treatment *batch_treatment(const batch *self)
{
    return &self->requests.head->signature.treatment;
}

/* Zeroed memory that lasts as long as the batch. NULL if there is none. */
void *batch_allocate(batch *self, int64_t count, size_t item_bytes);

/* Memory for a result with that many rows: from the request's allocator, or its own output if that
 * is meant for `expected_rows`. Otherwise the request fails, and the batch provides the memory so
 * that the other ranks are not held up. NULL if even that is impossible. */
char *batch_result(batch *self, request *owner, roundel_result result, int64_t rows,
                   int64_t expected_rows);

#endif
