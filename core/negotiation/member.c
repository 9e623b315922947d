#include "member.h"

#include <string.h>

#include "arguments.h"
#include "op_group.h"

enum {
    /* More than any model has gradients. Past it, a new name pushes out an old one. */
    REMEMBERED_NAMES = 65536,
    /* Each new name may push out more than one, so that the table shrinks again after a burst. */
    EVICTION_TRIES = 4
};

void member_free(member *self)
{
    names_free(&self->names);
    buffer_free(&self->ops);
    buffer_free(&self->input);
}

static rank_label own_label(const member *self)
{
    return topology_label(self->topology, self->rank);
}

/* Submitting */

static void evict_old_names(member *self)
{
    for (int tries = 0; tries < EVICTION_TRIES && self->names.count > REMEMBERED_NAMES; tries++) {
        self->eviction_cursor = (self->eviction_cursor + 1) % self->names.by_id.count;

        name *old = names_find(&self->names, self->eviction_cursor);
        if (old != NULL && old->references == 0)
            names_remove(&self->names, old);
    }
}

static roundel_status claim_name(member *self, request *request, roundel_fault *why)
{
    name *name = names_intern_after(&self->names, self->latest_name, &request->key);

    if (name == NULL)
        return fail_no_memory(why);
    if (name->references > 0)
        return fail(why, ROUNDEL_ERROR_DUPLICATE,
                    "%s submitted this name again while it was still pending; give each "
                    "operation its own name, or wait for the first",
                    own_label(self).string);

    name->references = 1;
    request->name = name;
    self->latest_name = name->id;
    if (!name->parent_knows_id)
        evict_old_names(self);
    return ROUNDEL_OK;
}

static roundel_status enter_scope(member *self, request *request, roundel_fault *why)
{
    scope *scope = scopes_open(self->scopes, request->key.scope);

    if (scope == NULL && self->scopes->out_of_memory)
        return fail_no_memory(why);
    if (scope == NULL)
        return fail(why, ROUNDEL_ERROR_INVALID,
                    "there is no such set; it was never added, or has been removed");

    request->scope = scope;
    request->team = scope->team;
    self->pending++;
    scope->ordered_pending += request->ordered;
    if (scope->team == NULL)
        return fail(why, ROUNDEL_ERROR_INVALID, "%s is not in that set", own_label(self).string);
    if (scope->joining != NULL)
        return fail(why, ROUNDEL_ERROR_INVALID,
                    "%s has joined, and must wait for its join to complete",
                    own_label(self).string);
    if (scope->removal != NULL && request->ordered)
        return fail(why, ROUNDEL_ERROR_INVALID, "%s is removing that set", own_label(self).string);
    if (self->pending > ROUNDEL_MAX_PENDING)
        return fail(why, ROUNDEL_ERROR_INVALID, "%s already has %d operations pending, the limit",
                    own_label(self).string, ROUNDEL_MAX_PENDING);
    return ROUNDEL_OK;
}

static bool is_join(const request *request)
{
    return request->signature.params.collective == ROUNDEL_JOIN;
}

static bool is_probe(const request *request)
{
    return request->signature.params.collective == ROUNDEL_PROBE;
}

/* Whether it is matched with the other ranks' operations by its key. */
static bool is_announced(const request *request)
{
    return !request->ordered && !is_join(request) && !is_probe(request);
}

/* A failure here concerns this rank alone, and the others hear nothing of it. */
static roundel_status admit(member *self, request *request, bool leads, roundel_fault *why)
{
    key *key = &request->key;

    if (enter_scope(self, request, why) != ROUNDEL_OK && !member_is_closed(self))
        return why->status;
    if (request->scope != NULL && leads && key->length == 0 && key->ordinal == 0 &&
        is_announced(request))
        key->ordinal = ++request->scope->unnamed;
    if (member_is_closed(self))
        return fault_copy(why, &self->cause);
    if (!is_announced(request) || (!leads && key->length == 0))
        return ROUNDEL_OK;
    return claim_name(self, request, why);
}

