#include "in_flight.h"

#include <stdlib.h>

#include "clock.h"

struct task_events {
    task_events *next;
    CUevent begun;
    CUevent ended;
    int64_t number;
};

void in_flight_init(in_flight *self)
{
    *self = (in_flight){.mutex = PTHREAD_MUTEX_INITIALIZER};
}

static void free_list(task_events *first)
{
    while (first != NULL) {
        task_events *next = first->next;

        if (first->begun != NULL)
            (void)cuda.cuEventDestroy(first->begun);
        if (first->ended != NULL)
            (void)cuda.cuEventDestroy(first->ended);
        free(first);
        first = next;
    }
}

void in_flight_free(in_flight *self)
{
    free_list(self->oldest);
    free_list(self->launching);
    free_list(self->spare);
}

/* Returns NULL with a fault. */
static task_events *take_events(in_flight *self, roundel_fault *fault)
{
    task_events *task = self->spare;

    if (task != NULL) {
        self->spare = task->next;
        task->next = NULL;
        return task;
    }
    task = calloc(1, sizeof *task);
    if (task == NULL) {
        (void)fail_no_memory(fault);
        return NULL;
    }
    if (CUDA(fault, cuEventCreate, &task->begun, DRIVER_EVENT_DISABLE_TIMING) != ROUNDEL_OK ||
        CUDA(fault, cuEventCreate, &task->ended, DRIVER_EVENT_DISABLE_TIMING) != ROUNDEL_OK) {
        free_list(task);
        return NULL;
    }
    return task;
}

roundel_status in_flight_begin(in_flight *self, CUstream stream, roundel_fault *fault)
{
    if (self->launching == NULL)
        self->launching = take_events(self, fault);
    if (self->launching == NULL)
        return fault->status;
    return CUDA(fault, cuEventRecord, self->launching->begun, stream);
}

roundel_status in_flight_end(in_flight *self, CUstream stream, roundel_fault *fault)
{
    task_events *task = self->launching;

    if (CUDA(fault, cuEventRecord, task->ended, stream) != ROUNDEL_OK)
        return fault->status;
    self->launching = NULL;
    if (self->oldest == NULL)
        self->oldest_since = clock_now();

    pthread_mutex_lock(&self->mutex);
    task->number = ++self->launched;
    if (self->oldest == NULL)
        self->oldest = task;
    else
        self->newest->next = task;
    self->newest = task;
    pthread_mutex_unlock(&self->mutex);
    return ROUNDEL_OK;
}

/* Both counts only grow, so reading them in this order needs no lock. */
bool in_flight_is_empty(const in_flight *self)
{
    int64_t finished = self->finished;

    return finished == self->launched;
}

int64_t in_flight_finished_count(const in_flight *self)
{
    return self->finished;
}

roundel_status in_flight_make_stream_wait(in_flight *self, CUstream stream, int64_t number,
                                          roundel_fault *fault)
{
    roundel_status status = ROUNDEL_OK;

    pthread_mutex_lock(&self->mutex);
    const task_events *task = self->oldest;
    while (task != NULL && task->number < number)
        task = task->next;
    if (task != NULL && task->number == number)
        status = CUDA(fault, cuStreamWaitEvent, stream, task->ended, 0);
    pthread_mutex_unlock(&self->mutex);
    return status;
}

cuda_result in_flight_query(const in_flight *self)
{
    return cuda.cuEventQuery(self->oldest->ended);
}

double in_flight_seconds_running(in_flight *self, double now)
{
    if (self->begun_at == 0 && cuda.cuEventQuery(self->oldest->begun) == DRIVER_SUCCESS)
        self->begun_at = now;
    return self->begun_at != 0 ? now - self->begun_at : 0;
}

double in_flight_poll_interval(const in_flight *self)
{
    return cuda_poll_interval(self->begun_at != 0 ? self->begun_at : self->oldest_since);
}

void in_flight_retire(in_flight *self)
{
    task_events *task = self->oldest;

    pthread_mutex_lock(&self->mutex);
    self->oldest = task->next;
    self->finished = task->number;
    pthread_mutex_unlock(&self->mutex);

    task->next = self->spare;
    self->spare = task;
    self->oldest_since = clock_now();
    self->begun_at = 0;
}
