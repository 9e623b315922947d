#include "drift.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "text.h"

enum {
    /* Two checks that share an entry only disturb each other's rotation. */
    CHECKS = 65536,
    /* A check stops waiting for an update after this, since what it samples may never change. */
    MOST_LOOKS_BEFORE_AN_UPDATE = 256,
    NAME_BYTES = 256,
    LABEL_BYTES = 300,
    SAMPLE_VALUES = SAMPLED_VARIABLES * SAMPLE_WIDTH
};

/* The numbers that travel before the values. */
enum {
    HIGHEST_TURN,
    LOWEST_TURN_NEGATED,
    HAS_SEEN_AN_UPDATE,
    HEAD_NUMBERS
};

/* ROUNDING in roundel/_training/drift.py. */
static const float rounding = 0x1p-16F;

/* A variable for this would keep a function that has a check out of a SavedModel. */
static struct check {
    atomic_int turn;
    atomic_int looks;
    atomic_uint first_digest;
} checks[CHECKS];

struct comparison {
    drift_header header;
    const char *labels;
    char name[NAME_BYTES];
    /* After the head, each value's key and that of its negative. */
    int64_t numbers[];
};

typedef struct extreme {
    float value;
    int rank;
} extreme;

static struct check *check_for(int32_t key)
{
    return &checks[(uint32_t)key % CHECKS];
}

int32_t drift_turn(int32_t key)
{
    return check_for(key)->turn;
}

/* Floats order as these integers do, and every NaN is the same one. */
static int64_t order_of(float value)
{
    uint32_t bits;

    value = isnan(value) ? NAN : value;
    memcpy(&bits, &value, sizeof bits);

    int64_t magnitude = bits & INT32_MAX;
    return signbit(value) ? -magnitude : magnitude;
}

/* The greatest key has the greatest order, from the lowest rank that has it. */
static int64_t key_of(int64_t order, int rank)
{
    return order * ROUNDEL_MAX_RANKS + (ROUNDEL_MAX_RANKS - 1 - rank);
}

static extreme extreme_in(int64_t key, int sign)
{
    int64_t remainder = key & (ROUNDEL_MAX_RANKS - 1);
    int64_t order = sign * (key - remainder) / ROUNDEL_MAX_RANKS;
    uint32_t bits = (uint32_t)llabs(order);
    float magnitude;

    memcpy(&magnitude, &bits, sizeof magnitude);
    return (extreme){order < 0 ? -magnitude : magnitude, ROUNDEL_MAX_RANKS - 1 - (int)remainder};
}

static bool has_seen_an_update(struct check *check, const float *sample)
{
    uint32_t digest = 0;

    for (int i = 0; i < SAMPLE_VALUES; i++)
        digest = digest * 31 + (uint32_t)order_of(sample[i]);
    if (check->looks++ == 0)
        check->first_digest = digest;
    return digest != check->first_digest || check->looks > MOST_LOOKS_BEFORE_AN_UPDATE;
}

static void copy_line(const char *labels, int line, char *out, size_t capacity)
{
    text shown = text_in(out, capacity);

    for (; line > 0 && strchr(labels, '\n') != NULL; line--)
        labels = strchr(labels, '\n') + 1;
    text_add(&shown, "%.*s", (int)strcspn(labels, "\n"), labels);
}

comparison *comparison_begin(const drift_header *header, const float *values, const char *labels,
                             roundel_op *op)
{
    size_t count = (size_t)header->settings + SAMPLE_VALUES;
    comparison *self = malloc(sizeof *self + (HEAD_NUMBERS + 2 * count) * sizeof(int64_t));
    roundel_place place = {.struct_size = sizeof place};

    if (self == NULL)
        return NULL;
    /* If this fails, so does the submit, which says why. */
    (void)runtime->place(header->process_set, &place);

    self->header = *header;
    self->labels = labels;
    copy_line(labels, 0, self->name, sizeof self->name);
    self->numbers[HIGHEST_TURN] = header->turn;
    self->numbers[LOWEST_TURN_NEGATED] = -(int64_t)header->turn;
    self->numbers[HAS_SEEN_AN_UPDATE] =
        !header->awaits_update || header->turn > 0 ||
        has_seen_an_update(check_for(header->key), values + header->settings);
    for (size_t i = 0; i < count; i++) {
        self->numbers[HEAD_NUMBERS + 2 * i] = key_of(order_of(values[i]), place.rank);
        self->numbers[HEAD_NUMBERS + 2 * i + 1] = key_of(-order_of(values[i]), place.rank);
    }

    *op = (roundel_op){.struct_size = sizeof *op,
                       .collective = ROUNDEL_ALLREDUCE,
                       .process_set = header->process_set,
                       .name = self->name,
                       .input = self->numbers,
                       .output = self->numbers,
                       .count = (int64_t)(HEAD_NUMBERS + 2 * count),
                       .dtype = ROUNDEL_INT64,
                       .reduction = ROUNDEL_MAX};
    return self;
}

