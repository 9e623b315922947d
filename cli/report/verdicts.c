/* A step cannot be shorter than any rank's own time. So each bound is the step less the longest
 * own time that the remedy would leave, and less the communication if the remedy leaves that too.
 * Waiting is never subtracted, since it may go with whatever caused it. */
#include "verdicts.h"

#include <math.h>

#include "text.h"

enum {
    /* A batch below this costs mostly latency. */
    SMALL_BATCH_BYTES = 64 << 10,
    MANY_CALLS = 10,
    /* A wait this short is the cost of the call, and not of a late rank. */
    BRIEF_CALL_MICROSECONDS = 500
};

static const double real_share = 0.2;

typedef struct inquiry {
    const profile *profile;
    verdicts *out;
    double step;
    /* What a cause has to cost. */
    double enough;
    spread input;
    spread work;
    spread own;
    /* What even the rank that suffers least has of them. More than that is a slower rank's doing.
     */
    double waiting;
    double communication;
    /* The part of the communication that cannot be waiting in disguise. */
    double firm_communication;
    /* Standard deviations from step to step. */
    double input_jitter;
    double compute_jitter;
    const char *unit;
} inquiry;

static double input_time(const rank_profile *rank)
{
    return rank->step.of[INPUT];
}

static double communication_time(const rank_profile *rank)
{
    return rank->step.of[COMMUNICATION];
}

static double blocked_time(const rank_profile *rank)
{
    return rank->step.of[WAITING] + rank->step.of[COMMUNICATION];
}

static double cycle_time(const rank_profile *rank)
{
    return own_time(rank) + blocked_time(rank);
}

static double jitter(const profile *profile, int part, int squares)
{
    double variance = 0;

    for (int i = 0; i < profile->count; i++) {
        const double *of = profile->ranks[i].step.of;

        variance += fmax(of[squares] - of[part] * of[part], 0) / profile->count;
    }
    return sqrt(variance);
}

/* With hypot, the program would need glibc 2.35. */
static double whole_jitter(const inquiry *self)
{
    return sqrt(self->input_jitter * self->input_jitter +
                self->compute_jitter * self->compute_jitter);
}

static inquiry open_inquiry(const profile *profile, verdicts *out)
{
    inquiry self = {
        .profile = profile,
        .out = out,
        .step = profile_spread(profile, cycle_time).most,
        .input = profile_spread(profile, input_time),
        .work = profile_spread(profile, work_time),
        .own = profile_spread(profile, own_time),
        .communication = profile_spread(profile, communication_time).least,
        .input_jitter = jitter(profile, INPUT, INPUT_SQUARES),
        .compute_jitter = jitter(profile, COMPUTE, COMPUTE_SQUARES),
        .unit = profile->has_steps ? "a step" : "in all",
    };

    self.enough = real_share * self.step;
    self.firm_communication = self.communication;
    /* An ordered operation's wait shows as transfer. The latest of n ranks is at most the root of
     * n - 1 deviations behind their mean, and seldom more than three. */
    if (profile->mean.of[ORDERED_TIME] > profile->mean.of[BATCH_TIME] / 2) {
        double deviations = fmin(sqrt(profile->count - 1), 3);

        self.firm_communication = 0;
        self.communication -= fmin(self.communication, deviations * whole_jitter(&self));
    }
    self.waiting = profile_spread(profile, blocked_time).least - self.communication;
    return self;
}

/* `floor` is what the step would take at least, once the cause is gone. Returns the advice. */
static text add_verdict(const inquiry *self, const char *title, double floor)
{
    verdict *added = &self->out->items[self->out->count++];
    text words = TEXT_IN(added->gain_words);

    added->title = title;
    added->gain = fmax(self->step - floor, 0);
    text_add(&words, "Gain: at most %s %s", as_time(added->gain).string, self->unit);
    if (floor > self->step / 100)
        text_add(&words, ", or %.1f times as fast", ceil(10 * fmax(self->step / floor, 1)) / 10);
    text_add(&words, ".");
    return TEXT_IN(added->advice);
}

