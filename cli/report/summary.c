#include "summary.h"

#include "text.h"

/* What the figures leave out gets a note from this share on. */
static const double notable_share = 0.05;

static void write_heading(summary *self)
{
    const totals *totals = self->profile->totals;
    const measures *mean = &self->profile->mean;
    text out = TEXT_IN(self->heading);

    text_add(&out, "%s on %s, ", format_count(totals->rank_count, "rank").string,
             format_count(totals->host_count, "host").string);
    if (!totals->has_steps) {
        text_add(&out, "a recording of %s",
                 format_time(totals->last_end - totals->first_start).string);
        return;
    }
    text_add(&out, "%s of %s",
             format_count((double)(totals->steps - totals->warm_up_steps), "step").string,
             format_time(step_time(mean)).string);
    if (mean->of[OUTSIDE] > notable_share * wall_time(mean))
        text_add(&out, ", one every %s", format_time(wall_time(mean)).string);
    if (totals->warm_up_steps > 0)
        text_add(&out, ", after %d to warm up", (int)totals->warm_up_steps);
}

static void describe_slowest(const profile *profile, fact *out)
{
    text value = TEXT_IN(out->value);
    text detail = TEXT_IN(out->detail);
    const totals *totals = profile->totals;
    double decided = 0;

    for (int rank = 0; rank < totals->rank_count; rank++)
        decided += totals->ranks[rank].came_last;
    out->label = "Slowest rank";
    text_add(&value, "%s", profile_title(profile, profile->slowest).string);
    text_add(&detail, "busy for %s, median %s", format_time(own_time(profile->slowest)).string,
             format_time(profile_spread(profile, own_time).median).string);
    if (decided > 0)
        text_add(&detail, "; last in %.0f%% of operations",
                 100 * totals->ranks[profile->slowest->rank].came_last / decided);
}

static void describe_bandwidth(const profile *profile, fact *out)
{
    const double *of = profile->slowest->step.of;
    text value = TEXT_IN(out->value);
    text detail = TEXT_IN(out->detail);

    out->label = "Bandwidth";
    text_add(&value, "%s/s", format_bytes(1e6 * fraction(of[BATCH_BYTES], of[BATCH_TIME])).string);
    text_add(&detail, "%s of tensors in %s", format_bytes(of[BATCH_BYTES]).string,
             format_time(of[BATCH_TIME]).string);
    if (profile->mean.of[NETWORK_BYTES] > 0)
        text_add(&detail, "; %.3g Gbit/s out of a host", profile_network_gigabits(profile));
}

static void describe_fusion(const profile *profile, fact *out)
{
    const double *of = profile->mean.of;
    text value = TEXT_IN(out->value);
    text detail = TEXT_IN(out->detail);

    out->label = "Fusion ratio";
    text_add(&value, "%.1f", fraction(of[BATCH_TENSORS], of[BATCHES]));
    text_add(&detail, "%s %s, in batches of %s", format_count(of[BATCH_TENSORS], "tensor").string,
             profile->totals->has_steps ? "a step" : "in all",
             format_bytes(fraction(of[BATCH_BYTES], of[BATCHES])).string);
}

PRINTF_LIKE(2) static void add_caveat(summary *self, const char *format, ...)
{
    text out = text_in(self->caveats[self->caveat_count++], sizeof self->caveats[0]);
    va_list arguments;

    va_start(arguments, format);
    text_add_list(&out, format, arguments);
    va_end(arguments);
}

static void note_what_steps_leave_out(summary *self)
{
    const profile *profile = self->profile;
    const totals *totals = profile->totals;
    double recording = totals->last_end - totals->first_start;
    double counted_bytes = 0;

    if (profile->start_up > notable_share * recording && !totals->has_losses)
        add_caveat(self, "Starting took %s, or %.0f%% of the recording. No figure or gain has it.",
                   format_time(profile->start_up).string, 100 * profile->start_up / recording);
    for (int rank = 0; rank < totals->rank_count; rank++)
        counted_bytes += totals->ranks[rank].counted.of[BATCH_BYTES];
    if (totals->other_bytes > notable_share * counted_bytes)
        add_caveat(self, "Beside these steps, a rank had %s of %s in all.",
                   format_count(totals->other_tensors / profile->count, "tensor").string,
                   format_bytes(totals->other_bytes / profile->count).string);
}

static double recorded_time(const rank_profile *rank)
{
    return wall_time(&rank->step);
}

static void note_the_lack_of_steps(summary *self)
{
    spread recorded = profile_spread(self->profile, recorded_time);

    add_caveat(self,
               "%s, so this is the whole recording. Mark them on every rank with roundel.step() "
               "or roundel_begin_span().",
               self->profile->totals->ranks_with_steps > 0 ? "Some ranks have no steps"
                                                           : "No steps are marked");
    if (recorded.max - recorded.min > notable_share * recorded.max)
        add_caveat(self, "A rank's time counts up to its last event, which for one is %s early.",
                   format_time(recorded.max - recorded.min).string);
}

static void find_caveats(summary *self)
{
    const profile *profile = self->profile;
    const totals *totals = profile->totals;
    const double *of = profile->mean.of;

    if (totals->has_steps)
        note_what_steps_leave_out(self);
    else
        note_the_lack_of_steps(self);
    if (totals->inferred_input > totals->marked_input / 2 &&
        of[INPUT] > notable_share * wall_time(&profile->mean))
        add_caveat(self, "Input is the time before a forward call, which may have other work too. "
                         "roundel.timed_input() marks the waits alone.");
    if (of[ORDERED_TIME] > of[BATCH_TIME] / 2)
        add_caveat(self, "The operations are ordered, so their waiting shows as communication.");
    if (profile->count < totals->rank_count)
        add_caveat(self, "The trace has nothing from %s.",
                   format_count(totals->rank_count - profile->count, "rank").string);
    if (totals->has_losses)
        add_caveat(self,
                   "The recorder dropped %s of events, so the figures may be off, and time outside "
                   "steps is missing.",
                   format_bytes(totals->lost_bytes).string);
    if (totals->is_cut_short)
        add_caveat(self, "The trace is cut short, and this covers what there is of it.");
}

void summarize(const profile *profile, summary *out)
{
    *out = (summary){.profile = profile};
    write_heading(out);
    describe_slowest(profile, &out->facts[0]);
    describe_bandwidth(profile, &out->facts[1]);
    describe_fusion(profile, &out->facts[2]);
    find_caveats(out);
    verdicts_find(profile, &out->verdicts);
}