/* False if all ranks have the same value there. */
static bool find_extremes(const comparison *self, int place, extreme *low, extreme *high)
{
    const int64_t *keys = &self->numbers[HEAD_NUMBERS + 2 * place];

    *high = extreme_in(keys[0], 1);
    *low = extreme_in(keys[1], -1);
    return low->rank != high->rank;
}

static bool settings_differ(const comparison *self, char *message)
{
    for (int i = 0; i < self->header.settings; i++) {
        extreme low, high;
        char label[LABEL_BYTES];

        if (!find_extremes(self, i, &low, &high))
            continue;
        copy_line(self->labels, 1 + i, label, sizeof label);
        (void)snprintf(message, DRIFT_MESSAGE_BYTES,
                       "roundel: the optimizer's %s is %.7g on rank %d, but %.7g on rank %d. Every "
                       "rank has to make the same changes to its optimizer",
                       label, (double)low.value, low.rank, (double)high.value, high.rank);
        return true;
    }
    return false;
}

static bool variable_differs(const comparison *self, int row, extreme *low, extreme *high)
{
    int first = self->header.settings + row * SAMPLE_WIDTH;
    float scale = 0;

    for (int i = first; i < first + SAMPLE_WIDTH; i++) {
        (void)find_extremes(self, i, low, high);
        if (isfinite(high->value) && fabsf(high->value) > scale)
            scale = fabsf(high->value);
    }
    /* This is written so that a NaN on only some ranks counts too. */
    for (int i = first; i < first + SAMPLE_WIDTH; i++) {
        if (find_extremes(self, i, low, high) && !(high->value - low->value <= rounding * scale))
            return true;
    }
    return false;
}

static bool weights_differ(const comparison *self, char *message)
{
    const drift_header *header = &self->header;
    int turns = (header->variables + SAMPLED_VARIABLES - 1) / SAMPLED_VARIABLES;

    for (int row = 0; row < SAMPLED_VARIABLES && turns > 0; row++) {
        extreme low, high;
        char label[LABEL_BYTES];

        if (!variable_differs(self, row, &low, &high))
            continue;
        copy_line(self->labels, 1 + header->settings + header->turn % turns + row * turns, label,
                  sizeof label);
        (void)snprintf(message, DRIFT_MESSAGE_BYTES,
                       "roundel: '%s' on rank %d differs from rank %d's. Broadcast the variables "
                       "at the start and after join(), make the same changes to them and to the "
                       "optimizer on every rank, and register those that a rank keeps for itself "
                       "as local",
                       label, low.rank > high.rank ? low.rank : high.rank,
                       low.rank > high.rank ? high.rank : low.rank);
        return true;
    }
    return false;
}

bool comparison_conclude(comparison *self, char message[DRIFT_MESSAGE_BYTES])
{
    int64_t highest = self->numbers[HIGHEST_TURN];

    /* An optimizer or a tape compares once in each step, and in a graph no Python runs. */
    runtime->count_step(NULL);
    if (settings_differ(self, message))
        return true;
    if (!self->numbers[HAS_SEEN_AN_UPDATE])
        return false;
    /* Zero is kept for a check that has seen no update. */
    check_for(self->header.key)->turn = highest < INT32_MAX ? (int)highest + 1 : 1;
    /* A rank that had joined, or is new in an elastic job, has sampled other variables. */
    bool is_same_turn = highest == -self->numbers[LOWEST_TURN_NEGATED];
    return is_same_turn && weights_differ(self, message);
}

void comparison_free(comparison *self)
{
    free(self);
}
