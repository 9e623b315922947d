/* A transport's meeting as a store, for ranks that met over MPI and go on over TCP. */
#include <stdlib.h>

#include "store.h"

static roundel_status share(store *self, const notice_text *own, roundel_fault *fault)
{
    notice_text *all = calloc((size_t)self->shared.size, sizeof *all);

    if (all == NULL)
        return fail_no_memory(fault);

    roundel_status status =
        self->shared.meeting_transport->share(self->shared.meeting, own, sizeof *own, all, fault);
    self->shared.heard = all[0];
    free(all);
    return status;
}

static roundel_status fetch(store *self, notice_text *out, roundel_fault *fault)
{
    bool has_heard = self->shared.heard.string[0] != '\0';
    roundel_status status = has_heard ? ROUNDEL_OK : share(self, &(notice_text){""}, fault);

    *out = self->shared.heard;
    return status;
}

void store_in_meeting(store *out, const roundel_transport *meeting_transport,
                      roundel_meeting *meeting, int size)
{
    *out = (store){
        share, fetch, .name = quote(meeting_transport->name), .is_private = true,
        .shared = {.meeting_transport = meeting_transport, .meeting = meeting, .size = size}};
}
