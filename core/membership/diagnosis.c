#include "diagnosis.h"

#include <inttypes.h>

#include "creation.h"
#include "first_exit.h"
#include "model/topology.h"
#include "slots.h"

/* For so long, refused connections may mean only that the members are changing. */
static const double refusal_seconds = 3;
static const double first_warning_seconds = 10;

diagnosis diagnosis_begin(const consensus *state, const agent_config *config,
                          const options *options)
{
    return (diagnosis){state, config, options, first_warning_seconds, state->now};
}

roundel_status diagnose_removal(const consensus *state, roundel_fault *fault)
{
    if (state->status.is_leaving)
        return fail(fault, ROUNDEL_ERROR_DISMISSED,
                    "this process has left the job, as it asked to");
    if (state->members.is_superseded)
        return fail(fault, ROUNDEL_ERROR_DISMISSED,
                    "the job that this process was restarted for still runs, and could not be "
                    "reached at first; start the process again to join it");
    if (state->members.count == 0)
        return fail(fault, ROUNDEL_ERROR_PEER_LOST,
                    "the job is over: no rank that has its state is left");
    return fail(fault, ROUNDEL_ERROR_DISMISSED,
                "the job has gone on to epoch %" PRIu64 " without this process, which it took for "
                "frozen or cut off",
                state->members.epoch);
}

/* Fails with the reason if the wait is over, and otherwise logs it now and then. */
static roundel_status warn_or_fail(diagnosis *self, const char *doing, double waited, bool is_over,
                                   const roundel_fault *why, roundel_fault *fault)
{
    if (is_over)
        return fault_copy(fault, why);
    if (waited >= self->warn_after) {
        log_line(self->options, LOG_WARNING, "still %s after %g s: %s", doing, self->warn_after,
                 why->message);
        self->warn_after *= 4;
    }
    return ROUNDEL_OK;
}

void diagnose_epoch(const diagnosis *self)
{
    const consensus *state = self->state;
    const node *evicted = &state->members.evicted;
    char hold[64] = "";
    text out = TEXT_IN(hold);

    if (state->rank != 0 || evicted->id == 0)
        return;
    if (state->members.has_evicted)
        text_add(&out, "; nobody is admitted for %.0f s", state->admits_from - state->now);
    log_line(self->options, LOG_WARNING,
             "the process with RANK %d on %s is frozen or cut off, and has been left out%s",
             evicted->launch_rank, endpoint_host(&evicted->address).string, hold);
}

/* Joining */

static void describe_conflict(const consensus *state, slot_conflict conflict, roundel_fault *out)
{
    static const char *const differences[] = {
        [SLOT_OF_OTHER_SIZE] = "another WORLD_SIZE", [SLOT_OF_OTHER_COMMAND] = "another command"};
    endpoint_text host = endpoint_host(&state->members.nodes[0].address);
    int rank = state->own.launch_rank;

    if (conflict == SLOT_TAKEN)
        fault_set(out, ROUNDEL_ERROR_INVALID,
                  "the job that runs on %s has a process with RANK %d already; check RANK, and "
                  "that no other job uses this MASTER_PORT",
                  host.string, rank);
    else
        fault_set(out, ROUNDEL_ERROR_INVALID,
                  "a job with this secret and MASTER_PORT runs on %s, but its rank %d was started "
                  "with %s; end that job or choose another port, or else set ROUNDEL_JOIN_HOSTS=%s "
                  "to join it",
                  host.string, rank, differences[conflict], host.string);
}

static roundel_status diagnose_running_job(diagnosis *self, roundel_fault *fault)
{
    const consensus *state = self->state;
    slot_conflict conflict = slots_find_conflict(&state->members, &state->own);
    double waited = state->now - self->fitted_at;
    roundel_fault why;

    /* A job lists a dead member until the survivors have finished their step, and recovered. */
    if (conflict == SLOT_NO_CONFLICT || (conflict == SLOT_TAKEN && !state->is_job_healthy)) {
        self->fitted_at = state->now;
        return ROUNDEL_OK;
    }
    if (conflict == SLOT_OF_OTHER_ENCRYPTION)
        return fail(
            fault, ROUNDEL_ERROR_INVALID,
            "ROUNDEL_ENCRYPT is %s here but %s in the job; all ranks need the same",
            encryption_names[self->options->encrypt],
            encryption_names[(unsigned)state->members.nodes[0].encryption % (ENCRYPT_ALL + 1)]);
    describe_conflict(state, conflict, &why);
    return warn_or_fail(self, "joining", waited, waited > self->options->start_timeout, &why,
                        fault);
}

static void add_missing_ranks(const consensus *state, int size, text *out)
{
    node waiting[MAX_MEMBERS];
    bool is_present[MAX_MEMBERS] = {true};
    rank_run missing[MAX_MEMBERS];
    size_t count = 0;

    for (int i = joiners_list(&state->joiners, NULL, state->now, waiting, MAX_MEMBERS); i-- > 0;) {
        if (waiting[i].launch_rank >= 0 && waiting[i].launch_rank < size)
            is_present[waiting[i].launch_rank] = true;
    }
    for (int rank = 0; rank < size; rank++) {
        if (!is_present[rank])
            missing[count++] = (rank_run){rank, 1};
    }
    text_add(out, ", without ");
    topology_describe_ranks(NULL, out, missing, count);
}

