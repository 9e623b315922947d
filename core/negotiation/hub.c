#include "hub.h"

#include <stdlib.h>

#include "macros.h"

/* NULL if the id has none. */
static tally *tally_at(const hub *self, size_t id)
{
    const name *name = names_find(&self->names, id);

    return name != NULL ? name->holder : NULL;
}

void hub_free(hub *self)
{
    tally *each;

    for (size_t id = 0; id < self->names.by_id.count; id++) {
        if ((each = tally_at(self, id)) != NULL)
            hub_end_tally(self, each);
    }
    while ((each = tally_pop(&self->spare)) != NULL)
        tally_free(each);
    for (int i = 0; i < self->child_count; i++)
        free(self->children[i].names.items);
    free(self->children);
    free(self->joined.items);
    names_free(&self->names);
}

static void release_name(hub *self, name *name)
{
    if (name != NULL && --name->references == 0)
        names_remove(&self->names, name);
}

/* NULL if memory ran out. */
static name *learn_name(hub *self, child *from, uint32_t id, const key *key)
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
static tally *tally_for(hub *self, name *name)
{
    if (name->holder != NULL)
        return name->holder;

    scope *scope = scopes_open(self->scopes, name->key.scope);
    if (scope == NULL)
        return NULL;

    tally *opened =
        self->spare.head != NULL ? tally_pop(&self->spare) : tally_new(self->child_count);
    if (opened == NULL) {
        scopes_release(self->scopes, scope);
        self->out_of_memory = true;
        return NULL;
    }
    opened->name = name;
    opened->scope = scope;
    opened->missing = scope->active_children;
    name->holder = opened;
    name->references++;
    return opened;
}

void hub_end_tally(hub *self, tally *tally)
{
    tally->name->holder = NULL;
    release_name(self, tally->name);
    scopes_release(self->scopes, tally->scope);
    tally_clear(tally, self->child_count);
    tally_push(&self->spare, tally);
}

void hub_purge(hub *self)
{
    for (size_t id = 0; id < self->names.by_id.count; id++) {
        tally *each = tally_at(self, id);

        if (each != NULL && each->scope->entry == NULL)
            hub_end_tally(self, each);
    }
}

static void add_claims(hub *self, tally *tally, reader *body)
{
    bool first = true;

    do {
        blob unit;
        rank_run ranks = get_claim(body, self->job_size, &unit);

        body->bad |= first && unit.length == 0;
        self->out_of_memory |= !body->bad && !tally_add(tally, ranks, unit);
        first = false;
    } while (reader_has_more(body) && !self->out_of_memory);
}

/* A mismatch waits for the last rank too, so that a late rank hears the same verdict. */
static void count_arrival(hub *self, tally *tally)
{
    tally->completed = self->now;
    if (--tally->missing == 0)
        tally_push(&self->complete, tally);
}

static void on_ready(hub *self, int index, reader *body)
{
    child *from = &self->children[index];
    key key;
    uint32_t id = get_ready(body, &key);

    body->bad |= key.name == NULL && (id >= from->names.capacity || from->names.items[id] == NULL);
    if (body->bad)
        return;

    name *name = key.name != NULL ? learn_name(self, from, id, &key) : from->names.items[id];
    tally *tally = name != NULL ? tally_for(self, name) : NULL;
    if (tally == NULL) {
        body->at = body->end;
        return;
    }

    body->bad |= tally->tickets[index] != 0 || tally->scope->standings[index] != ACTIVE;
    tally->tickets[index] = id + 1;
    tally->latest = index;
    add_claims(self, tally, body);
    if (!body->bad && !self->out_of_memory)
        count_arrival(self, tally);
}

static void admit_join(hub *self, int index, scope *scope, join_note note)
{
    scope->standings[index] = JOINED;
    scope->joins = (join_note){note.last_rank, MAX(scope->joins.unnamed, note.unnamed)};
    for (size_t id = 0; id < self->names.by_id.count; id++) {
        tally *each = tally_at(self, id);

        if (each != NULL && each->scope == scope && each->tickets[index] == 0)
            count_arrival(self, each);
    }
    if (--scope->active_children == 0)
        self->out_of_memory |= !array_push(&self->joined, scope);
}

static void on_join(hub *self, int index, reader *body)
{
    join_note note;
    scope_id id = get_join(body, self->job_size, &note);
    scope *scope = body->bad ? NULL : scopes_open(self->scopes, id);

    body->bad |= scope != NULL && scope->standings[index] != ACTIVE;
    if (scope != NULL && !body->bad)
        admit_join(self, index, scope, note);
    scopes_release(self->scopes, scope);
}

static void on_close(hub *self, reader *body)
{
    roundel_fault why;

    get_fault(body, &why);
    if (!body->bad && self->complaint.status == ROUNDEL_OK)
        self->complaint = why;
}

void hub_receive(hub *self, int child, int type, reader *body)
{
    if (type == MESSAGE_READY)
        on_ready(self, child, body);
    else if (type == MESSAGE_JOIN)
        on_join(self, child, body);
    else if (type == MESSAGE_CLOSE)
        on_close(self, body);
    else
        body->bad = true;
}
