#include "send_queue.h"

static bool includes_peer(const pending_send *items, size_t count, int peer)
{
    for (size_t i = 0; i < count; i++) {
        if (items[i].peer == peer)
            return true;
    }
    return false;
}

int64_t send_queue_flush(send_queue *self, const routes *routes, int channel, roundel_fault *fault)
{
    int64_t total = 0;
    size_t kept = 0;

    for (size_t i = 0; i < self->count; i++) {
        pending_send *next = &self->items[i];

        if (!includes_peer(self->items, kept, next->peer)) {
            int64_t moved =
                io_cursor_move(&next->cursor, SENDING, routes, next->peer, channel, fault);

            if (moved < 0)
                return -1;
            total += moved;
        }
        if (!io_cursor_is_done(&next->cursor))
            self->items[kept++] = *next;
    }
    self->count = kept;
    return total;
}
