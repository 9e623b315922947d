/* The member's side of what comes down from the sequencer. */
#include <string.h>

#include "member.h"
#include "op_group.h"

/* Moves the op group that waits for a response under a name to `out`. Returns its length, or 0. */
static size_t take_waiting(name *name, request_queue *out)
{
    request *next = name != NULL ? name->holder : NULL;
    size_t length = next != NULL ? next->group_length : 0;

    for (size_t left = length; left > 0; left--) {
        request *each = next;

        each->entry.awaits_response = false;
        next = each->next;
        queue_push(out, each);
    }
    if (name != NULL)
        name->holder = NULL;
    return length;
}

static void take_join(scope *scope, request_queue *out)
{
    if (scope->joining != NULL)
        queue_push(out, scope->joining);
    scope->joining = NULL;
}

static void fail_all(member *self, request_queue *failing, const roundel_fault *why)
{
    for (request *each = failing->head; each != NULL; each = each->next)
        request_fail(each, why->status, why->message);
    queue_splice(&self->failed, failing);
}

void member_close(member *self, const roundel_fault *why)
{
    const name_table *scopes = &self->scopes->table;

    if (member_is_closed(self))
        return;
    self->cause = *why;
    for (size_t id = 0; id < self->names.by_id.count; id++)
        take_waiting(names_find(&self->names, id), &self->forming);
    for (size_t id = 0; id < scopes->by_id.count; id++) {
        if (names_find(scopes, id) != NULL)
            take_join(names_find(scopes, id)->holder, &self->forming);
    }
    self->may_lack_batches = self->forming.head != NULL && why->status != ROUNDEL_ERROR_SHUTDOWN;
    fail_all(self, &self->forming, why);
}

static void remove_set(member *self, scope *set)
{
    request_queue failing = {0};
    roundel_fault why;

    for (size_t id = 0; id < self->names.by_id.count; id++) {
        name *each = names_find(&self->names, id);

        if (each != NULL && each->key.scope == set->id)
            take_waiting(each, &failing);
    }
    take_join(set, &failing);
    fault_set(&why, ROUNDEL_ERROR_INVALID,
              "the set was removed before all its ranks had submitted this");
    fail_all(self, &failing, &why);
    scopes_remove_set(self->scopes, set);
}

/* It takes effect now, since the very next response may depend on it. */
static void change_sets(member *self, const request *change)
{
    if (change->signature.params.collective == COLLECTIVE_ADD_SET) {
        *(int *)change->output = scopes_add_set(self->scopes, change->input, (int)change->count);
        return;
    }

    scope *set = scopes_open(self->scopes, (scope_id)change->count);
    if (set != NULL)
        remove_set(self, set);
    scopes_release(self->scopes, set);
}

static void on_take(member *self, reader *body)
{
    name *name = names_find(&self->names, get_number(body, MAX_ID));
    ready_timing timing = get_ready_timing(body);
    request *first = name != NULL ? name->holder : NULL;
    size_t length = body->bad ? 0 : take_waiting(name, &self->forming);

    for (request *each = length > 0 ? first : NULL; each != NULL; each = each->next) {
        each->history.planned = self->now;
        each->history.sequencing = (float)timing.microseconds * 1e-6F;
        each->history.came_last = timing.came_last;
    }
    body->bad |= length == 0;
    self->forming_length += length;
    if (length > 0 && traits_of(&self->forming.tail->signature)->changes_sets)
        change_sets(self, self->forming.tail);
}

static void add_placeholder(member *self, scope *scope, const signature *given)
{
    request *is_placeholder = request_clone(&(request){.key = {.scope = scope->id, .name = ""},
                                                       .signature = *given,
                                                       .count = signature_count(given),
                                                       .is_placeholder = true,
                                                       .scope = scope,
                                                       .team = scope->team});
    if (is_placeholder == NULL) {
        self->out_of_memory = true;
        return;
    }
    scope->references++;
    self->pending++;
    queue_push(&self->forming, is_placeholder);
    self->forming_length++;
}

/* Returns a reference to a scope that this rank has joined, or NULL. */
static scope *open_joined(member *self, scope_id id, reader *body)
{
    scope *scope = body->bad ? NULL : scopes_open(self->scopes, id);

    body->bad |= scope == NULL || scope->joining == NULL;
    return scope;
}

static void on_placeholder(member *self, reader *body)
{
    blob bytes;
    scope *scope = open_joined(self, get_placeholder(body, &bytes), body);
    reader ops = reader_of(bytes);
    decoded_op each;

    for (size_t left = get_op_group_length(&ops); !body->bad && left > 0 && get_op(&ops, &each);
         left--)
        add_placeholder(self, scope, &each.signature);
    body->bad |= !reader_is_spent(&ops);
    scopes_release(self->scopes, scope);
}

static void on_run(member *self, reader *body)
{
    request *first = self->forming.head;

    /* Without memory for its placeholders, the group is about to end. */
    body->bad |= first == NULL && !self->out_of_memory;
    if (first == NULL)
        return;
    first->group_length = self->forming_length;
    self->forming_length = 0;
    queue_splice(&self->planned[lane_for(&first->signature.params)], &self->forming);
}

/* The join goes through the lane, so that it completes after everything that it stood in for. */
static void on_joined(member *self, reader *body)
{
    join_info info;
    scope *scope = open_joined(self, get_join(body, self->topology->size, &info), body);

    if (!body->bad && scope != NULL) {
        if (scope->joining->output != NULL)
            memcpy(scope->joining->output, &info.last_rank, sizeof(int));
        scope->unnamed = info.unnamed;
        take_join(scope, &self->planned[LANE_BULK]);
    }
    scopes_release(self->scopes, scope);
}

/* The sequencer knows only the first name of a group. */
static void name_item(const request *first, rejection *rejection)
{
    const request *item = first;

    for (size_t i = 0; i < rejection->item && item != NULL; i++)
        item = item->next;
    if (item != first && item != NULL && item->key.length > 0)
        fault_set(&rejection->why, rejection->why.status, "%s; ops[%zu] is %s",
                  rejection->why.message, rejection->item, quote(item->key.name).string);
}

static void on_reject(member *self, reader *body)
{
    name *name = names_find(&self->names, get_number(body, MAX_ID));
    request_queue rejected = {0};
    rejection rejection;

    get_rejection(body, &rejection);
    body->bad = body->bad || take_waiting(name, &rejected) == 0;
    name_item(rejected.head, &rejection);
    for (request *each = rejected.head; each != NULL; each = each->next)
        request_fail_verbatim(each, rejection.why.status, rejection.why.message);
    queue_splice(&self->failed, &rejected);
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
    static void (*const handlers[MESSAGE_LIMIT])(member *, reader *) = {
        [MESSAGE_TAKE] = on_take,     [MESSAGE_PLACEHOLDER] = on_placeholder,
        [MESSAGE_RUN] = on_run,       [MESSAGE_JOINED] = on_joined,
        [MESSAGE_REJECT] = on_reject, [MESSAGE_CLOSE] = on_close,
    };

    if (type < MESSAGE_LIMIT && handlers[type] != NULL)
        handlers[type](self, body);
    else
        body->bad = true;
}
