#include "mismatch.h"

#include <stdlib.h>
#include <string.h>

#include "macros.h"
#include "op_group.h"

enum {
    MAX_SIDES_SHOWN = 4,
    FIELD_TEXT_BYTES = 768
};

/* The ranks that gave one op group: a range of the sorted claims. */
typedef struct side {
    size_t first;
    size_t count;
    int ranks;

    reader ops;
    size_t length;
    /* The operation that is being compared. */
    decoded_op op;
} side;

static bool differs(const signature_field *field, const side *sides, size_t count)
{
    char first[FIELD_TEXT_BYTES];
    char other[FIELD_TEXT_BYTES];
    text out = TEXT_IN(first);

    field->add(&out, &sides[0].op.signature);
    for (size_t i = 1; i < count; i++) {
        out = TEXT_IN(other);
        field->add(&out, &sides[i].op.signature);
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
        if (sides[i].op.name_hash != sides[0].op.name_hash)
            return IN_NAME;
    }
    for (size_t i = 0; i < SIGNATURE_FIELDS && found != IN_COLLECTIVE; i++)
        found |= (unsigned)differs(&signature_fields[i], sides, count) << i;
    return found;
}

static int compare_ops(const ready_entry *ready, const claim *a, const claim *b)
{
    if (a->length != b->length)
        return a->length < b->length ? -1 : 1;
    return memcmp(ready_entry_ops(ready, a).data, ready_entry_ops(ready, b).data, a->length);
}

static int compare_claims(const void *left, const void *right, void *ready)
{
    const claim *a = left;
    const claim *b = right;
    int order = compare_ops(ready, a, b);

    return order != 0 ? order : a->ranks.first - b->ranks.first;
}

static side side_at(const ready_entry *ready, size_t first)
{
    const claim *claims = ready->claims.items;
    side found = {.first = first};

    while (first + found.count < ready->claims.count &&
           compare_ops(ready, &claims[first], &claims[first + found.count]) == 0)
        found.ranks += claims[first + found.count++].ranks.count;
    return found;
}

/* Keeps the smallest sides and the largest, in ascending order. Returns how many there are. */
static size_t find_sides(ready_entry *ready, side shown[MAX_SIDES_SHOWN + 1])
{
    size_t total = 0;

    qsort_r(ready->claims.items, ready->claims.count, sizeof(claim), compare_claims, ready);
    for (size_t next = 0; next < ready->claims.count; total++) {
        side found = side_at(ready, next);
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

static void add_ranks(text *out, const ready_entry *ready, const topology *topology,
                      const side *side)
{
    rank_run *runs = malloc(side->count * sizeof *runs);

    if (runs == NULL) {
        text_add(out, "%d of the ranks", side->ranks);
        return;
    }
    for (size_t i = 0; i < side->count; i++)
        runs[i] = ready->claims.items[side->first + i].ranks;
    topology_describe_ranks(topology, out, runs, side->count);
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
        signature_fields[i].add(out, &side->op.signature);
        separator = " and ";
    }
}

/* The lowest rank's, if any rank refused its own operation. */
static bool find_refusal(ready_entry *ready, roundel_fault *why)
{
    ready_entry_merge(ready);
    for (size_t i = 0; i < ready->claims.count; i++) {
        reader ops = reader_of(ready_entry_ops(ready, &ready->claims.items[i]));

        if (get_op_group_length(&ops) > 0)
            continue;
        get_fault(&ops, why);
        if (reader_is_at_end(&ops))
            return true;
    }
    return false;
}

/* Reads on to the first operation in which the sides differ. 0 if they cannot be read. */
static unsigned find_differences(const ready_entry *ready, side *sides, size_t count,
                                 size_t *position)
{
    unsigned found = 0;

    for (size_t i = 0; i < count; i++) {
        sides[i].ops = reader_of(ready_entry_ops(ready, &ready->claims.items[sides[i].first]));
        sides[i].length = get_op_group_length(&sides[i].ops);
    }
    for (*position = 0; found == 0 && *position < sides[0].length; ++*position) {
        for (size_t i = 0; i < count; i++) {
            if (!get_op(&sides[i].ops, &sides[i].op))
                return 0;
        }
        found = differences(sides, count);
    }
    return found;
}

void explain_mismatch(ready_entry *ready, const topology *topology, rejection *rejection)
{
    roundel_fault *why = &rejection->why;
    side sides[MAX_SIDES_SHOWN + 1] = {0};
    size_t position;

    rejection->item = 0;
    if (find_refusal(ready, why))
        return;

    size_t total = find_sides(ready, sides);
    size_t count = MIN(total, MAX_SIDES_SHOWN);
    unsigned shown = find_differences(ready, sides, count, &position);
    bool in_group = sides[0].length > 1 && shown != IN_LENGTH;
    bool one_collective = shown > IN_COLLECTIVE && !in_group;
    text out = TEXT_IN(why->message);

    why->status = shown != 0 ? ROUNDEL_ERROR_MISMATCH : ROUNDEL_ERROR_PROTOCOL;
    if (in_group && shown != 0) {
        /* Members add its name, unless that is what they disagree about. */
        rejection->item = shown != IN_NAME ? position - 1 : 0;
        text_add(&out, "ops[%zu] of the group that starts with ", position - 1);
    }
    describe_operation(&out, one_collective ? sides[0].op.signature.params.collective : 0,
                       &ready->name->key);
    if (shown == 0) {
        text_add(&out, ": a rank described it in a way that this version cannot read");
        return;
    }

    for (size_t i = 0; i < count; i++) {
        text_add(&out, i == 0 ? ": " : "; ");
        add_ranks(&out, ready, topology, &sides[i]);
        add_values(&out, &sides[i], shown, i == 0);
    }
    if (total > count)
        text_add(&out, "; other ranks differ in %zu more ways", total - count);
}
