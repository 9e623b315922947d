#include "diagnosis.h"

#include <inttypes.h>

#include "model/topology.h"

/* For so long, refused connections may mean only that the members are changing. */
static const double refusal_seconds = 3;

roundel_status diagnose_removal(const consensus *state, roundel_fault *fault)
{
    if (state->status.is_leaving)
        return fail(fault, ROUNDEL_ERROR_DISMISSED,
                    "this process has left the job, as it asked to");
    if (state->members.count == 0)
        return fail(fault, ROUNDEL_ERROR_PEER_LOST,
                    "the job is over: no rank that has its state is left");
    return fail(fault, ROUNDEL_ERROR_DISMISSED,
                "the job has gone on to epoch %" PRIu64 " without this process, which it took for "
                "frozen or cut off",
                state->members.epoch);
}

roundel_status diagnose_joining(const consensus *state, const agent_config *config,
                                const options *options, bool has_met_other_key,
                                roundel_fault *fault)
{
    double silence = state->now - state->last_answer;
    endpoint_text contact = endpoint_describe(&config->contacts.items[0]);

    if (silence > refusal_seconds && state->members.job == 0 && has_met_other_key)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "this process has its secret from %s, and the job at %s has another",
                    config->secret.source.string, contact.string);
    if (silence > refusal_seconds && state->last_refusal > state->now - 1 &&
        (config->is_late || state->members.job != 0))
        return fail(fault, ROUNDEL_ERROR_DISMISSED, "there is no job to join at %s any more",
                    contact.string);
    if (silence > options->start_timeout)
        return fail(fault, ROUNDEL_ERROR_TIMEOUT,
                    "no job has answered at %s for %g s (ROUNDEL_START_TIMEOUT)", contact.string,
                    options->start_timeout);
    return ROUNDEL_OK;
}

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

roundel_status diagnose_recovery(const consensus *state, const options *options, double *warn_after,
                                 roundel_fault *fault)
{
    double waited = state->now - state->recovering_since;
    bool is_over = waited > state->ready_timeout + 2 * options->timeout;
    roundel_fault why;
    text out = TEXT_IN(why.message);

    if (!is_over && waited < *warn_after)
        return ROUNDEL_OK;
    describe_wait(state, &out);
    if (is_over)
        return fail(fault, ROUNDEL_ERROR_TIMEOUT, "cannot recover: %s", why.message);
    log_line(options, LOG_WARNING, "still recovering after %g s: %s", *warn_after, why.message);
    *warn_after *= 4;
    return ROUNDEL_OK;
}
