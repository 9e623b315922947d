/* Chooses which of this host's processes get a signal that asks the job to stop, and when.
 *
 * A rank must be able to save, so its children, such as a data loader's workers, get nothing while
 * it lives. But the rank may only be a wrapper around the trainer, so the signal also goes to:
 *
 *   - the commands that a wrapper is running, at once
 *   - whatever loses its parent, and so becomes the caller's child
 *   - a filter such as tee, once its input has ended, so that a pipeline stops from left to right
 *   - daemons, once all that got the signal has ended
 *
 * No process gets it twice. The caller must be a subreaper. */
#ifndef CLI_RUN_STOP_REQUEST_H
#define CLI_RUN_STOP_REQUEST_H

#include "processes.h"

typedef struct deferred_process {
    pid_t id;
    bool is_filter;
    int polls_without_input;
} deferred_process;

/* Its fields are private to stop_request.c. */
typedef struct stop_request {
    int number;
    id_list signalled;
    ARRAY(deferred_process) deferred;
    int idle_polls;
} stop_request;

/* Begins a request in a struct that is all zeros or has been freed. It signals the ranks with those
 * ids, and needs no /proc for that. */
void stop_request_send(stop_request *self, int number, const id_list *ranks);

/* Signals the processes whose turn has come. To stop everything, call it right after sending, and
 * then a few times a second. `excluded` has the caller's children that are no part of the job. */
void stop_request_poll(stop_request *self, const id_list *excluded);

void stop_request_free(stop_request *self);

#endif
