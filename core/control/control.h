/* The streams between a rank and its neighbours in the tree, which negotiation, the watchdog and
 * the trace share. It only holds their bytes, and io.h moves them. */
#ifndef CONTROL_CONTROL_H
#define CONTROL_CONTROL_H

#include "protocol.h"
#include "tree.h"

typedef struct neighbour {
    int rank;
    buffer incoming;
    buffer outgoing;
    /* What control_next() has set aside for the watchdog, and for the trace. */
    buffer health_messages;
    buffer trace_messages;
    /* Bytes have come. The watchdog clears it. */
    bool heard;
    bool lost;
} neighbour;

typedef struct control {
    tree tree;
    /* The children other than this rank itself, and then any parent. */
    neighbour *neighbours;
    int neighbour_count;
    int child_count;
    /* Some neighbour has new messages of that kind. Their reader clears it. */
    bool has_health_messages;
    bool has_trace_messages;
} control;

/* False if memory ran out; free it all the same. */
bool control_init(control *self, const topology *topology, const team *everyone);
void control_free(control *self);

/* NULL on rank 0. */
static inline neighbour *control_parent(const control *self)
{
    return self->tree.parent >= 0 ? &self->neighbours[self->child_count] : NULL;
}

/* The next message for negotiation. It sets aside any others that come before it. */
bool control_next(control *self, neighbour *sender, int *type, reader *body);

/* Fails with a message that blames that rank. */
roundel_status control_reject_message(const control *self, int sender, roundel_fault *fault);

/* Whether some child has yet to be sent what was put for it. */
bool control_owes_children(const control *self);

bool control_is_out_of_memory(const control *self);

/* Nothing more will come from it, and its last bytes have had their turn. */
void neighbour_lose(neighbour *self, const roundel_fault *why);

#endif
