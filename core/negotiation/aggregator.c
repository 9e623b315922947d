#include "aggregator.h"

#include <stdlib.h>

#include "macros.h"

/* NULL if the id has none. */
static ready_entry *entry_at(const aggregator *self, size_t id)
{
    const name *name = names_find(&self->names, id);

    return name != NULL ? name->holder : NULL;
}

void aggregator_free(aggregator *self)
{
    ready_entry *each;

    for (size_t id = 0; id < self->names.by_id.count; id++) {
        if ((each = entry_at(self, id)) != NULL)
            aggregator_end_entry(self, each);
    }
    while ((each = ready_queue_pop(&self->spare)) != NULL)
        ready_entry_free(each);
    for (int i = 0; i < self->child_count; i++)
        free(self->children[i].names.items);
    free(self->children);
    free(self->joined.items);
    probe_matcher_free(&self->probes);
    names_free(&self->names);
}

static void release_name(aggregator *self, name *name)
{
    if (name != NULL && --name->references == 0)
        names_remove(&self->names, name);
}

/* NULL if memory ran out. */
static name *learn_name(aggregator *self, child *from, uint32_t id, const key *key)
{
    name *learned = array_reserve(&from->names, id + 1) ? names_intern(&self->names, key) : NULL;

    if (learned != NULL) {
        learned->references++;
        release_name(self, from->names.items[id]);
        from->names.items[id] = learned;
    }
    self->out_of_memory |= learned == NULL;
    return learned;
}

/* NULL if its set has been removed, or if memory ran out. */
static ready_entry *entry_for(aggregator *self, name *name)
{
    if (name->holder != NULL)
        return name->holder;

    scope *scope = scopes_open(self->scopes, name->key.scope);
    if (scope == NULL)
        return NULL;

    ready_entry *opened = self->spare.head != NULL ? ready_queue_pop(&self->spare)
                                                   : ready_entry_new(self->child_count);
    if (opened == NULL) {
        scopes_release(self->scopes, scope);
        self->out_of_memory = true;
        return NULL;
    }
    opened->name = name;
    opened->scope = scope;
    opened->missing = scope->active_children;
    wait_timer_start(&self->timer, opened);
    name->holder = opened;
    name->references++;
    return opened;
}

void aggregator_end_entry(aggregator *self, ready_entry *ready)
{
    probe_matcher_remove(&self->probes, ready);
    if (self->nearly_complete == ready)
        self->nearly_complete = NULL;
    ready->name->holder = NULL;
    release_name(self, ready->name);
    scopes_release(self->scopes, ready->scope);
    ready_entry_clear(ready, self->child_count);
    ready_queue_push(&self->spare, ready);
}

void aggregator_purge(aggregator *self)
{
    for (size_t id = 0; id < self->names.by_id.count; id++) {
        ready_entry *each = entry_at(self, id);

        if (each != NULL && each->scope->entry == NULL)
            aggregator_end_entry(self, each);
    }
}

/* Announcements */

static void add_claims(aggregator *self, ready_entry *ready, reader *body)
{
    bool first = true;

    do {
        blob ops;
        rank_run ranks = get_claim(body, self->job_size, &ops);

        body->bad |= first && ops.length == 0;
        self->out_of_memory |= !body->bad && !ready_entry_add(ready, ranks, ops);
        first = false;
    } while (reader_has_more(body) && !self->out_of_memory);
}

/* A mismatch waits for the last rank too, so that a late rank hears the same response. */
static void count_arrival(aggregator *self, ready_entry *ready)
{
    ready->completed = self->now;
    if (--ready->missing > 0) {
        probe_matcher_add(&self->probes, ready);
        return;
    }
    probe_matcher_remove(&self->probes, ready);
    ready->scope->own_unmatched -= ready->child_ids[0] != 0;
    ready_queue_push(&self->complete, ready);
}

/* While this rank computes, the others' announcements lie unread. So those that are read in the
 * same turn as its own came before it. */
static void note_latest(aggregator *self, ready_entry *ready, int index)
{
    if (index == 0)
        ready->own_turn = self->turn;
    ready->latest = ready->child_ids[0] != 0 && ready->own_turn == self->turn ? 0 : index;

    /* A receive may be posted long before it is needed. */
    if (ready->missing == 1 && ready->scope->id < SCOPE_PAIRS)
        ready->wait.microseconds =
            wait_timer_stop(&self->timer, ready, &self->children[ready->latest].counted_until);
}

static void add_inputs(aggregator *self, ready_entry *ready, blob inputs)
{
    put_bytes(&ready->inputs, inputs);
    self->out_of_memory |= ready->inputs.failed;
    if (++ready->input_givers == self->child_count - 1)
        self->nearly_complete = ready;
}

