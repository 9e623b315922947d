/* Each rank submits a round in an order of its own, with pauses, so batches differ from run to
 * run. */
#include "suite.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    ROUND_LENGTH = 96,
    LONGEST_GROUP = 7,
    /* These are the whole job and three process sets. */
    MEMBER_SETS = 4
};

/* Neighbouring trials that are submitted with one call. */
typedef struct op_group {
    int first;
    int length;
    /* The length that it may reach. Above one, it is a grouped submit. */
    int room;
    const member_set *member_set;
    int priority;
    bool ordered;
} op_group;

struct suite {
    const job *job;
    /* The same on every rank, and different on each. */
    uint64_t shared_random;
    uint64_t own_random;
    /* It takes one in so many of the cases. */
    int32_t one_in;
    stage stage;
    member_set member_sets[MEMBER_SETS];

    trial round[ROUND_LENGTH];
    int length;
    op_group op_groups[ROUND_LENGTH];
    int op_group_count;
    int total;
};

int suite_pick(suite *self, int choices)
{
    return (int)(random_next(&self->shared_random) % (uint64_t)choices);
}

/* This draw differs between ranks. */
static int pick_alone(suite *self, int choices)
{
    return (int)(random_next(&self->own_random) % (uint64_t)choices);
}

const job *suite_job(const suite *self)
{
    return self->job;
}

stage suite_stage(const suite *self)
{
    return self->stage;
}

/* Running a round */

typedef struct joining {
    roundel_request *request;
    int last_rank;
} joining;

/* Ordered groups get new places among the rest, but not among themselves. */
static void shuffle_op_groups(suite *self, int *order)
{
    int next_ordered = 0;

    for (int i = 0; i < self->op_group_count; i++) {
        int other = pick_alone(self, i + 1);

        order[i] = order[other];
        order[other] = i;
    }
    for (int i = 0; i < self->op_group_count; i++) {
        if (!self->op_groups[order[i]].ordered)
            continue;
        while (!self->op_groups[next_ordered].ordered)
            next_ordered++;
        order[i] = next_ordered++;
    }
}

static void submit_op_group(suite *self, const op_group *next)
{
    trial *trials = &self->round[next->first];
    roundel_op ops[ROUND_LENGTH];
    roundel_request *requests[ROUND_LENGTH];

    if (trials->job == NULL)
        return;
    for (int i = 0; i < next->length; i++)
        trial_deliver(&trials[i]);
    if (next->room == 1) {
        EXPECT_OK(roundel_submit(self->job->group, &trials->op, &trials->request));
        return;
    }
    for (int i = 0; i < next->length; i++)
        ops[i] = trials[i].op;
    EXPECT_OK(roundel_submit_grouped(self->job->group, ops, next->length, requests));
    for (int i = 0; i < next->length; i++)
        trials[i].request = requests[i];
}

static void submit_op_groups(suite *self)
{
    int order[ROUND_LENGTH] = {0};

    shuffle_op_groups(self, order);
    for (int i = 0; i < self->op_group_count; i++) {
        if (pick_alone(self, 32) == 0)
            usleep((useconds_t)pick_alone(self, 500));
        submit_op_group(self, &self->op_groups[order[i]]);
    }
}

/* Joins the member sets in which this rank sits the round out, or the others. */
static void submit_joins(suite *self, joining *joins, bool sitting_out)
{
    for (int i = 0; i < MEMBER_SETS && self->stage == JOINED_RANKS; i++) {
        const member_set *members = &self->member_sets[i];
        int place = member_set_place(members, self->job->rank);
        roundel_op op = {.struct_size = sizeof op,
                         .collective = ROUNDEL_JOIN,
                         .output = &joins[i].last_rank,
                         .process_set = members->process_set};

        if (place >= 0 && members->joined[place] == sitting_out) {
            joins[i].last_rank = -1;
            EXPECT_OK(roundel_submit(self->job->group, &op, &joins[i].request));
        }
    }
}

static bool had_work(const suite *self, const member_set *members)
{
    for (int i = 0; i < self->length; i++) {
        if (self->round[i].member_set == members)
            return true;
    }
    return false;
}

/* Work can end only after the others have joined, so a rank that did some is the last. */
static void finish_joins(suite *self, const joining *joins)
{
    for (int i = 0; i < MEMBER_SETS; i++) {
        const member_set *members = &self->member_sets[i];

        if (joins[i].request == NULL)
            continue;
        EXPECT_OK(roundel_wait(joins[i].request));

        int last = member_set_place(members, joins[i].last_rank);
        EXPECT(last >= 0 && !(members->joined[last] && had_work(self, members)));
    }
}

/* A rank that has no digest for a trial gives 0, which changes no maximum. */
static void expect_same_digests(suite *self)
{
    uint64_t highest[ROUND_LENGTH];

    for (int i = 0; i < self->length; i++)
        highest[i] = self->round[i].digest;
    EXPECT_OK(roundel_allreduce(self->job->group, "digests", highest, highest, self->length,
                                ROUNDEL_UINT64, ROUNDEL_MAX));
    for (int i = 0; i < self->length; i++) {
        if (self->round[i].job != NULL && self->round[i].digest != highest[i])
            FAIL("%s: ranks got different bits", self->round[i].name);
    }
}