/* Names the highest rank, and counts those that are nearer to it than to `usual`. */
static void name_culprits(const inquiry *self, text *out, rank_measure *measure, const spread *all,
                          double usual)
{
    int others = -1;

    for (int i = 0; i < self->profile->count; i++)
        others += measure(&self->profile->ranks[i]) > (usual + all->most) / 2;
    text_add(out, "On %s", profile_title(self->profile, all->highest).string);
    if (others > 0)
        text_add(out, " and %s", as_count(others, "other").string);
}

static bool input_causes_turns(const inquiry *self)
{
    return self->waiting >= self->enough && self->input_jitter > self->compute_jitter &&
           self->input_jitter > self->waiting / self->profile->count / 2;
}

static void judge_input(const inquiry *self)
{
    const spread *input = &self->input;

    if (input->most < self->enough && !input_causes_turns(self))
        return;

    /* Nor can more be gained than all ranks together spend on input. */
    double floor = fmax(self->work.most + self->firm_communication,
                        self->step - input->mean * self->profile->count);
    text out = add_verdict(self, "Slow input", floor);
    if (input->median < input->most / 2) {
        name_culprits(self, &out, input_time, input, input->median);
        text_add(&out,
                 ", input takes %s %s, against a median of %s, and the rest wait. Look at the "
                 "disk, the shard and the loader's workers there.",
                 as_time(input->most).string, self->unit, as_time(input->median).string);
        return;
    }
    text_add(&out, "The ranks wait %s %s for their data%s. ", as_time(input->mean).string,
             self->unit, input_causes_turns(self) ? ", and each stall holds up all the rest" : "");
    text_add(&out, "Prefetch, decode in parallel, and let each rank read only its own shard.");
}

static void judge_slow_rank(const inquiry *self)
{
    const spread *work = &self->work;
    /* A repair brings it to the median, and sharing the work out brings all to the mean. */
    double usual = fmin(work->median, work->mean);
    double floor = 0;

    if (work->most - usual < self->enough)
        return;
    for (int i = 0; i < self->profile->count; i++) {
        const rank_profile *rank = &self->profile->ranks[i];

        floor = fmax(floor, input_time(rank) + fmin(work_time(rank), usual));
    }

    text out = add_verdict(self, "A slow rank", floor + self->firm_communication);
    name_culprits(self, &out, work_time, work, usual);
    text_add(&out, ", the work takes %s %s where %s is usual, and the rest wait. ",
             as_time(work->most).string, self->unit, as_time(usual).string);
    if (work->highest->extra > (work->most - usual) / 2)
        text_add(&out, "It is lost between steps: log, evaluate and save less often there.");
    else
        text_add(&out, "Look there for a busy or throttled device, or a larger share of the work.");
}

static bool has_costly_calls(const inquiry *self)
{
    const double *of = self->profile->slowest->step.of;
    double blocked = self->waiting + self->communication;
    /* Without steps there is no telling how many calls are many. */
    bool are_many = self->profile->has_steps && fmin(of[BLOCKING_CALLS], of[BATCHES]) >= MANY_CALLS;

    if (blocked < self->enough || of[BATCH_BYTES] >= SMALL_BATCH_BYTES * of[BATCHES] ||
        whole_jitter(self) > blocked / 2)
        return false;
    return are_many || blocked < BRIEF_CALL_MICROSECONDS * of[BLOCKING_CALLS];
}

static void blame_calls(const inquiry *self)
{
    const double *of = self->profile->slowest->step.of;
    text out = add_verdict(self, "Small blocking calls", self->own.most);

    text_add(&out,
             "A rank makes %s %s, and a batch has only %s, so latency is what costs. Start all "
             "operations before waiting for any, or group them, and do more work in a step.",
             as_count(of[BLOCKING_CALLS], "blocking call").string, self->unit,
             as_bytes(fraction(of[BATCH_BYTES], of[BATCHES])).string);
}

