#include "member.h"

enum {
    /* More than any model has gradients. Past it, a new name pushes out an old one. */
    REMEMBERED_NAMES = 65536,
    /* Each new name may push out more than one, so that the table shrinks again after a burst. */
    EVICTION_TRIES = 4
};

void member_free(member *self)
{
    names_free(&self->names);
    buffer_free(&self->signature);
}

static void refuse(member *self, request *request, const roundel_fault *why)
{
    request_fail(request, why->status, why->message);
    queue_push(&self->failed, request);
}

static void forget_old_names(member *self)
{
    for (int tries = 0; tries < EVICTION_TRIES && self->names.count > REMEMBERED_NAMES; tries++) {
        self->eviction_hand = (self->eviction_hand + 1) % self->names.by_id.count;

        name *old = names_find(&self->names, self->eviction_hand);
        if (old != NULL && old->references == 0)
            names_remove(&self->names, old);
    }
}

static roundel_status claim_name(member *self, request *request, roundel_fault *why)
{
    if (self->pending == ROUNDEL_MAX_PENDING)
        return fail(why, ROUNDEL_ERROR_INVALID, "%s already has %d operations pending, the limit",
                    roster_label(self->roster, self->rank).string, ROUNDEL_MAX_PENDING);

    name *name = names_intern(&self->names, &request->key);
    if (name == NULL)
        return fail_no_memory(why);
    if (name->references > 0)
        return fail(why, ROUNDEL_ERROR_DUPLICATE,
                    "%s submitted this name again while it was still pending; wait for the first, "
                    "or give each its own name",
                    roster_label(self->roster, self->rank).string);

    name->references = 1;
    name->holder = request;
    request->name = name;
    self->pending++;
    if (!name->told)
        forget_old_names(self);
    return ROUNDEL_OK;
}

static void announce(member *self, request *request)
{
    size_t mark = begin_ready(self->upwards, request->name);

    self->signature.end = 0;
    put_signature(&self->signature, &request->signature);
    self->upwards->failed |= self->signature.failed;
    put_claim(self->upwards, (rank_run){self->rank, 1},
              (blob){self->signature.data, self->signature.end});
    end_message(self->upwards, mark);
}

void member_submit(member *self, request *request)
{
    roundel_fault why;

    if (request->key.length == 0)
        request->key.ordinal = ++self->unnamed;

    if (member_is_closed(self))
        refuse(self, request, &self->cause);
    else if (claim_name(self, request, &why) != ROUNDEL_OK)
        refuse(self, request, &why);
    else
        announce(self, request);
}

void member_retire(member *self, request *request)
{
    name *name = request->name;

    if (name == NULL)
        return;
    request->name = NULL;
    name->references = 0;
    self->pending--;
    if (name->key.length == 0)
        names_remove(&self->names, name);
}

void member_ask_to_close(member *self, const roundel_fault *why)
{
    if (!self->asked_to_close && !member_is_closed(self))
        put_close(self->upwards, why);
    self->asked_to_close = true;
}

/* NULL if no request waits for a verdict under that id. */
static request *take_waiting(member *self, uint64_t id)
{
    name *name = names_find(&self->names, id);

    if (name == NULL)
        return NULL;

    request *waiting = name->holder;
    name->holder = NULL;
    return waiting;
}

void member_close(member *self, const roundel_fault *why)
{
    request *waiting;

    if (member_is_closed(self))
        return;
    self->cause = *why;
    while ((waiting = queue_pop(&self->forming)) != NULL)
        refuse(self, waiting, why);
    for (size_t id = 0; id < self->names.by_id.count; id++) {
        if ((waiting = take_waiting(self, id)) != NULL)
            refuse(self, waiting, why);
    }
}

static void on_take(member *self, reader *body)
{
    uint64_t id = get_number(body, MAX_ID);
    request *taken = body->bad ? NULL : take_waiting(self, id);

    if (taken == NULL) {
        body->bad = true;
        return;
    }
    queue_push(&self->forming, taken);
    self->forming_length++;
}

static void on_run(member *self, reader *body)
{
    algorithm chosen = (algorithm)get_number(body, ALGORITHM_LIMIT - 1);
    request *first = self->forming.head;

    body->bad |= first == NULL;
    if (body->bad)
        return;
    first->algorithm = chosen;
    first->batch_length = self->forming_length;
    self->forming_length = 0;
    queue_splice(&self->planned, &self->forming);
}

static void on_reject(member *self, reader *body)
{
    uint64_t id = get_number(body, MAX_ID);
    roundel_fault why;

    get_fault(body, &why);
    request *rejected = body->bad ? NULL : take_waiting(self, id);
    if (rejected == NULL) {
        body->bad = true;
        return;
    }
    request_fail_verbatim(rejected, why.status, why.message);
    queue_push(&self->failed, rejected);
}

static void on_close(member *self, reader *body)
{
    roundel_fault why;

    get_fault(body, &why);
    if (!body->bad)
        member_close(self, &why);
}

void member_receive(member *self, int type, reader *body)
{
    if (type == MESSAGE_TAKE)
        on_take(self, body);
    else if (type == MESSAGE_RUN)
        on_run(self, body);
    else if (type == MESSAGE_REJECT)
        on_reject(self, body);
    else if (type == MESSAGE_CLOSE)
        on_close(self, body);
    else
        body->bad = true;
}
