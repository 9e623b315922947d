#include "joiners.h"

#include <math.h>

#include "slots.h"

/* One that has not asked for this long is taken to have gone. */
static const double expiry_seconds = 1;

static bool still_asks(const joiner *self, double now)
{
    return now - self->last_asked < expiry_seconds;
}

void joiners_add(joiners *self, const node *asking, double waited, double now)
{
    joiner added = {*asking, now - waited, now};
    int kept = 0;
    bool is_new = true;

    for (const joiner *each = self->items; each < self->items + self->count; each++) {
        bool is_rival = each->node.id != asking->id && node_shares_slot(&each->node, asking);

        if (is_rival && still_asks(each, now) && each->first_asked > added.first_asked)
            added = *each;
        if (is_rival || each->node.id == asking->id)
            is_new = false;
        else if (still_asks(each, now))
            self->items[kept++] = *each;
    }
    if (kept < MAX_MEMBERS)
        self->items[kept++] = added;
    self->count = kept;
    if (is_new)
        self->last_arrival = now;
}

double joiners_earliest(const joiners *self, double now)
{
    double earliest = INFINITY;

    for (const joiner *each = self->items; each < self->items + self->count; each++) {
        if (still_asks(each, now))
            earliest = MIN(earliest, each->first_asked);
    }
    return earliest;
}

void joiners_remove_members(joiners *self, const membership *members)
{
    for (joiner *each = self->items; each < self->items + self->count; each++) {
        if (membership_find(members, each->node.id) >= 0)
            each->last_asked = -INFINITY;
    }
}

static bool fits(const membership *members, const node *applicant)
{
    return members == NULL || (membership_find(members, applicant->id) < 0 &&
                               slots_find_conflict(members, applicant) == SLOT_NO_CONFLICT);
}

int joiners_list(const joiners *self, const membership *members, double now, node *out, int limit)
{
    int count = 0;

    for (int i = 0; i < self->count && count < limit; i++) {
        const joiner *each = &self->items[i];

        if (!still_asks(each, now) || !fits(members, &each->node))
            continue;
        if (out != NULL)
            out[count] = each->node;
        count++;
    }
    return count;
}
