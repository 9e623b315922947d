#include "hub.h"

#include <stdlib.h>

void hub_free(hub *self)
{
    tally *spare;

    for (size_t id = 0; id < self->names.by_id.count; id++) {
        const name *each = names_find(&self->names, id);

        if (each != NULL && each->holder != NULL)
            tally_free(each->holder);
    }
    while ((spare = tally_pop(&self->spare)) != NULL)
        tally_free(spare);
    for (int i = 0; i < self->child_count; i++)
        free(self->children[i].names.items);
    free(self->children);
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
    return learned;
}

/* NULL if memory ran out. */
static tally *tally_for(hub *self, name *name)
{
    if (name->holder != NULL)
        return name->holder;

    tally *opened =
        self->spare.head != NULL ? tally_pop(&self->spare) : tally_new(self->child_count);
    if (opened != NULL) {
        opened->name = name;
        opened->missing = self->child_count;
        name->holder = opened;
        name->references++;
    }
    return opened;
}

static void end_tally(hub *self, tally *tally)
{
    tally->name->holder = NULL;
    release_name(self, tally->name);
    tally_clear(tally, self->child_count);
    tally_push(&self->spare, tally);
}

static void add_claims(hub *self, tally *tally, reader *body)
{
    bool first = true;

    do {
        blob signature;
        rank_run ranks = get_claim(body, self->job_size, &signature);

        body->bad |= first && signature.length == 0;
        self->out_of_memory |= !body->bad && !tally_add(tally, ranks, signature);
        first = false;
    } while (reader_has_more(body) && !self->out_of_memory);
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
        self->out_of_memory = true;
        return;
    }

    body->bad |= tally->tickets[index] != 0;
    tally->tickets[index] = id + 1;
    add_claims(self, tally, body);

    /* A mismatch waits for the last rank too, so that a late rank hears the same verdict. */
    if (!body->bad && !self->out_of_memory && --tally->missing == 0)
        tally_push(&self->complete, tally);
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
    else if (type == MESSAGE_CLOSE)
        on_close(self, body);
    else
        body->bad = true;
}

void hub_take(hub *self, tally *tally)
{
    for (int i = 0; i < self->child_count; i++)
        put_take(self->children[i].downwards, tally->tickets[i] - 1);
    end_tally(self, tally);
}

void hub_reject(hub *self, tally *tally, const roundel_fault *why)
{
    for (int i = 0; i < self->child_count; i++)
        put_reject(self->children[i].downwards, tally->tickets[i] - 1, why);
    end_tally(self, tally);
}

void hub_run(hub *self, algorithm algorithm)
{
    for (int i = 0; i < self->child_count; i++)
        put_run(self->children[i].downwards, algorithm);
}

void hub_close(hub *self, const roundel_fault *why)
{
    for (int i = 0; i < self->child_count && !self->closed; i++)
        put_close(self->children[i].downwards, why);
    self->closed = true;
}
