/* A step here is all of the wall time from one to the next. It cannot be shorter than any rank's
 * own time. So each bound is the step less the longest own time that the remedy would leave, and
 * less the communication if the remedy leaves that too. Waiting is never subtracted, since it may
 * go with whatever caused it. */
#include "verdicts.h"

#include <math.h>

#include "remedies.h"
#include "text.h"

enum {
    /* A batch below this costs mostly latency. */
    SMALL_BATCH_BYTES = 64 << 10,
    MANY_CALLS = 10,
    /* A wait this short is the cost of the call, and not of a late rank. */
    BRIEF_CALL_MICROSECONDS = 500
};

/* This is the least that the table rounds to a fifth. */
static const double significant_share = 0.195;

/* The ranks differ in one of their own parts, or else take turns. */
typedef enum waiting_cause {
    LITTLE_WAITING,
    UNEVEN_INPUT,
    UNEVEN_COMPUTE,
    UNEVEN_OUTSIDE,
    JITTER
} waiting_cause;

typedef struct analysis {
    const profile *profile;
    verdicts *out;
    double step;
    /* A cause is reported only if it costs this much. */
    double threshold;
    spread input;
    spread work;
    spread outside;
    spread own;
    /* These are the minimum over the ranks, because a slower rank causes anything beyond it. */
    double waiting;
    double communication;
    /* This part of the communication cannot be a wait that was recorded as a transfer. */
    double certain_communication;
    /* Transfers outside steps stay too, unless they are what a remedy removes. */
    double certain_outside;
    /* Causes that are each below the threshold can add up to it. This is then the largest. */
    waiting_cause waiting_cause;
    bool is_ordered;
    /* These are standard deviations from step to step. */
    double input_jitter;
    double compute_jitter;
    const char *unit;
} analysis;

static double input_time(const rank_profile *rank)
{
    return rank->step.of[INPUT];
}

static double work_time(const rank_profile *rank)
{
    return rank->step.of[COMPUTE];
}

static double outside_time(const rank_profile *rank)
{
    return rank->step.of[OUTSIDE];
}

static double outside_transfer(const rank_profile *rank)
{
    return rank->step.of[OUTSIDE_TRANSFER];
}

static double own_time_without_input(const rank_profile *rank)
{
    return own_time(rank) - input_time(rank);
}

