#include "timeline.h"

bool timeline_init(timeline *self, control *control, const options *options)
{
    *self = (timeline){
        .recorder = RECORDER_INIT, .options = options, .mutex = PTHREAD_MUTEX_INITIALIZER};
    return collector_init(&self->collector, control, &self->recorder);
}

void timeline_free(timeline *self)
{
    /* One is left only if the group could not start. */
    if (self->writer != NULL) {
        trace_writer_end(self->writer);
        trace_writer_join(self->writer);
    }
    collector_free(&self->collector);
    recorder_free(&self->recorder);
}

static roundel_status start_writer(timeline *self, const char *path, roundel_fault *fault)
{
    const topology *topology = self->collector.control->tree.topology;

    if (self->is_closed)
        return fail(fault, ROUNDEL_ERROR_SHUTDOWN, "this rank is shutting down");
    if (self->writer != NULL)
        return fail(fault, ROUNDEL_ERROR_INVALID, "a timeline is on already; stop it first");
    if (trace_writer_start(path, topology, self->options, &self->writer, fault) != ROUNDEL_OK)
        return fault->status;
    collector_ask_to_start(&self->collector, self->writer);
    return ROUNDEL_OK;
}

roundel_status timeline_start_at_once(timeline *self, roundel_fault *fault)
{
    if (control_parent(self->collector.control) == NULL &&
        start_writer(self, self->options->timeline, fault) != ROUNDEL_OK)
        return fault->status;
    collector_start_at_once(&self->collector);
    return ROUNDEL_OK;
}

roundel_status timeline_start(timeline *self, const char *path, timeline_waker *wake, void *user,
                              roundel_fault *fault)
{
    pthread_mutex_lock(&self->mutex);
    roundel_status status = start_writer(self, path, fault);
    if (status == ROUNDEL_OK)
        wake(user);
    pthread_mutex_unlock(&self->mutex);
    return status;
}

void timeline_stop(timeline *self, timeline_waker *wake, void *user)
{
    pthread_mutex_lock(&self->mutex);
    if (self->writer != NULL) {
        collector_ask_to_stop(&self->collector);
        wake(user);
        trace_writer_join(self->writer);
    }
    self->writer = NULL;
    pthread_mutex_unlock(&self->mutex);
}

void timeline_close(timeline *self, timeline_waker *wake, void *user)
{
    pthread_mutex_lock(&self->mutex);
    self->is_closed = true;
    pthread_mutex_unlock(&self->mutex);
    timeline_stop(self, wake, user);
}