static bool is_removal(const request *request)
{
    return request->signature.params.collective == COLLECTIVE_REMOVE_SET;
}

static scope *open_set_to_remove(member *self, const request *removal)
{
    return removal->count > 0 ? scopes_open(self->scopes, (scope_id)removal->count) : NULL;
}

static roundel_status begin_removal(member *self, const request *request, roundel_fault *why)
{
    scope *set = open_set_to_remove(self, request);

    if (set == NULL)
        return fail(why, ROUNDEL_ERROR_INVALID, "set %d, which %s", (int)request->count,
                    request->count == ROUNDEL_ALL_RANKS ? "cannot be removed" : "does not exist");

    /* Those are under way from the start, so nothing could call them off. */
    bool in_use = set->ordered_pending > 0;
    set->removal = in_use ? NULL : request;
    scopes_release(self->scopes, set);
    if (in_use)
        return fail(why, ROUNDEL_ERROR_INVALID,
                    "set %d, on which it has ordered operations pending; wait for those first",
                    (int)request->count);
    return ROUNDEL_OK;
}

/* The set is still there if the removal has failed. */
static void end_removal(member *self, const request *request)
{
    scope *set = open_set_to_remove(self, request);

    if (set != NULL && set->removal == request)
        set->removal = NULL;
    scopes_release(self->scopes, set);
}

/* A failure here is announced, so that the other ranks fail too and do not wait. An all-reduce has
 * nothing to check against its team. */
static void check_arguments(member *self, request *request)
{
    roundel_fault why;

    roundel_status status =
        is_removal(request) ? begin_removal(self, request, &why) : arguments_check(request, &why);
    if (status == ROUNDEL_OK)
        return;
    fault_set(&why, why.status, "%s gave %s", own_label(self).string, why.message);
    request_fail(request, why.status, why.message);
}

static blob encode(member *self, const request *first)
{
    self->ops.end = 0;
    put_op_group(&self->ops, first);
    self->out_of_memory |= self->ops.failed;
    return (blob){self->ops.data, self->ops.end};
}

static bool may_piggyback(const member *self, const request *subject)
{
    return self->piggybacking.limit > 0 && subject->key.scope == ROUNDEL_ALL_RANKS &&
           subject->status == ROUNDEL_OK && request_is_plain_allreduce(subject) &&
           (size_t)request_bytes(subject) <= self->piggybacking.limit;
}

/* One of several is better off in a batch with the others. */
static void announce(member *self, request *first, bool is_alone)
{
    blob ops = encode(self, first);

    self->input.end = 0;
    if (is_alone && may_piggyback(self, first))
        put_input(&self->input, self->rank, (blob){first->input, (size_t)request_bytes(first)});
    self->out_of_memory |= self->input.failed;

    blob input = {self->input.data, self->input.end};
    if (input.length > 0 && self->offers != NULL)
        offers_note_announcement(self->offers, first->name, ops, input);

    size_t mark = begin_ready(self->upwards, first->name, input);
    put_claim(self->upwards, (rank_run){self->rank, 1}, ops);
    end_message(self->upwards, mark);
    first->name->holder = first;
    self->unanswered += first->key.scope < SCOPE_PAIRS;
}

static void plan_in_order(member *self, request_queue *ops)
{
    ops->head->digest = op_group_digest(ops->head);
    queue_splice(&self->planned[LANE_ORDERED], ops);
}

static void join(member *self, request *request)
{
    request->scope->joining = request;
    self->unanswered++;
    put_join(self->upwards, MESSAGE_JOIN, request->scope->id,
             (join_info){self->rank, request->scope->unnamed});
}

static void send_probe(member *self, const request *probe, bool is_withdrawn)
{
    put_probe(self->upwards,
              &(probe_message){self->rank, is_withdrawn, {probe->key.name, probe->key.length}});
}

static void start_probe(member *self, request *probe)
{
    queue_push(&self->probes, probe);
    send_probe(self, probe, false);
}

