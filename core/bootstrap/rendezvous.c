#include "rendezvous.h"

#include <stdlib.h>
#include <string.h>

#include "admission.h"
#include "blocking.h"
#include "clock.h"
#include "descriptor.h"

static roundel_status form_star(rendezvous *self, roundel_fault *fault)
{
    self->sockets = malloc((size_t)self->size * sizeof(int));
    if (self->sockets == NULL)
        return fail_no_memory(fault);
    for (int rank = 0; rank < self->size; rank++)
        self->sockets[rank] = -1;

    if (self->size == 1)
        return ROUNDEL_OK;
    return self->rank == 0 ? admit_ranks(self, fault) : seek_admission(self, fault);
}

roundel_status rendezvous_open(rendezvous *self, const launch *launch, store *store,
                               const options *options, roundel_fault *fault)
{
    *self = (rendezvous){.rank = launch->rank,
                         .size = launch->size,
                         .timeout = options->start_timeout,
                         .venue = {.launch = launch, .options = options, .store = store}};

    roundel_status status = form_star(self, fault);
    if (store != NULL && store->close != NULL)
        store->close(store);
    self->venue.store = NULL;
    return status;
}

void rendezvous_close(rendezvous *self)
{
    for (int rank = 0; self->sockets != NULL && rank < self->size; rank++)
        descriptor_close(&self->sockets[rank]);
    free(self->sockets);
}

roundel_status rendezvous_lose(rendezvous *self, int rank, roundel_fault *fault)
{
    int code = errno;
    text out = TEXT_IN(fault->message);

    text_add(&out, "lost %s while the job was forming",
             topology_label(self->topology, rank).string);
    text_add_errno(&out, code);
    self->broken = true;
    return fault->status = ROUNDEL_ERROR_PEER_LOST;
}

static roundel_status collect(rendezvous *self, roundel_status result, size_t bytes, char *records,
                              roundel_fault *fault)
{
    double deadline = clock_now() + self->timeout;
    roundel_fault theirs;

    for (int rank = 1; rank < self->size; rank++) {
        int socket = self->sockets[rank];

        if (!receive_response(socket, &theirs, deadline) ||
            (bytes > 0 && !receive_all(socket, records + (size_t)rank * bytes, bytes, deadline)))
            return rendezvous_lose(self, rank, fault);
        if (result == ROUNDEL_OK && theirs.status != ROUNDEL_OK) {
            *fault = theirs;
            result = theirs.status;
        }
    }
    return result;
}

static roundel_status lead(rendezvous *self, roundel_status result, size_t bytes, char *records,
                           roundel_fault *fault)
{
    result = collect(self, result, bytes, records, fault);

    /* A rank that has gone meanwhile is found by the next exchange, or by its links. */
    double deadline = clock_now() + self->timeout;
    for (int rank = 1; rank < self->size; rank++) {
        if (send_response(self->sockets[rank], result, fault, deadline) && result == ROUNDEL_OK)
            send_all(self->sockets[rank], records, bytes * (size_t)self->size, deadline);
    }
    return result;
}

static roundel_status follow(rendezvous *self, roundel_status result, const void *record,
                             size_t bytes, void *records, roundel_fault *fault)
{
    /* Longer than rank 0 waits, since it knows whom to blame. */
    double deadline = clock_now() + 2 * self->timeout;
    int socket = self->sockets[0];

    /* If rank 0 has given up, sending fails, and its reason is there to be read. */
    if (send_response(socket, result, fault, deadline))
        send_all(socket, record, bytes, deadline);
    if (!receive_response(socket, fault, deadline) ||
        (fault->status == ROUNDEL_OK &&
         !receive_all(socket, records, bytes * (size_t)self->size, deadline)))
        return rendezvous_lose(self, 0, fault);

    self->broken = fault->status == ROUNDEL_ERROR_PEER_LOST;
    return fault->status;
}

static roundel_status share(rendezvous *self, const void *record, size_t bytes, void *records,
                            roundel_fault *fault)
{
    self->broken =
        self->meeting_transport->share(self->meeting, record, bytes, records, fault) != ROUNDEL_OK;
    return self->broken ? fault->status : ROUNDEL_OK;
}

static roundel_status share_faults(rendezvous *self, int culprit, roundel_fault *fault)
{
    roundel_fault *all = calloc((size_t)self->size, sizeof *all);
    roundel_fault own = self->rank == culprit ? *fault : (roundel_fault){0};

    self->broken = all == NULL;
    if (all == NULL)
        return fail_no_memory(fault);
    if (share(self, &own, sizeof own, all, fault) == ROUNDEL_OK)
        *fault = all[culprit];
    free(all);
    return fault->status;
}

static roundel_status exchange_in_meeting(rendezvous *self, roundel_status result,
                                          const void *record, size_t bytes, void *records,
                                          roundel_fault *fault)
{
    char *failures = calloc((size_t)self->size, 1);
    char failed = (char)(result != ROUNDEL_OK);

    self->broken = failures == NULL;
    if (failures == NULL)
        return fail_no_memory(fault);

    roundel_status status = share(self, &failed, 1, failures, fault);
    const char *first = memchr(failures, true, (size_t)self->size);
    if (status == ROUNDEL_OK && first != NULL)
        status = share_faults(self, (int)(first - failures), fault);
    else if (status == ROUNDEL_OK && bytes > 0)
        status = share(self, record, bytes, records, fault);
    free(failures);
    return status;
}

roundel_status rendezvous_exchange(rendezvous *self, roundel_status result, const void *record,
                                   size_t bytes, void *records, roundel_fault *fault)
{
    if (result != ROUNDEL_OK)
        fault_set(fault, result, "%s: %s", topology_label(self->topology, self->rank).string,
                  fault->message);
    if (self->meeting != NULL)
        return exchange_in_meeting(self, result, record, bytes, records, fault);
    if (self->rank != 0)
        return follow(self, result, record, bytes, records, fault);
    if (bytes > 0)
        memcpy(records, record, bytes);
    return lead(self, result, bytes, records, fault);
}
