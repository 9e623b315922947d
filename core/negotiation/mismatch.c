#include "mismatch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "macros.h"

enum {
    MAX_SIDES_SHOWN = 4,
    FIELD_TEXT_BYTES = 768
};

/* The ranks that gave one signature: a range of the sorted claims. */
typedef struct side {
    size_t first;
    size_t count;
    int ranks;
    signature signature;
    int64_t shape[ROUNDEL_MAX_DIMENSIONS];
} side;

/* The fields of a signature, in the order in which a message lists them. */

static void add_collective(text *out, const signature *given)
{
    text_add(out, "%s", collective_traits_of(given->treatment.collective)->name);
}

static void add_dtype(text *out, const signature *given)
{
    text_add(out, "%s", dtype_name(given->treatment.dtype));
}

static void add_shape(text *out, const signature *given)
{
    text_add(out, "[");
    for (int i = 0; i < given->dimensions; i++)
        text_add(out, "%s%" PRId64, i > 0 ? ", " : "", given->shape[i]);
    text_add(out, "]");
}

static void add_reduction(text *out, const signature *given)
{
    text_add(out, "%s", reduction_name(given->treatment.reduction));
}

static void add_root(text *out, const signature *given)
{
    text_add(out, "%d", given->treatment.root);
}

/* Briefly if that is exact, so that two factors never look alike. */
static void add_factor(text *out, double factor)
{
    char brief[32];
    text attempt = TEXT_IN(brief);

    text_add(&attempt, "%g", factor);
    text_add(out, strtod(brief, NULL) == factor ? "%g" : "%.17g", factor);
}

static void add_prescale(text *out, const signature *given)
{
    add_factor(out, given->treatment.prescale);
}

static void add_postscale(text *out, const signature *given)
{
    add_factor(out, given->treatment.postscale);
}

static const struct field {
    const char *label;
    void (*add)(text *out, const signature *given);
} fields[] = {
    {"collective", add_collective}, {"dtype", add_dtype}, {"shape", add_shape},
    {"reduction", add_reduction},   {"root", add_root},   {"prescale", add_prescale},
    {"postscale", add_postscale},
};

static bool differs(const struct field *field, const side *sides, size_t count)
{
    char first[FIELD_TEXT_BYTES];
    char other[FIELD_TEXT_BYTES];
    text out = TEXT_IN(first);

    field->add(&out, &sides[0].signature);
    for (size_t i = 1; i < count; i++) {
        out = TEXT_IN(other);
        field->add(&out, &sides[i].signature);
        if (strcmp(first, other) != 0)
            return true;
    }
    return false;
}

/* A bit for each field to show. Between different collectives, the rest are beside the point. */
static unsigned differing_fields(const side *sides, size_t count)
{
    unsigned found = 0;

    for (size_t i = 0; i < COUNT_OF(fields) && found != 1; i++)
        found |= (unsigned)differs(&fields[i], sides, count) << i;
    return found;
}

static int compare_signatures(const tally *tally, const claim *a, const claim *b)
{
    if (a->length != b->length)
        return a->length < b->length ? -1 : 1;
    return memcmp(tally_signature(tally, a).data, tally_signature(tally, b).data, a->length);
}

static int compare_claims(const void *left, const void *right, void *tally)
{
    const claim *a = left;
    const claim *b = right;
    int order = compare_signatures(tally, a, b);

    return order != 0 ? order : a->ranks.first - b->ranks.first;
}

static side side_at(const tally *tally, size_t first)
{
    const claim *claims = tally->claims.items;
    side found = {.first = first};

    while (first + found.count < tally->claims.count &&
           compare_signatures(tally, &claims[first], &claims[first + found.count]) == 0)
        found.ranks += claims[first + found.count++].ranks.count;
    return found;
}

/* Keeps the smallest sides and the largest, in ascending order. Returns how many there are. */
static size_t find_sides(tally *tally, side shown[MAX_SIDES_SHOWN + 1])
{
    size_t total = 0;

    qsort_r(tally->claims.items, tally->claims.count, sizeof(claim), compare_claims, tally);
    for (size_t next = 0; next < tally->claims.count; total++) {
        side found = side_at(tally, next);
        size_t place = MIN(total, MAX_SIDES_SHOWN);

        for (; place > 0 && shown[place - 1].ranks > found.ranks; place--)
            shown[place] = shown[place - 1];
        shown[place] = found;
        if (total >= MAX_SIDES_SHOWN)
            shown[MAX_SIDES_SHOWN - 1] = shown[MAX_SIDES_SHOWN];
        next += found.count;
    }
    return total;
}

static void add_ranks(text *out, const tally *tally, const roster *roster, const side *side)
{
    rank_run *runs = malloc(side->count * sizeof *runs);

    if (runs == NULL) {
        text_add(out, "%d of the ranks", side->ranks);
        return;
    }
    for (size_t i = 0; i < side->count; i++)
        runs[i] = tally->claims.items[side->first + i].ranks;
    roster_describe(roster, out, runs, side->count);
    free(runs);
}

static void add_values(text *out, const side *side, unsigned shown, bool labelled)
{
    const char *separator = " gave ";

    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        if ((shown >> i & 1) == 0)
            continue;
        text_add(out, "%s", separator);
        if (labelled)
            text_add(out, "%s ", fields[i].label);
        fields[i].add(out, &side->signature);
        separator = " and ";
    }
}

void explain_mismatch(tally *tally, const roster *roster, roundel_fault *why)
{
    side sides[MAX_SIDES_SHOWN + 1] = {0};
    size_t total = find_sides(tally, sides);
    size_t count = MIN(total, MAX_SIDES_SHOWN);
    text out = TEXT_IN(why->message);

    for (size_t i = 0; i < count; i++) {
        const claim *first = &tally->claims.items[sides[i].first];

        if (!decode_signature(tally_signature(tally, first), &sides[i].signature, sides[i].shape)) {
            why->status = ROUNDEL_ERROR_PROTOCOL;
            describe_operation(&out, 0, &tally->name->key);
            text_add(&out, ": %s described it in a way that this version cannot read",
                     roster_label(roster, first->ranks.first).string);
            return;
        }
    }

    unsigned shown = differing_fields(sides, count);
    why->status = ROUNDEL_ERROR_MISMATCH;
    describe_operation(&out, shown == 1 ? 0 : sides[0].signature.treatment.collective,
                       &tally->name->key);
    for (size_t i = 0; i < count; i++) {
        text_add(&out, i == 0 ? ": " : "; ");
        add_ranks(&out, tally, roster, &sides[i]);
        add_values(&out, &sides[i], shown, i == 0 || (shown & (shown - 1)) != 0);
    }
    if (total > count)
        text_add(&out, "; other ranks differ in %zu more ways", total - count);
}
