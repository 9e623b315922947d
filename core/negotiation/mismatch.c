#include "mismatch.h"

#include <stdlib.h>
#include <string.h>

#include "macros.h"
#include "units.h"

enum {
    MAX_SIDES_SHOWN = 4,
    FIELD_TEXT_BYTES = 768
};

/* The ranks that gave one unit: a range of the sorted claims. */
typedef struct side {
    size_t first;
    size_t count;
    int ranks;

    reader unit;
    size_t length;
    /* The operation that is being compared. */
    entry entry;
} side;

static bool differs(const signature_field *field, const side *sides, size_t count)
{
    char first[FIELD_TEXT_BYTES];
    char other[FIELD_TEXT_BYTES];
    text out = TEXT_IN(first);

    field->add(&out, &sides[0].entry.signature);
    for (size_t i = 1; i < count; i++) {
        out = TEXT_IN(other);
        field->add(&out, &sides[i].entry.signature);
        if (strcmp(first, other) != 0)
            return true;
    }
    return false;
}

/* What the sides differ in: a bit for each field of a signature, or one of these. */
enum {
    IN_COLLECTIVE = 1,
    IN_NAME = 1 << SIGNATURE_FIELDS,
    IN_LENGTH = IN_NAME << 1
};

/* Between different names or collectives, the other fields are beside the point. */
static unsigned differences(const side *sides, size_t count)
{
    unsigned found = 0;

    for (size_t i = 1; i < count; i++) {
        if (sides[i].length != sides[0].length)
            return IN_LENGTH;
        if (sides[i].entry.name_hash != sides[0].entry.name_hash)
            return IN_NAME;
    }
    for (size_t i = 0; i < SIGNATURE_FIELDS && found != IN_COLLECTIVE; i++)
        found |= (unsigned)differs(&signature_fields[i], sides, count) << i;
    return found;
}

static int compare_units(const tally *tally, const claim *a, const claim *b)
{
    if (a->length != b->length)
        return a->length < b->length ? -1 : 1;
    return memcmp(tally_unit(tally, a).data, tally_unit(tally, b).data, a->length);
}

static int compare_claims(const void *left, const void *right, void *tally)
{
    const claim *a = left;
    const claim *b = right;
    int order = compare_units(tally, a, b);

    return order != 0 ? order : a->ranks.first - b->ranks.first;
}

static side side_at(const tally *tally, size_t first)
{
    const claim *claims = tally->claims.items;
    side found = {.first = first};

    while (first + found.count < tally->claims.count &&
           compare_units(tally, &claims[first], &claims[first + found.count]) == 0)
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

static void add_values(text *out, const side *side, unsigned shown, bool is_first)
{
    const char *separator = " gave ";

    if (shown == IN_LENGTH)
        text_add(out, " gave %s%zu", is_first ? "a group of " : "", side->length);
    if (shown == IN_NAME)
        text_add(out, " gave %s", is_first ? "it one name" : "another");
    for (size_t i = 0; i < SIGNATURE_FIELDS; i++) {
        if ((shown >> i & 1) == 0)
            continue;
        text_add(out, "%s", separator);
        if (is_first || shown != 1U << i)
            text_add(out, "%s ", signature_fields[i].label);
        signature_fields[i].add(out, &side->entry.signature);
        separator = " and ";
    }
}

/* The lowest rank's, if any rank refused its own operation. */
static bool find_refusal(tally *tally, roundel_fault *why)
{
    tally_merge(tally);
    for (size_t i = 0; i < tally->claims.count; i++) {
        reader unit = reader_of(tally_unit(tally, &tally->claims.items[i]));

        if (get_unit_length(&unit) > 0)
            continue;
        get_fault(&unit, why);
        if (reader_is_spent(&unit))
            return true;
    }
    return false;
}

/* Reads on to the first operation in which the sides differ. 0 if they cannot be read. */
static unsigned find_differences(const tally *tally, side *sides, size_t count, size_t *position)
{
    unsigned found = 0;

    for (size_t i = 0; i < count; i++) {
        sides[i].unit = reader_of(tally_unit(tally, &tally->claims.items[sides[i].first]));
        sides[i].length = get_unit_length(&sides[i].unit);
    }
    for (*position = 0; found == 0 && *position < sides[0].length; ++*position) {
        for (size_t i = 0; i < count; i++) {
            if (!get_entry(&sides[i].unit, &sides[i].entry))
                return 0;
        }
        found = differences(sides, count);
    }
    return found;
}

void explain_mismatch(tally *tally, const roster *roster, rejection *rejection)
{
    roundel_fault *why = &rejection->why;
    side sides[MAX_SIDES_SHOWN + 1] = {0};
    size_t position;

    rejection->item = 0;
    if (find_refusal(tally, why))
        return;

    size_t total = find_sides(tally, sides);
    size_t count = MIN(total, MAX_SIDES_SHOWN);
    unsigned shown = find_differences(tally, sides, count, &position);
    bool in_group = sides[0].length > 1 && shown != IN_LENGTH;
    bool one_collective = shown > IN_COLLECTIVE && !in_group;
    text out = TEXT_IN(why->message);

    why->status = shown != 0 ? ROUNDEL_ERROR_MISMATCH : ROUNDEL_ERROR_PROTOCOL;
    if (in_group && shown != 0) {
        /* Members add its name, unless that is what they disagree about. */
        rejection->item = shown != IN_NAME ? position - 1 : 0;
        text_add(&out, "ops[%zu] of the group that starts with ", position - 1);
    }
    describe_operation(&out, one_collective ? sides[0].entry.signature.treatment.collective : 0,
                       &tally->name->key);
    if (shown == 0) {
        text_add(&out, ": a rank described it in a way that this version cannot read");
        return;
    }

    for (size_t i = 0; i < count; i++) {
        text_add(&out, i == 0 ? ": " : "; ");
        add_ranks(&out, tally, roster, &sides[i]);
        add_values(&out, &sides[i], shown, i == 0);
    }
    if (total > count)
        text_add(&out, "; other ranks differ in %zu more ways", total - count);
}
