#include "relay.h"

static void report_ready(relay *self, tally *tally)
{
    size_t mark = begin_ready(self->upwards, tally->name);

    tally_merge(tally);
    for (size_t i = 0; i < tally->claims.count; i++) {
        const claim *each = &tally->claims.items[i];
        bool repeats = i > 0 && each->offset == each[-1].offset;

        put_claim(self->upwards, each->ranks,
                  repeats ? (blob){"", 0} : tally_signature(tally, each));
    }
    end_message(self->upwards, mark);
}

void relay_report(relay *self)
{
    tally *complete;

    while ((complete = tally_pop(&self->hub->complete)) != NULL)
        report_ready(self, complete);
    if (self->hub->complaint.status != ROUNDEL_OK && !self->complained) {
        put_close(self->upwards, &self->hub->complaint);
        self->complained = true;
    }
}

static tally *get_reported(relay *self, reader *body)
{
    const name *name = names_find(&self->hub->names, get_number(body, MAX_ID));
    tally *reported = name != NULL ? name->holder : NULL;

    body->bad |= reported == NULL || reported->missing > 0;
    return reported;
}

void relay_receive(relay *self, int type, reader *body)
{
    tally *tally = NULL;
    algorithm chosen = ALGORITHM_AUTO;
    roundel_fault why;

    if (type == MESSAGE_TAKE || type == MESSAGE_REJECT)
        tally = get_reported(self, body);
    if (type == MESSAGE_REJECT || type == MESSAGE_CLOSE)
        get_fault(body, &why);
    if (type == MESSAGE_RUN)
        chosen = (algorithm)get_number(body, ALGORITHM_LIMIT - 1);
    if (body->bad)
        return;

    if (type == MESSAGE_TAKE)
        hub_take(self->hub, tally);
    else if (type == MESSAGE_RUN)
        hub_run(self->hub, chosen);
    else if (type == MESSAGE_REJECT)
        hub_reject(self->hub, tally, &why);
    else if (type == MESSAGE_CLOSE)
        hub_close(self->hub, &why);
    else
        body->bad = true;
}
