#include "outbound.h"

static bool includes_peer(const consignment *items, size_t count, int peer)
{
    for (size_t i = 0; i < count; i++) {
        if (items[i].peer == peer)
            return true;
    }
    return false;
}

int64_t outbound_flush(outbound *self, const routes *routes, int channel, roundel_fault *fault)
{
    int64_t total = 0;
    size_t kept = 0;

    for (size_t i = 0; i < self->count; i++) {
        consignment *next = &self->items[i];

        if (!includes_peer(self->items, kept, next->peer)) {
            int64_t moved = parcel_move(&next->parcel, SENDING, routes, next->peer, channel, fault);

            if (moved < 0)
                return -1;
            total += moved;
        }
        if (!parcel_is_done(&next->parcel))
            self->items[kept++] = *next;
    }
    self->count = kept;
    return total;
}
