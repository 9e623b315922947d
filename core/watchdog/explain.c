#include "explain.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_GROUPS_SHOWN = 4
};

typedef ARRAY(rank_run) rank_list;

static void add_ranks(text *out, const report_set *reports, const rank_list *ranks)
{
    topology_describe_ranks(reports->topology, out, ranks->items, ranks->count);
}

static bool is_same(const op_ref *a, const op_ref *b)
{
    return a->collective == b->collective && a->ordered == b->ordered &&
           a->key.scope == b->key.scope && a->key.ordinal == b->key.ordinal &&
           (a->collective == 0 || strcmp(a->key.name, b->key.name) == 0);
}

/* Describes the ranks that wait for the same as `first`, and marks them. */
static void add_group(text *out, const report_set *reports, const report *first, bool *shown)
{
    rank_list ranks = {0};
    report each;

    for (int rank = first->rank; rank < reports->topology->size; rank++) {
        if (report_set_find(reports, rank, &each) && is_same(&each.waits[0], &first->waits[0]))
            shown[rank] = array_push(&ranks, (rank_run){rank, 1});
    }
    add_ranks(out, reports, &ranks);
    text_add(out, ranks.count > 1 ? " wait for " : " waits for ");
    describe_op_ref(out, &first->waits[0]);
    if (first->pending > 1)
        text_add(out, " and %" PRIu64 " more", first->pending - 1);
    free(ranks.items);
}

void explain_divergence(const report_set *self, text *out)
{
    bool *shown = calloc((size_t)self->topology->size, sizeof *shown);
    int groups = 0;
    int others = 0;
    report each;

    text_add(out, "the ranks have diverged, and all have been blocked for %.0f s",
             report_set_heartbeat(self).stuck_for);
    for (int rank = 0; shown != NULL && rank < self->topology->size; rank++) {
        if (shown[rank] || !report_set_find(self, rank, &each))
            continue;
        if (groups == MAX_GROUPS_SHOWN) {
            others++;
            continue;
        }
        text_add(out, groups++ == 0 ? ": " : "; ");
        add_group(out, self, &each, shown);
    }
    if (others > 0)
        text_add(out, "; %d more ranks wait for other things", others);
    free(shown);
}

/* What follows the name of a rank that lacks the operation. */
static void add_activity(text *out, const report *late)
{
    if (late->pending > 0) {
        text_add(out, "waits for ");
        describe_op_ref(out, &late->waits[0]);
    } else if (late->operations > 0) {
        text_add(out, "has submitted nothing since ");
        describe_op_ref(out, &late->recent[0]);
    } else {
        text_add(out, "has submitted nothing yet");
    }
}

static void add_missing(text *out, const report_set *reports, const rank_list *missing)
{
    report first;

    text_add(out, " for ");
    add_ranks(out, reports, missing);
    if (!report_set_find(reports, missing->items[0].first, &first))
        return;
    if (missing->count > 1)
        text_add(out, ", which are alive; %s ",
                 topology_label(reports->topology, first.rank).string);
    else
        text_add(out, ", which is alive and ");
    add_activity(out, &first);
}

/* The other operations of the first rank that has this one. */
static void add_other_waits(text *out, const report *waiter, const op_ref *oldest)
{
    int named = 0;

    for (const op_ref *each = waiter->waits; each < waiter->waits + REPORTED_WAITS; each++) {
        if (each->collective != 0 && !is_same(each, oldest)) {
            text_add(out, named++ == 0 ? "; also pending: " : ", ");
            describe_op_ref(out, each);
        }
    }
    if (waiter->pending > REPORTED_WAITS)
        text_add(out, " and %" PRIu64 " more", waiter->pending - REPORTED_WAITS);
}

void explain_lateness(const report_set *self, const op_ref *oldest, text *out)
{
    rank_list missing = {0};
    rank_list silent = {0};
    report waiter = {0};
    report each;

    for (int rank = self->topology->size - 1; rank >= 0; rank--) {
        if (report_set_find(self, rank, &each) && each.answer == ANSWER_HAS_IT && each.pending > 0)
            waiter = each;
    }
    for (int rank = 0; rank < self->topology->size; rank++) {
        if (!report_set_find(self, rank, &each))
            (void)array_push(&silent, (rank_run){rank, 1});
        else if (each.answer == ANSWER_LACKS_IT && (oldest->awaits_response || oldest->ordered))
            (void)array_push(&missing, (rank_run){rank, 1});
    }

    describe_op_ref(out, oldest);
    text_add(out, " has waited %.0f s", oldest->age);
    if (missing.count > 0)
        add_missing(out, self, &missing);
    else if (silent.count == 0)
        text_add(out, ", though no rank lacks it; a link or a device is stuck");
    if (silent.count > 0) {
        text_add(out, "; there is no answer from ");
        add_ranks(out, self, &silent);
    }
    add_other_waits(out, &waiter, oldest);
    free(missing.items);
    free(silent.items);
}
