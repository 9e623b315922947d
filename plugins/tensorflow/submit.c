#include "submit.h"

#include <pthread.h>
#include <stdlib.h>

#include "heap.h"

enum {
    /* Smaller ones gain more from being fused with each other. */
    SMALLEST_BYTES = 128 << 10,
    MOST_RUNS_SKIPPED = 1023
};

/* Ranks that do the same work reach an op within a time slice or so of each other. */
static const double skew_seconds = 4e-3;
/* Shared memory is several times as fast, so a transfer that has begun has time to end. */
static const double slowest_bytes_per_second = 1e9;

/* The handles of one submit. Waiting takes them, and they can be freed only once they are done. */
typedef struct handles {
    struct handles *next;
    int count;
    roundel_request *requests[];
} handles;

/* Those whose wait has timed out. A later submit frees them. */
static struct {
    pthread_mutex_t mutex;
    handles *first;
} overdue = {PTHREAD_MUTEX_INITIALIZER, NULL};

/* The callbacks have reported any failure. */
static bool free_if_done(handles *self)
{
    while (self->count > 0 && runtime->await(self->requests[self->count - 1], 0))
        (void)runtime->wait(self->requests[--self->count]);
    if (self->count > 0)
        return false;
    free(self);
    return true;
}

static void add_overdue(handles *self)
{
    pthread_mutex_lock(&overdue.mutex);
    self->next = overdue.first;
    overdue.first = self;
    pthread_mutex_unlock(&overdue.mutex);
}

static void free_overdue(void)
{
    pthread_mutex_lock(&overdue.mutex);
    for (handles **link = &overdue.first; *link != NULL;) {
        handles *next = (*link)->next;

        if (free_if_done(*link))
            *link = next;
        else
            link = &(*link)->next;
    }
    pthread_mutex_unlock(&overdue.mutex);
}

/* The reduce-scatters and all-gathers of a sharded step interleave differently on each rank. */
static bool is_worth_waiting_for(const roundel_op *op, size_t bytes)
{
    roundel_place place = {.struct_size = sizeof place};

    return op->collective == ROUNDEL_ALLREDUCE && bytes >= SMALLEST_BYTES &&
           op->memory == ROUNDEL_MEMORY_HOST &&
           runtime->place(op->process_set, &place) == ROUNDEL_OK && place.local_size == place.size;
}

static bool backoff_skips(wait_backoff *self)
{
    int remaining = self->remaining;

    if (remaining > 0)
        self->remaining = remaining - 1;
    return remaining > 0;
}

/* One timeout is a rank that came late. Many mean that the ranks differ in order, and then each
 * wait is time lost. */
static void backoff_note(wait_backoff *self, bool has_timed_out)
{
    int runs = self->next;

    if (has_timed_out) {
        self->remaining = runs;
        self->next = runs < MOST_RUNS_SKIPPED ? 2 * runs + 1 : runs;
    } else {
        self->next = runs / 2;
    }
}

roundel_status submit_for_kernel(const roundel_op *ops, int count, size_t bytes,
                                 wait_backoff *backoff)
{
    handles *awaited = NULL;

    free_overdue();
    if (bytes >= SMALLEST_BYTES && ops->memory == ROUNDEL_MEMORY_HOST)
        heap_keep_freed_memory();
    if (is_worth_waiting_for(ops, bytes) && !backoff_skips(backoff))
        awaited = malloc(sizeof *awaited + (size_t)count * sizeof(roundel_request *));
    if (awaited == NULL)
        return runtime->submit(NULL, ops, count, NULL, 0);

    awaited->count = count;
    double seconds = skew_seconds + (double)bytes / slowest_bytes_per_second;
    roundel_status status = runtime->submit(NULL, ops, count, awaited->requests, seconds);
    if (status != ROUNDEL_OK) {
        free(awaited);
        return status;
    }

    bool has_timed_out = !free_if_done(awaited);
    if (has_timed_out)
        add_overdue(awaited);
    backoff_note(backoff, has_timed_out);
    return ROUNDEL_OK;
}
