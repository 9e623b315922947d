#include "control.h"

#include <stdlib.h>

#include "macros.h"

bool control_init(control *self, const topology *topology, const team *everyone)
{
    tree tree = tree_of(topology, everyone);

    /* The tree counts a rank that has children as the first of them. */
    *self = (control){tree, .child_count = MAX(tree.child_count - 1, 0)};
    self->neighbours = calloc((size_t)self->child_count + 1, sizeof(neighbour));
    if (self->neighbours == NULL)
        return false;
    for (int i = 0; i < self->child_count; i++)
        self->neighbours[self->neighbour_count++].rank = tree_child_rank(&tree, i + 1);
    if (tree.parent >= 0)
        self->neighbours[self->neighbour_count++].rank = tree.parent;
    return true;
}

void control_free(control *self)
{
    for (int i = 0; i < self->neighbour_count; i++) {
        neighbour *each = &self->neighbours[i];

        buffer_free(&each->incoming);
        buffer_free(&each->outgoing);
        buffer_free(&each->health_messages);
        buffer_free(&each->trace_messages);
    }
    free(self->neighbours);
}

bool control_next(control *self, neighbour *sender, int *type, reader *body)
{
    while (buffer_length(&sender->incoming) > 0 && next_message(&sender->incoming, type, body)) {
        if (*type < FIRST_HEALTH_MESSAGE || *type >= MESSAGE_LIMIT)
            return true;
        if (*type < FIRST_TRACE_MESSAGE) {
            put_message(&sender->health_messages, *type, get_rest(body));
            self->has_health_messages = true;
        } else {
            put_message(&sender->trace_messages, *type, get_rest(body));
            self->has_trace_messages = true;
        }
    }
    return false;
}

roundel_status control_reject_message(const control *self, int sender, roundel_fault *fault)
{
    return fail(fault, ROUNDEL_ERROR_PROTOCOL, "%s sent a control message that makes no sense",
                topology_label(self->tree.topology, sender).string);
}

bool control_owes_children(const control *self)
{
    for (int i = 0; i < self->child_count; i++) {
        if (!self->neighbours[i].lost && buffer_length(&self->neighbours[i].outgoing) > 0)
            return true;
    }
    return false;
}

bool control_is_out_of_memory(const control *self)
{
    for (int i = 0; i < self->neighbour_count; i++) {
        const neighbour *each = &self->neighbours[i];

        if (each->incoming.failed || each->outgoing.failed || each->health_messages.failed ||
            each->trace_messages.failed)
            return true;
    }
    return false;
}

void neighbour_lose(neighbour *self, const roundel_fault *why)
{
    /* As a parent or as a child, a rank that is gone amounts to one that has said CLOSE. */
    buffer_consume(&self->incoming, buffer_length(&self->incoming));
    put_close(&self->incoming, why);
    self->lost = true;
}