static void refuse_group(member *self, request_queue *ops, request *invalid,
                         const roundel_fault *why)
{
    request_fail(invalid, why->status, why->message);
    for (request *each = ops->head; each != NULL; each = each->next)
        request_fail_verbatim(each, invalid->status, request_reason(invalid));
    queue_splice(&self->finished, ops);
}

request_queue member_admit(member *self, request_queue *submitted)
{
    request_queue ops = queue_pop_group(submitted);
    request *first = ops.head;
    roundel_fault why;

    for (request *each = first; each != NULL; each = each->next) {
        if (admit(self, each, each == first, &why) != ROUNDEL_OK) {
            refuse_group(self, &ops, each, &why);
            return (request_queue){0};
        }
    }
    for (request *each = first; each != NULL; each = each->next) {
        if (each->signature.params.collective != ROUNDEL_ALLREDUCE)
            check_arguments(self, each);
    }
    op_tracker_enter(&self->tracker, first);
    return ops;
}

static void fail_all(member *self, request_queue *failing, const roundel_fault *why)
{
    for (request *each = failing->head; each != NULL; each = each->next)
        request_fail(each, why->status, why->message);
    queue_splice(&self->finished, failing);
}

void member_announce(member *self, request_queue ops)
{
    if (member_is_closed(self))
        fail_all(self, &ops, &self->cause);
    else
        announce(self, ops.head, false);
}

void member_submit(member *self, request_queue *submitted)
{
    request_queue ops = member_admit(self, submitted);
    request *first = ops.head;

    if (first == NULL)
        return;
    if (is_join(first))
        join(self, first);
    else if (is_probe(first))
        start_probe(self, first);
    else if (first->ordered)
        plan_in_order(self, &ops);
    else
        announce(self, first, self->tracker.length == 1 && submitted->head == NULL);
}

/* One that ends like " #17" is taken to count calls, and so would never be used again. */
static bool is_worth_remembering(const key *key)
{
    size_t end = key->length;

    while (end > 0 && key->name[end - 1] >= '0' && key->name[end - 1] <= '9')
        end--;
    return key->length > 0 &&
           !(end >= 2 && end < key->length && memcmp(key->name + end - 2, " #", 2) == 0);
}

void member_retire(member *self, request *request)
{
    name *name = request->name;

    op_tracker_retire(&self->tracker, request);
    if (name != NULL) {
        name->references = 0;
        if (!is_worth_remembering(&name->key))
            names_remove(&self->names, name);
    }
    if (request->scope == NULL)
        return;
    if (is_removal(request))
        end_removal(self, request);
    self->pending--;
    request->scope->ordered_pending -= request->ordered;
    scopes_release(self->scopes, request->scope);
}

void member_ask_to_close(member *self, const roundel_fault *why)
{
    if (!self->asked_to_close && !member_is_closed(self))
        put_close(self->upwards, why);
    self->asked_to_close = true;
}

/* Responses from the sequencer */

/* Moves the op group that waits for a response under a name to `out`. Returns its length, or 0. */
static size_t take_waiting(member *self, name *name, request_queue *out)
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
    self->unanswered -= length > 0 && name->key.scope < SCOPE_PAIRS;
    return length;
}

static void take_join(member *self, scope *scope, request_queue *out)
{
    if (scope->joining == NULL)
        return;
    queue_push(out, scope->joining);
    scope->joining = NULL;
    self->unanswered--;
}

void member_close(member *self, const roundel_fault *why)
{
    const name_table *scopes = &self->scopes->table;

    if (member_is_closed(self))
        return;
    self->cause = *why;
    for (size_t id = 0; id < self->names.by_id.count; id++)
        take_waiting(self, names_find(&self->names, id), &self->forming);
    for (size_t id = 0; id < scopes->by_id.count; id++) {
        if (names_find(scopes, id) != NULL)
            take_join(self, names_find(scopes, id)->holder, &self->forming);
    }
    self->may_lack_batches = self->forming.head != NULL && why->status != ROUNDEL_ERROR_SHUTDOWN;
    fail_all(self, &self->forming, why);
    fail_all(self, &self->probes, why);
}

