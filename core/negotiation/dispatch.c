/* A hub's messages to its children. */
#include "hub.h"

static void send_ghost(child *to, const scope *scope, blob unit)
{
    put_ghost(to->downwards, scope->id, unit);
    to->in_batch = true;
}

void hub_take(hub *self, tally *tally, remark given)
{
    for (int i = 0; i < self->child_count; i++) {
        child *to = &self->children[i];

        /* A rank may have announced it before it joined. */
        if (tally->tickets[i] != 0) {
            put_take(to->downwards, tally->tickets[i] - 1,
                     (remark){given.came_last && i == tally->latest, given.microseconds});
            to->in_batch = true;
        } else if (tally->scope->standings[i] == JOINED) {
            send_ghost(to, tally->scope, tally_unit(tally, tally->claims.items));
        }
    }
    hub_end_tally(self, tally);
}

void hub_reject(hub *self, tally *tally, const rejection *rejection)
{
    for (int i = 0; i < self->child_count; i++) {
        if (tally->tickets[i] != 0)
            put_reject(self->children[i].downwards, tally->tickets[i] - 1, rejection);
    }
    hub_end_tally(self, tally);
}

void hub_ghost(hub *self, const scope *scope, blob unit)
{
    for (int i = 0; i < self->child_count; i++) {
        if (scope->standings[i] == JOINED)
            send_ghost(&self->children[i], scope, unit);
    }
}

void hub_run(hub *self)
{
    for (child *to = self->children; to < self->children + self->child_count; to++) {
        if (to->in_batch)
            put_run(to->downwards);
        to->in_batch = false;
    }
}

void hub_end_join(hub *self, scope *scope, join_note note)
{
    for (int i = 0; i < self->child_count; i++) {
        if (scope->standings[i] != JOINED)
            continue;
        put_join(self->children[i].downwards, MESSAGE_JOINED, scope->id, note);
        scope->standings[i] = ACTIVE;
        scope->active_children++;
    }
}

void hub_close(hub *self, const roundel_fault *why)
{
    for (int i = 0; i < self->child_count && !self->closed; i++)
        put_close(self->children[i].downwards, why);
    self->closed = true;
}