static double own_time_in_steps(const rank_profile *rank)
{
    return own_time(rank) - outside_work(rank);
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
    return wall_time(&rank->step);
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
static double whole_jitter(const analysis *self)
{
    return sqrt(self->input_jitter * self->input_jitter +
                self->compute_jitter * self->compute_jitter);
}

/* The mean rank waits for as long as the slowest does, and for what the slowest takes longer. */
static waiting_cause find_waiting_cause(const analysis *self)
{
    const double *mean = self->profile->mean.of;
    const rank_profile *slowest = self->profile->slowest;
    const double shares[] = {
        [UNEVEN_INPUT] = input_time(slowest) - self->input.mean,
        [UNEVEN_COMPUTE] = work_time(slowest) - self->work.mean,
        [UNEVEN_OUTSIDE] = outside_work(slowest) - self->outside.mean,
        [JITTER] = self->waiting,
    };
    waiting_cause largest = JITTER;

    if (mean[WAITING] < self->threshold)
        return LITTLE_WAITING;
    for (waiting_cause cause = UNEVEN_INPUT; cause < JITTER; cause++)
        largest = shares[cause] > shares[largest] ? cause : largest;
    return largest;
}

static analysis start_analysis(const profile *profile, verdicts *out)
{
    analysis self = {
        .profile = profile,
        .out = out,
        .step = profile_spread(profile, cycle_time).max,
        .input = profile_spread(profile, input_time),
        .work = profile_spread(profile, work_time),
        .outside = profile_spread(profile, outside_work),
        .own = profile_spread(profile, own_time),
        .communication = profile_spread(profile, communication_time).min,
        .input_jitter = jitter(profile, INPUT, INPUT_SQUARES),
        .compute_jitter = jitter(profile, COMPUTE, COMPUTE_SQUARES),
        .is_ordered = profile->mean.of[ORDERED_TIME] > profile->mean.of[BATCH_TIME] / 2,
        .unit = profile->totals->has_steps ? "a step" : "in all",
    };

    self.threshold = significant_share * wall_time(&profile->mean);
    self.certain_communication = self.communication;
    self.certain_outside = profile_spread(profile, outside_transfer).min;
    /* An ordered operation's wait shows as transfer. The latest of n ranks is at most the root of
     * n - 1 deviations behind their mean, and seldom more than three. */
    if (self.is_ordered) {
        double deviations = fmin(sqrt(profile->count - 1), 3);

        self.certain_communication = self.certain_outside = 0;
        self.communication -= fmin(self.communication, deviations * whole_jitter(&self));
    }
    self.waiting = profile_spread(profile, blocked_time).min - self.communication;
    self.waiting_cause = find_waiting_cause(&self);
    return self;
}

/* `floor` is what the step would take at least, once the cause is gone. Returns the advice. */
static text add_verdict(const analysis *self, const char *title, double floor)
{
    verdict *added = &self->out->items[self->out->count++];
    text words = TEXT_IN(added->gain_text);

    added->title = title;
    added->gain = fmax(self->step - floor, 0);
    text_add(&words, "Gain: at most %s %s", format_time(added->gain).string, self->unit);
    if (floor > self->step / 100) {
        double factor = fmax(self->step / floor, 1);
        int decimals = factor < 1.5 ? 2 : 1;
        double scale = pow(10, decimals);

        /* A bound is rounded up, but not for the error of the arithmetic. */
        text_add(&words, ", or %.*f times as fast", decimals, ceil(scale * factor - 1e-6) / scale);
    }
    text_add(&words, ".");
    return TEXT_IN(added->advice);
}

/* Names the highest rank, and counts those that are nearer to it than to `usual`. */
static void name_slowest_ranks(const analysis *self, text *out, rank_measure *measure,
                               const spread *all, double usual)
{
    int others = -1;

    for (int i = 0; i < self->profile->count; i++)
        if (measure(&self->profile->ranks[i]) > (usual + all->max) / 2)
            others++;
    text_add(out, "On %s", profile_title(self->profile, all->highest).string);
    if (others > 0)
        text_add(out, " and %s", format_count(others, "other").string);
}

static bool has_jitter(const analysis *self)
{
    return self->waiting >= self->threshold || self->waiting_cause == JITTER;
}

static bool input_causes_jitter(const analysis *self)
{
    return has_jitter(self) && self->input_jitter > self->compute_jitter &&
           self->input_jitter > self->waiting / self->profile->count / 2;
}

static void check_input(const analysis *self)
{
    const spread *input = &self->input;

    if (input->max < self->threshold && self->waiting_cause != UNEVEN_INPUT &&
        !input_causes_jitter(self))
        return;

    double rest = profile_spread(self->profile, own_time_without_input).max;
    /* The gain is also at most what all ranks together spend on input. */
    double floor = fmax(rest + self->certain_communication + self->certain_outside,
                        self->step - input->mean * self->profile->count);
    text out = add_verdict(self, "Slow input", floor);
    if (input->median < input->max / 2) {
        name_slowest_ranks(self, &out, input_time, input, input->median);
        text_add(&out,
                 ", input takes %s %s, against a median of %s, and the rest wait. Look at the "
                 "disk, the shard and the loader's workers there.",
                 format_time(input->max).string, self->unit, format_time(input->median).string);
        return;
    }
    text_add(&out, "The ranks wait %s %s for their data%s. ", format_time(input->mean).string,
             self->unit, input_causes_jitter(self) ? ", and each stall holds up all the rest" : "");
    text_add(&out, "Prefetch, decode in parallel, and let each rank read only its own shard.");
}

/* Without steps, a rank whose events go on for longer has more work too, but nobody has waited for
 * that. */
static bool is_waited_for(const analysis *self, const rank_profile *rank)
{
    double longest = profile_spread(self->profile, blocked_time).max;

    return self->profile->totals->has_steps || longest - blocked_time(rank) >= self->threshold / 2;
}

static void check_slow_rank(const analysis *self)
{
    const spread *work = &self->work;
    /* A repair brings the slow rank to the median, and sharing the work out brings all to the mean.
     */
    double usual = fmin(work->median, work->mean);
    double floor = 0;

    if (self->waiting_cause != UNEVEN_COMPUTE &&
        (work->max - usual < self->threshold || !is_waited_for(self, work->highest)))
        return;
    for (int i = 0; i < self->profile->count; i++) {
        const rank_profile *rank = &self->profile->ranks[i];

        floor = fmax(floor, input_time(rank) + outside_work(rank) + fmin(work_time(rank), usual));
    }

    text out = add_verdict(self, "A slow rank",
                           floor + self->certain_communication + self->certain_outside);
    name_slowest_ranks(self, &out, work_time, work, usual);
    text_add(&out, ", the work takes %s %s where %s is usual, and the rest wait. ",
             format_time(work->max).string, self->unit, format_time(usual).string);
    text_add(&out, "Look there for a busy or throttled device, or a larger share of the work.");
}

static void check_outside(const analysis *self)
{
    const spread *work = &self->outside;
    spread all = profile_spread(self->profile, outside_time);
    double blocked = self->profile->mean.of[OUTSIDE_BLOCKED];
    /* Ranks may wait outside their steps for a cause within one that has been named already. */
    double unexplained = self->out->count == 0 ? all.mean : all.min;

    if (fmax(work->max, unexplained) < self->threshold && self->waiting_cause != UNEVEN_OUTSIDE)
        return;

    double rest = profile_spread(self->profile, own_time_in_steps).max;
    text out = add_verdict(self, "Time outside steps", rest + self->certain_communication);
    if (work->median < work->max / 2 && work->max > all.mean / 2) {
        name_slowest_ranks(self, &out, outside_work, work, work->median);
        text_add(&out, ", work outside steps takes %s a step, against a median of %s. ",
                 format_time(work->max).string, format_time(work->median).string);
    } else {
        text_add(&out, "The ranks spend %.0f%% of the time outside steps",
                 100 * fraction(all.mean, wall_time(&self->profile->mean)));
        if (blocked > all.mean / 2)
            text_add(&out, ", and are blocked in Roundel for %.0f%% of that",
                     100 * blocked / all.mean);
        text_add(&out, ". ");
    }
    text_add(&out, "Validate, save and log less often, and share validation among the ranks.");
}

static bool has_costly_calls(const analysis *self)
{
    const double *of = self->profile->slowest->step.of;
    const double *mean = self->profile->mean.of;
    double blocked = self->waiting + self->communication;
    bool is_costly = fmax(blocked, mean[COMMUNICATION]) >= self->threshold || has_jitter(self);
    /* Without steps there is no telling how many calls are many. */
    bool are_many =
        self->profile->totals->has_steps && fmin(of[BLOCKING_CALLS], of[BATCHES]) >= MANY_CALLS;

    /* A rank that is alone waits for nothing but the calls themselves. */
    if (self->profile->totals->rank_count == 1)
        return has_jitter(self);
    if (!is_costly || of[BATCH_BYTES] >= SMALL_BATCH_BYTES * of[BATCHES] ||
        whole_jitter(self) > blocked / 2)
        return false;
    return are_many || blocked < BRIEF_CALL_MICROSECONDS * of[BLOCKING_CALLS];
}

static void add_calls_verdict(const analysis *self)
{
    const double *of = self->profile->slowest->step.of;
    text out = add_verdict(self, "Small blocking calls", self->own.max);

    text_add(&out,
             "A rank makes %s %s, and a batch has only %s, so latency is what costs. Start all "
             "operations before waiting for any, or group them, and do more work in a step.",
             format_count(of[BLOCKING_CALLS], "blocking call").string, self->unit,
             format_bytes(fraction(of[BATCH_BYTES], of[BATCHES])).string);
}

static void check_jitter(const analysis *self)
{
    if (!has_jitter(self) || input_causes_jitter(self))
        return;

    text out = add_verdict(self, "Ranks take turns at being late",
                           self->own.mean + self->certain_communication + self->certain_outside);
    text_add(
        &out,
        "Even the slowest rank waits %s %s. Run no more ranks on a host than it has cores, give "
        "them batches of equal cost, or accumulate gradients so that the differences even out.",
        format_time(self->is_ordered ? self->waiting : self->profile->slowest->step.of[WAITING])
            .string,
        self->unit);
}

static void add_embedding_verdict(const analysis *self, double share)
{
    const embedding_totals *sparse = &self->profile->totals->sparse;
    text out = add_verdict(self, "An embedding is reduced densely", self->own.max);

    text_add(
        &out,
        "\"%s\" has %.0f rows in %s, and about %.0f%% of them are zero. Such tables are %.0f%% "
        "of all bytes. Keep their gradients sparse, and turn sparse_as_dense off.",
        escape_name(&sparse->name).string, sparse->rows, format_bytes(sparse->bytes).string,
        sparse->zero_rows_percent, 100 * share);
}

static void add_links_verdict(const analysis *self, double cost)
{
    const totals *totals = self->profile->totals;
    const double *of = self->profile->mean.of;
    /* The bytes of MPI's and NCCL's own collectives are not counted. */
    bool is_network = totals->host_count > 1 && (of[NETWORK_BYTES] > 0 || of[SENT_BYTES] == 0);
    text out = add_verdict(self, is_network ? "The network" : "Communication within a host",
                           self->own.max);

    text_add(&out, "Moving data holds the ranks up for %s %s", format_time(cost).string,
             self->unit);
    if (of[NETWORK_BYTES] > 0)
        text_add(&out, ", at %.3g Gbit/s out of a host", profile_network_gigabits(self->profile));
    text_add(&out, ". Take larger batches or accumulate gradients, and %s.",
             is_network ? "if the link can do more, check ROUNDEL_IFACE"
                        : "start no more ranks than there are cores");
    if (is_network && of[NETWORK_BYTES] > 0)
        remedies_add(self->profile, self->step, cost, &out);
    if (totals->unseen.all_bytes > totals->operation_bytes / 2)
        text_add(&out, " If \"%s\" is an embedding, keep its gradient sparse.",
                 escape_name(&totals->unseen.name).string);
}

static void check_communication(const analysis *self)
{
    const totals *totals = self->profile->totals;
    double share = fraction(totals->sparse.all_bytes, totals->operation_bytes);
    /* The communication of ordered operations includes the waits for a cause that has been named.
     */
    double cost = self->is_ordered && self->out->count > 0 ? self->communication
                                                           : self->profile->mean.of[COMMUNICATION];

    if (cost < self->threshold)
        return;
    if (share >= 0.5 || share * cost >= self->threshold)
        add_embedding_verdict(self, share);
    if (share < 0.5 || (1 - share) * cost >= self->threshold)
        add_links_verdict(self, cost);
}

static void add_healthy_verdict(const analysis *self)
{
    verdict *only = &self->out->items[0];
    text out = add_verdict(self, "Nothing stands out", self->work.mean);

    text_add(&out,
             "Compute is %.0f%% of the time, and no other part takes a fifth. With nothing else, "
             "it would take %s. For more, speed up the model itself.",
             100 * fraction(self->work.mean, wall_time(&self->profile->mean)),
             format_time(self->work.mean).string);
    if (self->input.max == 0)
        text_add(&out,
                 " No input is marked, so a wait for it counts as compute: see timed_input().");
    only->gain_text[0] = '\0';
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

void verdicts_find(const profile *profile, verdicts *out)
{
    analysis self = start_analysis(profile, out);

    out->count = 0;
    if (self.step > 0) {
        check_input(&self);
        check_slow_rank(&self);
        check_outside(&self);
        if (has_costly_calls(&self)) {
            add_calls_verdict(&self);
        } else {
            check_jitter(&self);
            check_communication(&self);
        }
    }
    out->has_problem = out->count > 0;
    if (!out->has_problem)
        add_healthy_verdict(&self);
    sort_by_gain(out);
}
