/* Usage: simulate SEED [COUNT]
 *
 * Plays the jobs of COUNT seeds from SEED on, and prints a line for each. */
#include <inttypes.h>
#include <stdio.h>

#include "audit.h"
#include "check.h"
#include "parse.h"

/* Flushed, so that the last line names the seed even if the program is killed. */
static void exchange_settings(const script *script, int64_t seed)
{
    static const char *const endings[] = {[RUNS_TO_THE_END] = "no failure",
                                          [CRASH] = "a crash",
                                          [CRASH_IN_MID_SPEECH] = "a crash while sending",
                                          [EARLY_SHUTDOWN] = "a shutdown"};

    printf("seed %" PRId64 ": %d ranks %s, %s algorithm, %s, %s: ", seed, script->topology.size,
           layout_names[script->layout], algorithm_names[script->tuning.algorithm],
           script->tuning.lends ? "shared memory" : "streams", endings[script->ending]);
    (void)fflush(stdout);
}

static void summarise(const player *self)
{
    const script *script = &self->script;
    int succeeded = 0;
    int mismatched = 0;
    int cut_short = 0;
    int joins = 0;

    for (const actor *one = self->actors; one < self->actors + script->topology.size; one++) {
        for (int i = 0; i < script->unit_count * MAX_GROUP; i++) {
            const ticket *each = &one->tickets[i];
            const unit *unit = &script->units[i / MAX_GROUP];
            bool ok = each->completed && each->status == ROUNDEL_OK;

            succeeded += ok;
            joins += ok && unit_op(unit)->collective == ROUNDEL_JOIN;
            mismatched += each->status == ROUNDEL_ERROR_MISMATCH;
            cut_short += each->completed && each->status != unit->expected;
        }
    }
    printf("succeeded=%d joins=%d mismatched=%d cut_short=%d messages=%" PRId64 " turns=%" PRId64
           " clock=%" PRId64 "\n",
           succeeded, joins, mismatched, cut_short, self->cluster.network.messages,
           self->cluster.turns, self->cluster.timeline.now);
}

static void play(int64_t seed)
{
    check_context("seed %" PRId64, seed);

    player *job = player_new((uint64_t)seed);
    exchange_settings(&job->script, seed);
    player_play(job);
    audit_rest(job);
    player_leave(job);
    audit_departure(job);
    summarise(job);
    player_free(job);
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
