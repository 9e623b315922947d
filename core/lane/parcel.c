#include "parcel.h"

/* Enough that a system call moves a useful amount, even of the smallest unpacked tensors. */
enum {
    MAX_PARTS = 256
};

int64_t parcel_move(parcel *self, direction way, const routes *routes, int peer, int channel,
                    roundel_fault *fault)
{
    const route *route = routes_to(routes, peer);
    int64_t began = self->position;
    struct iovec parts[MAX_PARTS];

    while (!parcel_is_done(self)) {
        int64_t left = self->end - self->position;
        int count = 1;

        if (self->view != NULL)
            count = view_gather(self->view, self->position, left, parts, MAX_PARTS);
        else
            parts[0] = (struct iovec){self->data + self->position, (size_t)left};

        int64_t moved = (way == SENDING ? route->transport->write : route->transport->read)(
            route->link, peer, channel, parts, count, fault);
        if (moved < 0) {
            routes_blame(routes, peer, fault);
            return -1;
        }
        if (moved == 0)
            break;
        self->position += moved;
    }
    return self->position - began;
}
