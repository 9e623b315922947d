/* Usage: simulate SEED [COUNT]
 *
 * Plays the jobs of COUNT seeds from SEED on, and prints a line for each. */
#include <inttypes.h>
#include <stdio.h>

#include "check.h"
#include "parse.h"
#include "verify.h"

/* Flushed, so that the last line names the seed even if the program is killed. */
static void exchange_settings(const job_plan *job_plan, int64_t seed)
{
    static const char *const endings[] = {[RUNS_TO_THE_END] = "no failure",
                                          [CRASH] = "a crash",
                                          [CRASH_WHILE_SENDING] = "a crash while sending",
                                          [EARLY_SHUTDOWN] = "a shutdown"};
    static const char *const carriers[] = {[NO_SESSIONS] = "",
                                           [CLEAR_SESSIONS] = "clear sessions, ",
                                           [SEALED_SESSIONS] = "sealed sessions, "};

    printf("seed %" PRId64 ": %d ranks %s, %s algorithm, %s, %s%s%s: ", seed,
           job_plan->topology.size, layout_names[job_plan->layout],
           algorithm_names[job_plan->tuning.algorithm],
           job_plan->tuning.has_shared_memory ? "shared memory" : "streams",
           job_plan->conditions.hop_bytes > 0 ? "a long link, " : "",
           carriers[job_plan->conditions.carrier], endings[job_plan->ending]);
    (void)fflush(stdout);
}

static void summarise(const runner *self)
{
    const job_plan *job_plan = &self->job_plan;
    int succeeded = 0;
    int mismatched = 0;
    int cut_short = 0;
    int joins = 0;

    for (const rank_state *one = self->ranks; one < self->ranks + job_plan->topology.size; one++) {
        for (int i = 0; i < job_plan->submission_count * MAX_GROUP; i++) {
            const op_record *each = &one->records[i];
            const submission *submission = &job_plan->submissions[i / MAX_GROUP];
            bool ok = each->completed && each->status == ROUNDEL_OK;

            succeeded += ok;
            joins += ok && submission_op(submission)->collective == ROUNDEL_JOIN;
            mismatched += each->status == ROUNDEL_ERROR_MISMATCH;
            cut_short += each->completed && each->status != submission->expected;
        }
    }
    printf("piggybacked=%d matched=%" PRIu64 " ", self->piggybacked,
           node_matched_batches(self->cluster.nodes[0]));
    printf("succeeded=%d joins=%d mismatched=%d cut_short=%d messages=%" PRId64 " turns=%" PRId64
           " resets=%" PRId64 " resent_bytes=%" PRId64 " clock=%" PRId64 "\n",
           succeeded, joins, mismatched, cut_short, self->cluster.network.messages,
           self->cluster.turns, self->cluster.network.resets, self->cluster.network.resent_bytes,
           self->cluster.event_queue.now);
}

static void play(int64_t seed)
{
    check_context("seed %" PRId64, seed);

    runner *job = runner_new((uint64_t)seed);
    exchange_settings(&job->job_plan, seed);
    runner_run(job);
    verify_rest(job);
    runner_shut_down(job);
    verify_shutdown(job);
    summarise(job);
    runner_free(job);
}

int main(int argc, char **argv)
{
    int64_t first;
    int64_t count = 1;

    if (argc < 2 || argc > 3 || !parse_integer(argv[1], 0, INT64_MAX / 2, &first) ||
        (argc == 3 && !parse_integer(argv[2], 1, INT32_MAX, &count))) {
        (void)fputs("usage: simulate SEED [COUNT]\n", stderr);
        return 2;
    }
    for (int64_t seed = first; seed < first + count; seed++)
        play(seed);
    return 0;
}
