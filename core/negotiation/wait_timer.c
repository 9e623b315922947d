#include "wait_timer.h"

#include "macros.h"

void wait_timer_advance(wait_timer *self, double elapsed)
{
    self->now += elapsed;
    for (ready_entry *each = self->undated; each != NULL; each = each->wait.next_undated) {
        each->wait.is_undated = false;
        each->wait.since = self->now;
    }
    self->undated = NULL;
}

void wait_timer_start(wait_timer *self, ready_entry *opened)
{
    /* An entry is used again, and may still be listed from its last key. */
    if (opened->wait.is_undated)
        return;
    opened->wait.is_undated = true;
    opened->wait.next_undated = self->undated;
    self->undated = opened;
}

uint64_t wait_timer_stop(const wait_timer *self, const ready_entry *complete, double *counted_until)
{
    if (complete->wait.is_undated || complete->wait.since == self->now)
        return 0;

    double seconds = self->now - MAX(complete->wait.since, *counted_until);
    *counted_until = self->now;
    return (uint64_t)(seconds * 1e6 + 0.5);
}
