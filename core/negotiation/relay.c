#include "relay.h"

static void report_ready(relay *self, ready_entry *ready)
{
    blob inputs = ready_entry_inputs(ready, self->aggregator->child_count);
    size_t mark = begin_ready(self->upwards, ready->name, inputs);

    if (inputs.length > 0)
        offers_note_announcement(self->offers, ready->name,
                                 ready_entry_ops(ready, ready->claims.items), inputs);
    ready_entry_merge(ready);
    for (size_t i = 0; i < ready->claims.count; i++) {
        const claim *each = &ready->claims.items[i];
        bool repeats = i > 0 && each->offset == each[-1].offset;

        put_claim(self->upwards, each->ranks,
                  repeats ? (blob){"", 0} : ready_entry_ops(ready, each));
    }
    end_message(self->upwards, mark);
}

void relay_report(relay *self)
{
    aggregator *aggregator = self->aggregator;
    ready_entry *complete;

    while ((complete = ready_queue_pop(&aggregator->complete)) != NULL)
        report_ready(self, complete);
    for (size_t i = 0; i < aggregator->joined.count; i++)
        put_join(self->upwards, MESSAGE_JOIN, aggregator->joined.items[i]->id,
                 aggregator->joined.items[i]->joins);
    aggregator->joined.count = 0;

    if (aggregator->close_reason.status != ROUNDEL_OK && !self->has_asked_to_close) {
        put_close(self->upwards, &aggregator->close_reason);
        self->has_asked_to_close = true;
    }
}

static void pass_response(relay *self, int type, reader *body)
{
    aggregator *aggregator = self->aggregator;
    const name *name = names_find(&aggregator->names, get_number(body, MAX_ID));
    ready_entry *reported = name != NULL ? name->holder : NULL;
    ready_timing timing =
        type != MESSAGE_REJECT ? get_ready_timing(body) : (struct ready_timing){0};
    rejection rejection;

    if (type == MESSAGE_REJECT)
        get_rejection(body, &rejection);
    if (body->bad || reported == NULL || reported->missing > 0) {
        body->bad = true;
    } else if (type == MESSAGE_REJECT) {
        aggregator_reject(aggregator, reported, &rejection);
    } else if (type == MESSAGE_INPUTS) {
        self->latest = reported->latest;
        aggregator_send_inputs(aggregator, reported, timing, get_rest(body));
    } else {
        aggregator_take(aggregator, reported, timing);
    }
}

/* For a scope in which every rank below has joined. */
static void pass_to_joined(aggregator *aggregator, int type, reader *body)
{
    blob ops = {0};
    join_info info = {0};
    scope_id id = type == MESSAGE_PLACEHOLDER ? get_placeholder(body, &ops)
                                              : get_join(body, aggregator->job_size, &info);
    scope *scope = body->bad ? NULL : scopes_open(aggregator->scopes, id);

    if (scope == NULL || scope->active_children > 0)
        body->bad = true;
    else if (type == MESSAGE_PLACEHOLDER)
        aggregator_send_placeholder(aggregator, scope, ops);
    else
        aggregator_end_join(aggregator, scope, info);
    scopes_release(aggregator->scopes, scope);
}

static void pass_found(const aggregator *aggregator, reader *body)
{
    key send = get_found(body, aggregator->job_size);

    if (!body->bad)
        probe_matcher_pass_down(&aggregator->probes, &send);
}

static void pass_close(aggregator *aggregator, reader *body)
{
    roundel_fault why;

    get_fault(body, &why);
    if (!body->bad)
        aggregator_close(aggregator, &why);
}

void relay_receive(relay *self, int type, reader *body)
{
    if (type == MESSAGE_TAKE || type == MESSAGE_REJECT || type == MESSAGE_INPUTS)
        pass_response(self, type, body);
    else if (type == MESSAGE_WAITED)
        put_waited(self->aggregator->children[self->latest].downwards, get_number(body, INT64_MAX));
    else if (type == MESSAGE_RUN)
        aggregator_run(self->aggregator);
    else if (type == MESSAGE_PLACEHOLDER || type == MESSAGE_JOINED)
        pass_to_joined(self->aggregator, type, body);
    else if (type == MESSAGE_FOUND)
        pass_found(self->aggregator, body);
    else if (type == MESSAGE_CLOSE)
        pass_close(self->aggregator, body);
    else
        body->bad = true;
}
