#include "summary.h"

#include "text.h"

static void write_heading(summary *self)
{
    const profile *profile = self->profile;
    figure period = format_time(period_of(&profile->mean));
    text out = TEXT_IN(self->heading);

    text_add(&out, "%s on %s, ", format_count(profile->totals->rank_count, "rank").string,
             format_count(profile->totals->host_count, "host").string);
    if (!profile->has_steps) {
        text_add(&out, "a recording of %s", period.string);
        return;
    }
    text_add(&out, "%s of %s", format_count(profile->steps - profile->warm_up_steps, "step").string,
             period.string);
    if (profile->warm_up_steps > 0)
        text_add(&out, ", after %d to warm up", profile->warm_up_steps);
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
             profile->has_steps ? "a step" : "in all",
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

static void find_caveats(summary *self)
{
    const profile *profile = self->profile;
    const totals *totals = profile->totals;
    const double *of = profile->mean.of;
    double between = of[BETWEEN_WORKING] + of[BETWEEN_BLOCKED];

    if (!profile->has_steps)
        add_caveat(self,
                   "%s, so this is the whole recording. Mark them on every rank with "
                   "roundel.step(), TimelineCallback or roundel_begin_span().",
                   profile->ranks_with_steps > 0 ? "Some ranks have no steps"
                                                 : "No steps are marked");
    else if (between > period_of(&profile->mean) / 4 && !totals->has_losses)
        add_caveat(self, "Another %s a step passes between the steps, %s of it blocked.",
                   format_time(between).string, format_time(of[BETWEEN_BLOCKED]).string);
    if (of[ORDERED_TIME] > of[BATCH_TIME] / 2)
        add_caveat(self, "The operations are ordered, so their waiting shows as communication.");
    if (profile->count < totals->rank_count)
        add_caveat(self, "The trace has nothing from %s.",
                   format_count(totals->rank_count - profile->count, "rank").string);
    if (totals->has_losses)
        add_caveat(self, "The recorder dropped %s of events, so the figures may be off.",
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
