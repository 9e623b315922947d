#include "relay.h"

static void report_ready(relay *self, tally *tally)
{
    size_t mark = begin_ready(self->upwards, tally->name);

    tally_merge(tally);
    for (size_t i = 0; i < tally->claims.count; i++) {
        const claim *each = &tally->claims.items[i];
        bool repeats = i > 0 && each->offset == each[-1].offset;

        put_claim(self->upwards, each->ranks, repeats ? (blob){"", 0} : tally_unit(tally, each));
    }
    end_message(self->upwards, mark);
}

void relay_report(relay *self)
{
    hub *hub = self->hub;
    tally *complete;

    while ((complete = tally_pop(&hub->complete)) != NULL)
        report_ready(self, complete);
    for (size_t i = 0; i < hub->joined.count; i++)
        put_join(self->upwards, MESSAGE_JOIN, hub->joined.items[i]->id,
                 hub->joined.items[i]->joins);
    hub->joined.count = 0;

    if (hub->complaint.status != ROUNDEL_OK && !self->complained) {
        put_close(self->upwards, &hub->complaint);
        self->complained = true;
    }
}

static void pass_verdict(hub *hub, int type, reader *body)
{
    const name *name = names_find(&hub->names, get_number(body, MAX_ID));
    tally *reported = name != NULL ? name->holder : NULL;
    remark remark = type == MESSAGE_TAKE ? get_remark(body) : (struct remark){0};
    rejection rejection;

    if (type == MESSAGE_REJECT)
        get_rejection(body, &rejection);
    if (body->bad || reported == NULL || reported->missing > 0)
        body->bad = true;
    else if (type == MESSAGE_REJECT)
        hub_reject(hub, reported, &rejection);
    else
        hub_take(hub, reported, remark);
}

/* For a scope in which every rank below has joined. */
static void pass_to_joined(hub *hub, int type, reader *body)
{
    blob unit = {0};
    join_note note = {0};
    scope_id id =
        type == MESSAGE_GHOST ? get_ghost(body, &unit) : get_join(body, hub->job_size, &note);
    scope *scope = body->bad ? NULL : scopes_open(hub->scopes, id);

    if (scope == NULL || scope->active_children > 0)
        body->bad = true;
    else if (type == MESSAGE_GHOST)
        hub_ghost(hub, scope, unit);
    else
        hub_end_join(hub, scope, note);
    scopes_release(hub->scopes, scope);
}

static void pass_close(hub *hub, reader *body)
{
    roundel_fault why;

    get_fault(body, &why);
    if (!body->bad)
        hub_close(hub, &why);
}

void relay_receive(relay *self, int type, reader *body)
{
    if (type == MESSAGE_TAKE || type == MESSAGE_REJECT)
        pass_verdict(self->hub, type, body);
    else if (type == MESSAGE_RUN)
        hub_run(self->hub);
    else if (type == MESSAGE_GHOST || type == MESSAGE_JOINED)
        pass_to_joined(self->hub, type, body);
    else if (type == MESSAGE_CLOSE)
        pass_close(self->hub, body);
    else
        body->bad = true;
}
