/* What each member of a prepared trial gives, and what this rank must get. */
#ifndef TESTS_OUTCOME_H
#define TESTS_OUTCOME_H

#include "trial.h"

static inline bool trial_is_sparse(const trial *self)
{
    return self->op.collective == ROUNDEL_SPARSE_ALLREDUCE;
}

static inline size_t trial_input_bytes(const trial *self)
{
    return (size_t)self->op.count * reference_bytes(self->op.dtype);
}

/* The members, and how their values are reduced. */
reduction_spec trial_recipe(const trial *self);
sample trial_sample(const trial *self);

int trial_rank_of(const trial *self, int member);
int trial_own_place(const trial *self);

/* A row's elements and bytes. */
int64_t trial_width(const trial *self);
size_t trial_row_bytes(const trial *self);

int64_t trial_input_rows(const trial *self, int member);

/* The rows that pass from one member to another in an all-gather or an all-to-all. */
int64_t trial_passed_rows(const trial *self, int from, int to);

/* For anything but a sparse all-reduce. */
int64_t trial_output_rows(const trial *self);

/* This rank's first row in the output of an all-gather, or in the input of a reduce-scatter. */
int64_t trial_own_first_row(const trial *self);

/* Where a row of a member's sparse input is in the table. */
int64_t trial_index(const trial *self, int member, int64_t row);

/* The caller frees both arrays. */
typedef struct outcome {
    int64_t rows;
    char *values;
    /* NULL unless it is sparse. */
    int64_t *indices;
} outcome;

/* For anything but Adasum. */
outcome dense_outcome(const trial *self);
outcome sparse_outcome(const trial *self);

/* Adasum's dot products are summed in no promised order, so this allows for rounding. */
void expect_adasum(const trial *self, const void *output);

#endif