static void remove_set(member *self, scope *set)
{
    request_queue failing = {0};
    roundel_fault why;

    for (size_t id = 0; id < self->names.by_id.count; id++) {
        name *each = names_find(&self->names, id);

        if (each != NULL && each->key.scope == set->id)
            take_waiting(self, each, &failing);
    }
    take_join(self, set, &failing);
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
    size_t length = body->bad ? 0 : take_waiting(self, name, &self->forming);

    for (request *each = length > 0 ? first : NULL; each != NULL; each = each->next) {
        each->history.planned = self->now;
        each->history.sequencing = (float)timing.microseconds * 1e-6F;
        each->history.came_last = timing.came_last;
    }
    body->bad |= length == 0;
    self->waited_for += timing.waited;
    self->forming_length += length;
    if (length > 0 && traits_of(&self->forming.tail->signature)->changes_sets)
        change_sets(self, self->forming.tail);
}

static void on_inputs(member *self, reader *body)
{
    name *name = names_find(&self->names, get_number(body, MAX_ID));
    ready_timing timing = get_ready_timing(body);
    request *subject = name != NULL ? name->holder : NULL;
    const char *inputs[MAX_PIGGYBACK_RANKS];

    if (body->bad || subject == NULL || !may_piggyback(self, subject) ||
        !get_inputs(get_rest(body), (size_t)request_bytes(subject), self->topology->size, inputs)) {
        body->bad = true;
        return;
    }
    subject->history.planned = subject->history.started = self->now;
    subject->history.came_last = timing.came_last;
    self->waited_for += timing.waited;
    self->piggybacking.reduce(self->piggybacking.user, subject, inputs);
    (void)take_waiting(self, name, &self->finished);
}

static void on_waited(member *self, reader *body)
{
    self->waited_for += get_number(body, INT64_MAX);
}

static void add_placeholder(member *self, scope *scope, const signature *given)
{
    request *placeholder = request_clone(&(request){.key = {.scope = scope->id, .name = ""},
                                                    .signature = *given,
                                                    .count = signature_count(given),
                                                    .is_placeholder = true,
                                                    .scope = scope,
                                                    .team = scope->team});
    if (placeholder == NULL) {
        self->out_of_memory = true;
        return;
    }
    scope->references++;
    self->pending++;
    queue_push(&self->forming, placeholder);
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
    body->bad |= !reader_is_at_end(&ops);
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
        take_join(self, scope, &self->planned[LANE_BULK]);
    }
    scopes_release(self->scopes, scope);
}

/* A receive of this rank's may be on its way to that very send, and then the probes ask again. */
static void on_found(member *self, reader *body)
{
    key send = get_found(body, self->topology->size);
    const name *own = body->bad ? NULL : names_look_up(&self->names, &send);
    request_queue probes = {0};
    request *each;

    if (!body->bad)
        queue_splice(&probes, &self->probes);
    while ((each = queue_pop(&probes)) != NULL) {
        if (!key_starts_with(&send, each->key.name)) {
            queue_push(&self->probes, each);
        } else if (own != NULL && own->holder != NULL) {
            start_probe(self, each);
        } else {
            memcpy(each->output, &(int){pair_sender(send.scope)}, sizeof(int));
            each->history.planned = each->history.started = self->now;
            send_probe(self, each, true);
            queue_push(&self->finished, each);
        }
    }
}

/* The sequencer knows only the first name of an op group. */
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
    body->bad = body->bad || take_waiting(self, name, &rejected) == 0;
    name_item(rejected.head, &rejection);
    for (request *each = rejected.head; each != NULL; each = each->next)
        request_fail_verbatim(each, rejection.why.status, rejection.why.message);
    queue_splice(&self->finished, &rejected);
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
        [MESSAGE_FOUND] = on_found,   [MESSAGE_INPUTS] = on_inputs,
        [MESSAGE_WAITED] = on_waited,
    };

    if (type < MESSAGE_LIMIT && handlers[type] != NULL)
        handlers[type](self, body);
    else
        body->bad = true;
}
