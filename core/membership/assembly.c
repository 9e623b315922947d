#include "assembly.h"

#include <inttypes.h>
#include <stdlib.h>

#include "blocking.h"
#include "clock.h"
#include "descriptor.h"
#include "macros.h"

/* Founders that come later than this after the one before are admitted like any newcomer. */
static const double straggler_seconds = 5;
/* For so long, shut doors may mean only that the members are changing. */
static const double desertion_seconds = 3;
static const double reminder_seconds = 10;
/* All were ready when the epoch was chosen, so whoever takes longer is in trouble. */
static const double star_seconds = 3;

roundel_status assembly_await_founders(delegate *self, int founders, roundel_fault *fault)
{
    council *council = delegate_lock(self);
    double deadline = council->now + self->options.start_timeout;
    int present;

    while ((present = 1 + council_count_applicants(council)) < founders &&
           council->now < deadline &&
           (present < self->options.min_ranks ||
            council->now < council->last_arrival + straggler_seconds))
        delegate_wait(self);
    council_seek(council, false);
    delegate_unlock(self);

    if (present < MIN(founders, self->options.min_ranks))
        return fail(fault, ROUNDEL_ERROR_TIMEOUT,
                    "only %d of %d ranks joined within %g s (ROUNDEL_START_TIMEOUT), and the job "
                    "needs %d (ROUNDEL_MIN_RANKS)",
                    present, founders, self->options.start_timeout, self->options.min_ranks);
    return ROUNDEL_OK;
}

static roundel_status explain_dismissal(const council *council, roundel_fault *fault)
{
    if (council->stance.is_leaving)
        return fail(fault, ROUNDEL_ERROR_DISMISSED,
                    "this process has left the job, as it asked to");
    if (council->members.count == 0)
        return fail(fault, ROUNDEL_ERROR_PEER_LOST,
                    "the job is over: no rank that has its state is left");
    return fail(fault, ROUNDEL_ERROR_DISMISSED,
                "the job has gone on to epoch %" PRIu64 " without this process, which it took for "
                "frozen or cut off",
                council->members.epoch);
}

static roundel_status judge_application(const delegate *self, roundel_fault *fault)
{
    const council *council = &self->council;
    double silence = council->now - council->last_answer;

    if (silence > desertion_seconds && council->members.job == 0 && self->post.has_met_stranger)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "this process has its secret from %s, and the job at %s has another",
                    self->secret.source.string, endpoint_describe(self->contacts.items).string);
    if (silence > desertion_seconds && council->last_refusal > council->now - 1 &&
        (self->is_late || council->members.job != 0))
        return fail(fault, ROUNDEL_ERROR_DISMISSED, "there is no job to join at %s any more",
                    endpoint_describe(self->contacts.items).string);
    if (silence > self->options.start_timeout)
        return fail(fault, ROUNDEL_ERROR_TIMEOUT,
                    "no job has answered at %s for %g s (ROUNDEL_START_TIMEOUT)",
                    endpoint_describe(self->contacts.items).string, self->options.start_timeout);
    return ROUNDEL_OK;
}

static void describe_wait(const council *council, text *out)
{
    rank_run silent[MAX_MEMBERS];
    rank_run busy[MAX_MEMBERS];
    size_t silent_count = 0;
    size_t busy_count = 0;
    int gone = 0;

    for (int rank = 0; rank < council->members.count; rank++) {
        const colleague *each = &council->colleagues[rank];

        gone += each->is_dead;
        if (!each->is_dead && council->now - each->silent_since > 1)
            silent[silent_count++] = (rank_run){rank, 1};
        else if (!each->is_dead && each->stance.promised > 0 && !each->stance.is_ready)
            busy[busy_count++] = (rank_run){rank, 1};
    }
    text_add(out, "of the %d ranks of epoch %" PRIu64 ", %d have exited", council->members.count,
             council->members.epoch, gone);
    if (silent_count > 0) {
        text_add(out, ", and there is no answer from ");
        topology_describe_ranks(NULL, out, silent, silent_count);
    }
    if (busy_count > 0) {
        text_add(out, "; it still waits for ");
        topology_describe_ranks(NULL, out, busy, busy_count);
        text_add(out, " to ask for recovery");
    } else {
        text_add(out, "; it takes more than half of them to go on");
    }
}

static roundel_status judge_search(const delegate *self, double *reminder, roundel_fault *fault)
{
    const council *council = &self->council;
    double waited = council->now - council->seeking_since;
    bool is_over = waited > council->patience + 2 * self->options.timeout;
    roundel_fault why;
    text out = TEXT_IN(why.message);

    if (!is_over && waited < *reminder)
        return ROUNDEL_OK;
    describe_wait(council, &out);
    if (is_over)
        return fail(fault, ROUNDEL_ERROR_TIMEOUT, "cannot recover: %s", why.message);
    log_line(&self->options, LOG_WARNING, "still recovering after %g s: %s", *reminder,
             why.message);
    *reminder *= 4;
    return ROUNDEL_OK;
}

