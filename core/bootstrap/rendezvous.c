#include "rendezvous.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "accept.h"
#include "connect.h"
#include "macros.h"

static roundel_status form_star(star *star, locator *locator, roundel_fault *fault)
{
    const launch *launch = locator->launch;
    int servers = launch->rank == 0 ? launch->servers : 0;

    if (!star_init(star, launch->rank, MAX(launch->size, 1) + servers, locator->options))
        return fail_no_memory(fault);
    star->servers = servers;
    if (launch->size == 1)
        return ROUNDEL_OK;
    return star->rank == 0 ? accept_ranks(star, locator, fault)
                           : connect_to_rank_0(star, locator, fault);
}

roundel_status rendezvous_open(rendezvous *self, const launch *launch, store *store,
                               const options *options, roundel_fault *fault)
{
    locator locator = {.launch = launch, .options = options, .store = store};
    star star;
    roundel_status status = form_star(&star, &locator, fault);

    *self = rendezvous_over(star, &locator.secret.key);
    if (store != NULL && store->close != NULL)
        store->close(store);
    return status;
}

void rendezvous_close(rendezvous *self)
{
    star_close(&self->star);
}

void rendezvous_dismiss_servers(rendezvous *self)
{
    star *star = &self->star;

    for (; star->servers > 0; star->servers--)
        message_stream_close(&star->streams[--star->size]);
    self->size = star->size;
}

/* Over the star */

static roundel_status lose(rendezvous *self, int rank, roundel_fault *fault)
{
    self->broken = true;
    return star_report_loss(&self->star, rank, fault);
}

static roundel_status collect(rendezvous *self, roundel_status result, size_t bytes, char *records,
                              roundel_fault *fault)
{
    roundel_fault theirs;

    for (int rank = 1; rank < self->size; rank++) {
        char *record = bytes > 0 ? records + (size_t)rank * bytes : NULL;

        if (!star_receive(&self->star, rank, &theirs, record, bytes))
            return lose(self, rank, fault);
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
    blob all = {records, bytes * (size_t)self->size};

    result = collect(self, result, bytes, records, fault);

    /* A rank that has gone meanwhile is found by the next exchange, or by its links. One that this
     * rank cannot answer would wait, so then the star has to close. */
    for (int rank = 1; rank < self->size; rank++) {
        if (!star_send(&self->star, &self->star.streams[rank], result, fault, all) &&
            errno == ENOMEM)
            return lose(self, rank, fault);
    }
    return result;
}

static roundel_status follow(rendezvous *self, roundel_status result, const void *record,
                             size_t bytes, void *records, roundel_fault *fault)
{
    star *star = &self->star;

    /* If rank 0 has given up, sending fails, and its reason is there to be read. */
    if ((!star_send(star, &star->streams[0], result, fault, (blob){record, bytes}) &&
         errno == ENOMEM) ||
        !star_receive(star, 0, fault, records, bytes * (size_t)self->size))
        return lose(self, 0, fault);

    self->broken = fault->status == ROUNDEL_ERROR_PEER_LOST;
    return fault->status;
}

/* In a meeting */

static roundel_status share(rendezvous *self, const void *record, size_t bytes, void *records,
                            roundel_fault *fault)
{
    self->broken =
        self->meeting_transport->share(self->meeting, record, bytes, records, fault) != ROUNDEL_OK;
    return self->broken ? fault->status : ROUNDEL_OK;
}

static roundel_status share_faults(rendezvous *self, int failed_rank, roundel_fault *fault)
{
    roundel_fault *all = calloc((size_t)self->size, sizeof *all);
    roundel_fault own = self->rank == failed_rank ? *fault : (roundel_fault){0};

    self->broken = all == NULL;
    if (all == NULL)
        return fail_no_memory(fault);
    if (share(self, &own, sizeof own, all, fault) == ROUNDEL_OK)
        *fault = all[failed_rank];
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
    self->star.topology = self->topology;
    if (result != ROUNDEL_OK)
        fault_set(fault, result, "%s: %s", star_label(&self->star, self->rank).string,
                  fault->message);
    if (self->meeting != NULL)
        return exchange_in_meeting(self, result, record, bytes, records, fault);
    if (self->rank != 0)
        return follow(self, result, record, bytes, records, fault);
    if (bytes > 0)
        memcpy(records, record, bytes);
    return lead(self, result, bytes, records, fault);
}
