/* Each rank submits a round in an order of its own, with pauses, so batches differ from run to
 * run. */
#include <stdlib.h>
#include <unistd.h>

#include "suite.h"

typedef struct joining {
    roundel_request *request;
    int last_rank;
} joining;

/* Ordered units get new places among the rest, but not among themselves. */
static void shuffle_units(suite *self, int *order)
{
    int next_ordered = 0;

    for (int i = 0; i < self->unit_count; i++) {
        int other = pick_alone(self, i + 1);

        order[i] = order[other];
        order[other] = i;
    }
    for (int i = 0; i < self->unit_count; i++) {
        if (!self->units[order[i]].ordered)
            continue;
        while (!self->units[next_ordered].ordered)
            next_ordered++;
        order[i] = next_ordered++;
    }
}

static void submit_unit(suite *self, const unit *next)
{
    trial *trials = &self->round[next->first];
    roundel_op ops[ROUND_LENGTH];
    roundel_request *requests[ROUND_LENGTH];

    if (trials->job == NULL)
        return;
    for (int i = 0; i < next->length; i++)
        trial_deliver(&trials[i]);
    if (next->room == 1) {
        EXPECT_OK(roundel_submit(self->job.group, &trials->op, &trials->request));
        return;
    }
    for (int i = 0; i < next->length; i++)
        ops[i] = trials[i].op;
    EXPECT_OK(roundel_submit_grouped(self->job.group, ops, next->length, requests));
    for (int i = 0; i < next->length; i++)
        trials[i].request = requests[i];
}

static void submit_units(suite *self)
{
    int order[ROUND_LENGTH] = {0};

    shuffle_units(self, order);
    for (int i = 0; i < self->unit_count; i++) {
        if (pick_alone(self, 32) == 0)
            usleep((useconds_t)pick_alone(self, 500));
        submit_unit(self, &self->units[order[i]]);
    }
}

/* Joins the parties in which this rank sits the round out, or the others. */
static void submit_joins(suite *self, joining *joins, bool sitting_out)
{
    for (int i = 0; i < PARTIES && self->stage == JOINED_RANKS; i++) {
        const party *members = &self->parties[i];
        int place = party_place(members, self->job.rank);
        roundel_op op = {.struct_size = sizeof op,
                         .collective = ROUNDEL_JOIN,
                         .output = &joins[i].last_rank,
                         .process_set = members->process_set};

        if (place >= 0 && members->joined[place] == sitting_out) {
            joins[i].last_rank = -1;
            EXPECT_OK(roundel_submit(self->job.group, &op, &joins[i].request));
        }
    }
}

static bool had_work(const suite *self, const party *members)
{
    for (int i = 0; i < self->length; i++) {
        if (self->round[i].party == members)
            return true;
    }
    return false;
}

/* Work can end only after the others have joined, so a rank that did some is the last. */
static void finish_joins(suite *self, const joining *joins)
{
    for (int i = 0; i < PARTIES; i++) {
        const party *members = &self->parties[i];

        if (joins[i].request == NULL)
            continue;
        EXPECT_OK(roundel_wait(joins[i].request));

        int last = party_place(members, joins[i].last_rank);
        EXPECT(last >= 0 && !(members->joined[last] && had_work(self, members)));
    }
}

/* A rank that has no digest for a trial gives 0, which changes no maximum. */
static void expect_same_digests(suite *self)
{
    uint64_t highest[ROUND_LENGTH];

    for (int i = 0; i < self->length; i++)
        highest[i] = self->round[i].digest;
    EXPECT_OK(roundel_allreduce(self->job.group, "digests", highest, highest, self->length,
                                ROUNDEL_UINT64, ROUNDEL_MAX));
    for (int i = 0; i < self->length; i++) {
        if (self->round[i].job != NULL && self->round[i].digest != highest[i])
            FAIL("%s: ranks got different bits", self->round[i].name);
    }
}

void run_round(suite *self)
{
    joining joins[PARTIES] = {0};
    trial *end = self->round + self->length;

    for (trial *each = self->round; each < end; each++) {
        each->withheld = true;
        if (trial_involves(each, &self->job))
            trial_prepare(each, &self->job);
    }

    submit_joins(self, joins, true);
    submit_units(self);
    for (trial *each = self->round; each < end; each++) {
        if (each->job != NULL)
            EXPECT_OK(roundel_wait(each->request));
        trial_fetch(each);
    }
    submit_joins(self, joins, false);
    finish_joins(self, joins);

    for (trial *each = self->round; each < end; each++) {
        if (each->job != NULL)
            trial_check(each);
    }
    expect_same_digests(self);
    self->total += self->length;
    self->length = 0;
    self->unit_count = 0;
}
