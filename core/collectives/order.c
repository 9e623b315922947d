/* Checks the promise of ordered mode. The first pass is the same whatever was submitted, so the
 * ranks stay in step even when they disagree. It finds the highest and the lowest of their digests,
 * and only if those differ do they trade descriptions. */
#include <string.h>

#include "collectives.h"
#include "moves.h"

typedef struct order_report {
    uint64_t digest;
    /* Its operation was refused, and `words` is the whole message. */
    roundel_status refusal;
    char words[500];
} order_report;

static const request *first_refused(const batch *self)
{
    EACH_REQUEST (self) {
        if (each->status != ROUNDEL_OK)
            return each;
    }
    return NULL;
}

/* Only the fields that are not as a plain operation has them, and any reduction. */
static void describe_fields(text *out, const signature *given)
{
    signature plain = {
        .params = {given->params.collective, ROUNDEL_UINT8, .prescale = 1, .postscale = 1}};
    const char *separator = " with ";

    for (int i = FIELD_DTYPE; i < SIGNATURE_FIELDS && traits_of(given)->has_tensor; i++) {
        order_report own;
        order_report usual;
        text own_text = TEXT_IN(own.words);
        text usual_text = TEXT_IN(usual.words);

        signature_fields[i].add(&own_text, given);
        signature_fields[i].add(&usual_text, &plain);
        if (i == FIELD_DTYPE || (i == FIELD_REDUCTION && traits_of(given)->reduces) ||
            strcmp(own.words, usual.words) != 0) {
            text_add(out, "%s%s %s", separator, signature_fields[i].label, own.words);
            separator = ", ";
        }
    }
}

static void describe_own_order(const batch *self, order_report *out)
{
    const request *first = self->requests.head;
    const request *refused = first_refused(self);
    text words = TEXT_IN(out->words);

    out->digest = first->digest;
    if (refused != NULL) {
        out->refusal = refused->status;
        text_add(&words, "%s", request_reason(refused));
        return;
    }
    describe_operation(&words, first->signature.params.collective, &first->key);
    describe_fields(&words, &first->signature);
    if (self->length > 1)
        text_add(&words, ", first in a group of %zu", self->length);
}

static void find_cause(const batch *self, const order_report *all, roundel_fault *why)
{
    const int *members = self->team->members;
    int other = 0;

    for (int i = 0; i < self->team->size; i++) {
        if (all[i].refusal != ROUNDEL_OK) {
            fault_set(why, all[i].refusal, "%s", all[i].words);
            return;
        }
        if (other == 0 && all[i].digest != all[0].digest)
            other = i;
    }
    bool alike = strcmp(all[0].words, all[other].words) == 0;
    fault_set(why, ROUNDEL_ERROR_MISMATCH, "ordered operations differ: %s gave %s; %s gave %s",
              topology_label(self->topology, members[0]).string, all[0].words,
              topology_label(self->topology, members[other]).string,
              alike ? "a group that differs further on" : all[other].words);
}

static bool fail_group(batch *self, pass *out)
{
    roundel_fault why;

    (void)out;
    find_cause(self, self->state, &why);
    EACH_REQUEST (self)
        request_fail_verbatim(each, why.status, why.message);
    return true;
}

bool explain_order_mismatch(batch *self, pass *out)
{
    order_report *all = self->state = batch_allocate(self, self->team->size, sizeof *all);

    if (all == NULL)
        return false;
    describe_own_order(self, &all[self->team->index]);
    self->next = fail_group;
    return move_gather_evenly(self, out, all, sizeof *all);
}

static bool after_digests(batch *self, pass *out)
{
    const uint64_t *extremes = self->state;

    return extremes[0] == ~extremes[1] || explain_order_mismatch(self, out);
}

bool compare_order(batch *self, pass *out)
{
    uint64_t digest = self->requests.head->digest;
    uint64_t *extremes = self->state = batch_allocate(self, 2, sizeof *extremes);
    bool refused = first_refused(self) != NULL;

    if (extremes == NULL)
        return false;
    /* No digest is its own complement, so a refusal always shows as a difference. */
    extremes[0] = refused ? UINT64_MAX : digest;
    extremes[1] = refused ? UINT64_MAX : ~digest;
    self->next = after_digests;
    return move_combine(self, out, extremes, 2, ROUNDEL_UINT64, ROUNDEL_MAX);
}
