/* An aggregator's messages to its children. */
#include "aggregator.h"

static void send_placeholder(child *to, const scope *scope, blob ops)
{
    put_placeholder(to->downwards, scope->id, ops);
    to->in_batch = true;
}

void aggregator_take(aggregator *self, ready_entry *ready, ready_timing given)
{
    for (int i = 0; i < self->child_count; i++) {
        child *to = &self->children[i];

        /* A rank may have announced it before it joined. */
        if (ready->child_ids[i] != 0) {
            put_take(to->downwards, ready->child_ids[i] - 1,
                     (ready_timing){given.came_last && i == ready->latest, given.microseconds});
            to->in_batch = true;
        } else if (ready->scope->child_states[i] == JOINED) {
            send_placeholder(to, ready->scope, ready_entry_ops(ready, ready->claims.items));
        }
    }
    aggregator_end_entry(self, ready);
}

void aggregator_reject(aggregator *self, ready_entry *ready, const rejection *rejection)
{
    for (int i = 0; i < self->child_count; i++) {
        if (ready->child_ids[i] != 0)
            put_reject(self->children[i].downwards, ready->child_ids[i] - 1, rejection);
    }
    aggregator_end_entry(self, ready);
}

void aggregator_send_placeholder(aggregator *self, const scope *scope, blob ops)
{
    for (int i = 0; i < self->child_count; i++) {
        if (scope->child_states[i] == JOINED)
            send_placeholder(&self->children[i], scope, ops);
    }
}

void aggregator_run(aggregator *self)
{
    for (child *to = self->children; to < self->children + self->child_count; to++) {
        if (to->in_batch)
            put_run(to->downwards);
        to->in_batch = false;
    }
}

void aggregator_end_join(aggregator *self, scope *scope, join_info info)
{
    for (int i = 0; i < self->child_count; i++) {
        if (scope->child_states[i] != JOINED)
            continue;
        put_join(self->children[i].downwards, MESSAGE_JOINED, scope->id, info);
        scope->child_states[i] = ACTIVE;
        scope->active_children++;
    }
}

void aggregator_close(aggregator *self, const roundel_fault *why)
{
    for (int i = 0; i < self->child_count && !self->closed; i++)
        put_close(self->children[i].downwards, why);
    self->closed = true;
}