static void run_round(suite *self)
{
    joining joins[MEMBER_SETS] = {0};
    trial *end = self->round + self->length;

    for (trial *each = self->round; each < end; each++) {
        each->withheld = true;
        if (trial_involves(each, self->job))
            trial_prepare(each, self->job);
    }

    submit_joins(self, joins, true);
    submit_op_groups(self);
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
    self->op_group_count = 0;
}

/* Filling a round */

/* Where there are several members, at least one joins and at least one does not. */
static void choose_who_joins(suite *self, member_set *members)
{
    int leaving = suite_pick(self, members->count);

    for (int member = 0; member < members->count; member++)
        members->joined[member] = member == leaving || suite_pick(self, 4) == 0;
    if (members->count > 1)
        leaving = (leaving + 1 + suite_pick(self, members->count - 1)) % members->count;
    members->joined[leaving] = false;
}

static int pick_active_rank(suite *self, const member_set *members)
{
    int member = suite_pick(self, members->count);

    while (members->joined[member])
        member = (member + 1) % members->count;
    return members->ranks[member];
}

/* Half are plain, so that there is plenty to fuse. */
static op_group new_op_group(suite *self)
{
    static const int priorities[] = {-1, 1, 5};
    op_group made = {
        .first = self->length,
        .room = 1,
        .member_set =
            &self->member_sets[self->stage == WHOLE_JOB ? 0 : suite_pick(self, MEMBER_SETS)]};

    if (suite_pick(self, 12) == 0)
        made.room = 2 + suite_pick(self, LONGEST_GROUP - 1);
    if (suite_pick(self, 6) == 0)
        made.priority = priorities[suite_pick(self, 3)];
    /* An ordered operation would wait for the ranks that have joined. */
    made.ordered = suite_pick(self, 6) == 0 && self->stage != JOINED_RANKS;
    return made;
}

static op_group *op_group_for(suite *self, roundel_collective collective)
{
    op_group *next = &self->op_groups[self->op_group_count];

    if (self->op_group_count > 0 && next[-1].length < next[-1].room && collective != ROUNDEL_SEND)
        return next - 1;
    *next = new_op_group(self);
    if (collective == ROUNDEL_SEND)
        next->room = 1;
    self->op_group_count++;
    return next;
}

void suite_add_case(suite *self, trial wanted)
{
    if (self->one_in > 1 && suite_pick(self, self->one_in) > 0)
        return;

    roundel_collective collective = wanted.op.collective;
    int size = self->job->size;

    for (int i = 0; i < MEMBER_SETS && self->length == 0 && self->stage == JOINED_RANKS; i++)
        choose_who_joins(self, &self->member_sets[i]);

    op_group *home = op_group_for(self, collective);
    wanted.op.priority = home->priority;
    wanted.op.ordered = home->ordered;
    if (collective == ROUNDEL_SEND) {
        wanted.sender = suite_pick(self, size);
        wanted.op.peer = (wanted.sender + 1 + suite_pick(self, size - 1)) % size;
    } else {
        wanted.member_set = home->member_set;
    }
    if (collective == ROUNDEL_BROADCAST || collective == ROUNDEL_REDUCE)
        wanted.op.root = pick_active_rank(self, home->member_set);

    wanted.seed = random_next(&self->shared_random);
    wanted.in_place = pick_alone(self, 2) == 0;
    wanted.allocated = pick_alone(self, 3) == 0;
    wanted.skew = (size_t)pick_alone(self, 8);
    home->length++;
    self->round[self->length++] = wanted;
    if (self->length == ROUND_LENGTH)
        run_round(self);
}

/* The suite as a whole */

/* Each rank lists the members in an order of its own. */
static member_set add_member_set(suite *self, int first, int step, int end)
{
    int *ranks = allocate((size_t)self->job->size * sizeof(int));
    int count = 0;

    for (int rank = first; rank < end; rank += step, count++) {
        int other = pick_alone(self, count + 1);

        ranks[count] = ranks[other];
        ranks[other] = rank;
    }

    member_set added = member_set_add(self->job, ranks, count);
    free(ranks);
    return added;
}

static void add_member_sets(suite *self)
{
    int size = self->job->size;
    int first = suite_pick(self, size);

    self->member_sets[0] = member_set_of_all(self->job);
    /* All but the sequencer, every other rank, and a run of ranks that may be just one. */
    self->member_sets[1] = add_member_set(self, size > 1, 1, size);
    self->member_sets[2] = add_member_set(self, 0, 2, size);
    self->member_sets[3] =
        add_member_set(self, first, 1, first + 1 + suite_pick(self, size - first));
}

suite *suite_new(const job *job, uint64_t seed)
{
    suite *self = allocate(sizeof *self);
    const char *one_in = getenv("TEST_ONE_IN");

    *self = (suite){.job = job,
                    .shared_random = seed,
                    .own_random = seed * ROUNDEL_MAX_RANKS + (uint64_t)job->rank + 1};
    self->one_in = one_in != NULL ? (int32_t)strtol(one_in, NULL, 10) : 1;
    EXPECT_OK(roundel_broadcast(job->group, "one in", &self->one_in, 1, ROUNDEL_INT32, 0));
    add_member_sets(self);
    return self;
}

void suite_run_stage(suite *self, stage stage, void (*add_cases)(suite *self))
{
    self->stage = stage;
    add_cases(self);
    run_round(self);
}

int suite_finish(suite *self)
{
    int total = self->total;

    member_set_free(&self->member_sets[0]);
    for (int i = 1; i < MEMBER_SETS; i++)
        member_set_remove(&self->member_sets[i], self->job);
    free(self);
    return total;
}