static void on_ready(aggregator *self, int index, blob inputs, reader *body)
{
    child *from = &self->children[index];
    key key;
    uint32_t id = get_ready(body, &key);

    body->bad |= key.name == NULL && (id >= from->names.capacity || from->names.items[id] == NULL);
    if (body->bad)
        return;

    name *name = key.name != NULL ? learn_name(self, from, id, &key) : from->names.items[id];
    ready_entry *ready = name != NULL ? entry_for(self, name) : NULL;
    if (ready == NULL) {
        body->at = body->end;
        return;
    }

    body->bad |= ready->child_ids[index] != 0 || ready->scope->child_states[index] != ACTIVE;
    ready->child_ids[index] = id + 1;
    note_latest(self, ready, index);
    ready->scope->own_unmatched += index == 0;
    if (inputs.length > 0)
        add_inputs(self, ready, inputs);
    add_claims(self, ready, body);
    if (!body->bad && !self->out_of_memory)
        count_arrival(self, ready);
}

static void admit_join(aggregator *self, int index, scope *scope, join_info info)
{
    scope->child_states[index] = JOINED;
    scope->joins = (join_info){info.last_rank, MAX(scope->joins.unnamed, info.unnamed)};
    for (size_t id = 0; id < self->names.by_id.count; id++) {
        ready_entry *each = entry_at(self, id);

        if (each != NULL && each->scope == scope && each->child_ids[index] == 0)
            count_arrival(self, each);
    }
    if (--scope->active_children == 0)
        self->out_of_memory |= !array_push(&self->joined, scope);
}

static void on_join(aggregator *self, int index, reader *body)
{
    join_info info;
    scope_id id = get_join(body, self->job_size, &info);
    scope *scope = body->bad ? NULL : scopes_open(self->scopes, id);

    body->bad |= scope != NULL && scope->child_states[index] != ACTIVE;
    if (scope != NULL && !body->bad)
        admit_join(self, index, scope, info);
    scopes_release(self->scopes, scope);
}

static void on_probe(aggregator *self, int index, reader *body)
{
    probe_message probe = get_probe(body, self->job_size);

    if (!body->bad)
        self->out_of_memory |=
            !probe_matcher_register(&self->probes, self->children[index].downwards, &probe);
}

static void on_close(aggregator *self, reader *body)
{
    roundel_fault why;

    get_fault(body, &why);
    if (!body->bad && self->close_reason.status == ROUNDEL_OK)
        self->close_reason = why;
}

void aggregator_receive(aggregator *self, int child, int type, reader *body)
{
    if (type == MESSAGE_READY)
        on_ready(self, child, (blob){0}, body);
    else if (type == MESSAGE_READY_WITH_INPUTS)
        on_ready(self, child, get_blob(body, SIZE_MAX), body);
    else if (type == MESSAGE_JOIN)
        on_join(self, child, body);
    else if (type == MESSAGE_PROBE)
        on_probe(self, child, body);
    else if (type == MESSAGE_CLOSE)
        on_close(self, body);
    else
        body->bad = true;
}

/* Responses */

static void send_placeholder(child *to, const scope *scope, blob ops)
{
    put_placeholder(to->downwards, scope->id, ops);
    to->in_batch = true;
}

void aggregator_take(aggregator *self, ready_entry *ready, ready_timing given)
{
    ready_timing earlier = {.microseconds = given.microseconds};

    for (int i = 0; i < self->child_count; i++) {
        child *to = &self->children[i];

        /* A rank may have announced it before it joined. */
        if (ready->child_ids[i] != 0) {
            put_take(to->downwards, ready->child_ids[i] - 1, i == ready->latest ? given : earlier);
            to->in_batch = true;
        } else if (ready->scope->child_states[i] == JOINED) {
            send_placeholder(to, ready->scope, ready_entry_ops(ready, ready->claims.items));
        }
    }
    aggregator_end_entry(self, ready);
}

void aggregator_send_inputs(aggregator *self, ready_entry *ready, ready_timing given, blob inputs)
{
    ready_timing earlier = {.microseconds = given.microseconds};

    for (int i = 0; i < self->child_count; i++) {
        buffer *out = self->children[i].downwards;

        if (ready->child_ids[i] == 0 || (i > 0 && i == ready->offered_to))
            continue;

        size_t mark =
            begin_inputs(out, ready->child_ids[i] - 1, i == ready->latest ? given : earlier);
        put_bytes(out, inputs);
        end_message(out, mark);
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