roundel_status assembly_await_epoch(delegate *self, uint64_t *epoch, roundel_fault *fault)
{
    council *council = delegate_lock(self);
    roundel_status status = ROUNDEL_OK;
    double reminder = reminder_seconds;

    while (status == ROUNDEL_OK && council->state != COUNCIL_FORMING) {
        status = council->state == COUNCIL_DISMISSED  ? explain_dismissal(council, fault)
                 : council->state == COUNCIL_APPLYING ? judge_application(self, fault)
                                                      : judge_search(self, &reminder, fault);
        if (status == ROUNDEL_OK)
            delegate_wait(self);
    }
    *epoch = council->members.epoch;
    delegate_unlock(self);
    return status;
}

/* The rest is called with the delegate locked. */

static bool may_still_form(const delegate *self, double deadline)
{
    return self->council.state == COUNCIL_FORMING && !self->council.is_troubled &&
           clock_now() < deadline;
}

static bool gather(delegate *self, rendezvous *star, double deadline)
{
    for (int rank = 1; rank < star->size; rank++) {
        while (self->star[rank] < 0 || self->star_epoch != self->council.members.epoch) {
            if (!may_still_form(self, deadline))
                return false;
            delegate_wait(self);
        }
    }
    for (int rank = 1; rank < star->size; rank++) {
        star->sockets[rank] = self->star[rank];
        self->star[rank] = -1;
    }
    return true;
}

/* A connection that rank 0 has accepted, or -1. */
static int visit(const endpoint *door, const job_key *key, claims own, double deadline)
{
    handshake_result result = HANDSHAKE_BROKEN;
    int socket = endpoint_dial(door);
    handshake handshake;

    if (socket >= 0 && wait_for_socket(socket, POLLOUT, deadline) &&
        endpoint_is_connected(socket) && handshake_begin(&handshake, socket, CALLER, key, 0, own))
        result = HANDSHAKE_PENDING;
    while (result == HANDSHAKE_PENDING && wait_for_socket(socket, POLLIN, deadline))
        result = handshake_advance(&handshake, socket);
    if (result != HANDSHAKE_PROVEN)
        descriptor_close(&socket);
    return socket;
}

/* Rank 0 may not have heard of the epoch yet. */
static bool call_on_rank_0(delegate *self, rendezvous *star, double deadline)
{
    endpoint door = self->council.members.people[0].door;
    claims own = {star->rank, delegate_ticket(self)};

    star->sockets[0] = -1;
    while (star->sockets[0] < 0 && may_still_form(self, deadline)) {
        delegate_unlock(self);
        star->sockets[0] = visit(&door, &self->secret.key, own, deadline);
        if (star->sockets[0] < 0)
            (void)poll(NULL, 0, 5);
        delegate_lock(self);
    }
    return star->sockets[0] >= 0;
}

static roundel_status connect_star(delegate *self, rendezvous *star, roundel_fault *fault)
{
    double deadline = clock_now() + MAX(star_seconds, self->options.timeout / 10);

    star->rank = self->council.rank;
    star->size = self->council.members.count;
    star->sockets = malloc((size_t)star->size * sizeof(int));
    if (star->sockets == NULL)
        return fail_no_memory(fault);
    for (int rank = 0; rank < star->size; rank++)
        star->sockets[rank] = -1;
    if ((star->rank == 0 ? gather : call_on_rank_0)(self, star, deadline))
        return ROUNDEL_OK;
    return fail(fault, ROUNDEL_ERROR_PEER_LOST, "a rank was lost while the group was forming");
}

roundel_status assembly_form_star(delegate *self, rendezvous *star, roundel_fault *fault)
{
    *star = (rendezvous){.timeout = self->options.timeout, .venue.secret = self->secret};

    const council *council = delegate_lock(self);
    roundel_status status = council->state == COUNCIL_FORMING
                                ? connect_star(self, star, fault)
                                : fail(fault, ROUNDEL_ERROR_PEER_LOST, "the epoch is over already");
    delegate_unlock(self);
    return status;
}

/* A process chooses its device once, so a newcomer has to get the number that has come free. */
int assembly_keep_slot(delegate *self, int first)
{
    if (self->slot < 0)
        self->slot = first;
    return self->slot;
}

void assembly_run(delegate *self, const atomic_bool *has_ended, double timeout)
{
    council_run(delegate_lock(self));
    self->group_has_ended = has_ended;
    self->council.timeout = timeout;
    delegate_unlock(self);
}

void assembly_seek(delegate *self, bool after_timeout)
{
    council *council = delegate_lock(self);

    self->group_has_ended = NULL;
    council_seek(council, after_timeout);
    delegate_unlock(self);
}

double assembly_admits_in(delegate *self)
{
    const council *council = delegate_lock(self);
    double seconds = council->closed_until - council->now;

    delegate_unlock(self);
    return seconds;
}

void assembly_note_commit(delegate *self, uint64_t epoch, bool is_leaving)
{
    stance *own = &delegate_lock(self)->stance;

    stance_note_commit(own, epoch);
    own->is_leaving |= is_leaving;
    delegate_unlock(self);
}

bool assembly_wants_change(delegate *self, int rank)
{
    const council *council = delegate_lock(self);
    bool wants = council->stance.is_leaving || (rank == 0 && council_count_applicants(council) > 0);

    delegate_unlock(self);
    return wants;
}