static void judge_turns(const inquiry *self)
{
    if (self->waiting < self->enough || input_causes_turns(self))
        return;

    text out = add_verdict(self, "Ranks take turns at being late",
                           self->own.mean + self->firm_communication);
    text_add(&out,
             "Even the slowest rank waits %s %s. Give the ranks batches of equal cost and cores of "
             "their own, or accumulate gradients so that the differences even out.",
             as_time(self->waiting).string, self->unit);
}

static void blame_table(const inquiry *self, double share)
{
    const tables *sparse = &self->profile->tally->sparse;
    text out = add_verdict(self, "An embedding is reduced densely", self->own.most);

    text_add(
        &out,
        "\"%s\" has %.0f rows in %s, and about %.0f%% of them are zero. Such tables are %.0f%% "
        "of all bytes. Keep their gradients sparse, and turn sparse_as_dense off.",
        show(&sparse->name).string, sparse->rows, as_bytes(sparse->bytes).string,
        sparse->zero_rows_percent, 100 * share);
}

static void blame_links(const inquiry *self)
{
    const tally *tally = self->profile->tally;
    const double *of = self->profile->mean.of;
    /* The bytes of MPI's and NCCL's own collectives are not counted. */
    bool is_network = tally->host_count > 1 && (of[NETWORK_BYTES] > 0 || of[SENT_BYTES] == 0);
    text out = add_verdict(self, is_network ? "The network" : "Communication within a host",
                           self->own.most);

    text_add(&out, "Moving data holds every rank up for %s %s", as_time(self->communication).string,
             self->unit);
    if (of[NETWORK_BYTES] > 0)
        text_add(&out, ", at %.3g Gbit/s out of a host", profile_network_gigabits(self->profile));
    text_add(&out, ". Take larger batches or accumulate gradients, and %s.",
             is_network ? "compress them. If the link can do more, check ROUNDEL_IFACE"
                        : "start no more ranks than there are cores");
    if (tally->unseen.all_bytes > tally->operation_bytes / 2)
        text_add(&out, " If \"%s\" is an embedding, keep its gradient sparse.",
                 show(&tally->unseen.name).string);
}

static void judge_communication(const inquiry *self)
{
    const tally *tally = self->profile->tally;
    double share = fraction(tally->sparse.all_bytes, tally->operation_bytes);

    if (self->communication < self->enough)
        return;
    if (share >= 0.5 || share * self->communication >= self->enough)
        blame_table(self, share);
    if (share < 0.5 || (1 - share) * self->communication >= self->enough)
        blame_links(self);
}

static void acquit(const inquiry *self)
{
    verdict *only = &self->out->items[0];
    text out = add_verdict(self, "Nothing stands out", self->work.mean);

    text_add(&out,
             "Compute is %.0f%% of the time, and no other cause takes a fifth. Without any input, "
             "waiting or communication, it would take %s. For more, speed up the model itself.",
             100 * fraction(self->work.mean, self->step), as_time(self->work.mean).string);
    if (self->input.most == 0)
        text_add(&out,
                 " No input is marked, so a wait for it counts as compute: see timed_input().");
    only->gain_words[0] = '\0';
}

/* Equal gains keep their order, in which a cause comes before its effect. */
static void sort_by_gain(verdicts *self)
{
    for (int i = 1; i < self->count; i++) {
        for (int j = i; j > 0 && self->items[j].gain > self->items[j - 1].gain; j--) {
            verdict moved = self->items[j];

            self->items[j] = self->items[j - 1];
            self->items[j - 1] = moved;
        }
    }
}

void verdicts_reach(const profile *profile, verdicts *out)
{
    inquiry self = open_inquiry(profile, out);

    out->count = 0;
    if (self.step > 0)
        judge_input(&self);
    if (self.step > 0 && profile->count > 1) {
        judge_slow_rank(&self);
        if (has_costly_calls(&self)) {
            blame_calls(&self);
        } else {
            judge_turns(&self);
            judge_communication(&self);
        }
    }
    out->has_alarm = out->count > 0;
    if (!out->has_alarm)
        acquit(&self);
    sort_by_gain(out);
}
