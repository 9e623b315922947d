#include "io_cursor.h"

#include "link_monitor.h"

/* Enough that a system call moves a useful amount, even of the smallest unpacked tensors. */
enum {
    MAX_PARTS = 256
};

/* Describes what is still to move, or the first of it. */
static int describe(const io_cursor *self, void *padding, struct iovec parts[MAX_PARTS])
{
    int64_t length = self->end - self->start;
    int64_t position = self->start + self->moved;
    int64_t padding_left = ROUND_UP(length, STREAM_ALIGNMENT) - MAX(length, self->moved);
    int count = 0;

    if (position < self->end && self->view != NULL)
        count = view_gather(self->view, position, self->end - position, parts, MAX_PARTS);
    else if (position < self->end)
        parts[count++] = (struct iovec){self->data + position, (size_t)(self->end - position)};
    if (count < MAX_PARTS && padding_left > 0)
        parts[count++] = (struct iovec){padding, (size_t)padding_left};
    return count;
}

static int64_t move(io_cursor *self, direction way, const routes *routes, int peer, int channel,
                    roundel_fault *fault)
{
    const route *route = routes_to(routes, peer);
    int64_t began = self->moved;
    char padding[STREAM_ALIGNMENT] = {0};
    struct iovec parts[MAX_PARTS];

    while (!io_cursor_is_done(self)) {
        int64_t moved = (way == SENDING ? route->transport->write : route->transport->read)(
            route->link, peer, channel, parts, describe(self, padding, parts), fault);

        if (moved < 0) {
            routes_blame(routes, peer, fault);
            return -1;
        }
        if (moved == 0)
            break;
        self->moved += moved;
    }
    return self->moved - began;
}

int64_t io_cursor_move(io_cursor *self, direction way, const routes *routes, int peer, int channel,
                       roundel_fault *fault)
{
    int64_t began = self->moved;
    roundel_fault why;

    if (!topology_is_server(routes->topology, peer))
        return move(self, way, routes, peer, channel, fault);
    if (link_monitor_loss(routes->servers, peer) == NULL &&
        move(self, way, routes, peer, channel, &why) < 0)
        link_monitor_lose(routes->servers, peer, &why);
    if (link_monitor_loss(routes->servers, peer) != NULL)
        self->moved = ROUND_UP(self->end - self->start, STREAM_ALIGNMENT);
    return self->moved - began;
}