static roundel_status diagnose_creation(diagnosis *self, roundel_fault *fault)
{
    const options *options = self->options;
    int present = creation_count_present(self->state);
    int size = self->config->first_size;
    double waited = self->state->now - self->fitted_at;
    bool has_too_few = present < MIN(size, options->min_ranks);
    bool is_over = has_too_few && waited > options->start_timeout;
    roundel_fault why = {ROUNDEL_ERROR_TIMEOUT, ""};
    text out = TEXT_IN(why.message);
    first_exit exited;

    /* The launcher takes that for the end of the job, and starts no other worker. */
    if (first_exit_read(&exited) && options->min_ranks >= size)
        return fail(fault, ROUNDEL_ERROR_PEER_LOST,
                    "worker %d exited before it had joined the job; every one has to call init",
                    exited.rank);
    if (!is_over && waited < self->warn_after)
        return ROUNDEL_OK;
    text_add(&out, "only %d of %d ranks joined", present, size);
    if (is_over)
        text_add(&out, " within %g s (ROUNDEL_START_TIMEOUT)", options->start_timeout);
    if (present < size)
        add_missing_ranks(self->state, size, &out);
    if (has_too_few)
        text_add(&out, ", and the job needs %d (ROUNDEL_MIN_RANKS)", options->min_ranks);
    else
        text_add(&out,
                 "; they start without the others unless those are heard from within %g s "
                 "(ROUNDEL_TIMEOUT), running the job already",
                 options->timeout);
    return warn_or_fail(self, "starting", waited, is_over, &why, fault);
}

static roundel_status diagnose_silence(diagnosis *self, bool has_met_other_key,
                                       roundel_fault *fault)
{
    const consensus *state = self->state;
    double silence = state->now - state->last_answer;
    endpoint_text contact = endpoint_describe(&state->contacts->items[0]);
    roundel_fault why;

    if (!state->has_been_answered && has_met_other_key)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "this process has its secret from %s, and the job at %s has another",
                    self->config->secret.source.string, contact.string);
    if (state->last_refusal > state->now - 1 &&
        (self->config->is_late || state->has_been_answered || first_exit_read(&(first_exit){0})))
        return fail(fault, ROUNDEL_ERROR_DISMISSED, "there is no job to join at %s any more",
                    contact.string);
    fault_set(&why, ROUNDEL_ERROR_TIMEOUT, "no job has answered at %s", contact.string);
    return warn_or_fail(self, "joining", silence, false, &why, fault);
}

roundel_status diagnose_joining(diagnosis *self, bool has_met_other_key, roundel_fault *fault)
{
    const consensus *state = self->state;
    double silence = state->now - state->last_answer;
    bool may_create = state->is_creator && !state->status.has_been_member;

    if (state->now - state->job_heard_at < refusal_seconds)
        return diagnose_running_job(self, fault);
    if (may_create)
        return diagnose_creation(self, fault);
    if (silence > self->options->start_timeout)
        return fail(fault, ROUNDEL_ERROR_TIMEOUT,
                    "no job has answered at %s for %g s (ROUNDEL_START_TIMEOUT)",
                    endpoint_describe(&state->contacts->items[0]).string,
                    self->options->start_timeout);
    return silence > refusal_seconds ? diagnose_silence(self, has_met_other_key, fault)
                                     : ROUNDEL_OK;
}

/* Recovering */

static void describe_wait(const consensus *state, text *out)
{
    rank_run silent[MAX_MEMBERS];
    rank_run busy[MAX_MEMBERS];
    size_t silent_count = 0;
    size_t busy_count = 0;
    int gone = 0;

    for (int rank = 0; rank < state->members.count; rank++) {
        const peer *each = &state->peers[rank];

        if (each->is_dead)
            gone++;
        else if (state->now - each->silent_since > 1)
            silent[silent_count++] = (rank_run){rank, 1};
        else if (each->status.promised > 0 && !each->status.is_ready)
            busy[busy_count++] = (rank_run){rank, 1};
    }
    text_add(out, "of the %d ranks of epoch %" PRIu64 ", %d have exited", state->members.count,
             state->members.epoch, gone);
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

roundel_status diagnose_recovery(diagnosis *self, roundel_fault *fault)
{
    const consensus *state = self->state;
    double waited = state->now - state->recovering_since;
    bool is_over = waited > state->ready_timeout + 2 * self->options->timeout;
    roundel_fault why = {ROUNDEL_ERROR_TIMEOUT, ""};
    text out = TEXT_IN(why.message);

    if (!is_over && waited < self->warn_after)
        return ROUNDEL_OK;
    text_add(&out, "%s", is_over ? "cannot recover: " : "");
    describe_wait(state, &out);
    return warn_or_fail(self, "recovering", waited, is_over, &why, fault);
}
