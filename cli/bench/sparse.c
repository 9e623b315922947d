#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "benchmarks.h"
#include "library.h"
#include "macros.h"
#include "workload.h"

typedef struct gradient {
    roundel_group *group;
    const embedding *table;
    lookup *lookups; /* These are the lookups of all ranks. */
    int64_t lookup_count;
    sparse_tensor input;
    /* This has room for the most rows possible, so that no run pays for fresh pages. */
    sparse_tensor result;
    int64_t max_rows;
    int64_t shape[2];
    roundel_op op;
} gradient;

static void print_heading(const report *out)
{
    report_print(out, "#%11s%7s%9s%6s%9s%9s%12s%11s%11s%7s\n", "rows", "width", "lookups", "zipf",
                 "time", "touched", "sent", "dense/sent", "raw/sent", "#wrong");
    report_print(out, "#%42s%9s%12s\n", "(us)", "(rows)", "(B)");
}

static void *allocate_result(roundel_result result, const int64_t *shape, int dimensions,
                             size_t bytes, void *user)
{
    gradient *self = user;

    (void)dimensions;
    (void)bytes;
    if (shape[0] > self->max_rows)
        return NULL;
    self->result.rows = shape[0];
    return result == ROUNDEL_RESULT_INDICES ? (void *)self->result.indices : self->result.values;
}

static bool allocate_rows(sparse_tensor *tensor, int64_t rows, int width)
{
    tensor->rows = rows;
    tensor->indices = calloc((size_t)rows, sizeof *tensor->indices);
    tensor->values = calloc((size_t)rows, (size_t)width * sizeof *tensor->values);
    return tensor->indices && tensor->values;
}

static double indexed_row_bytes(const embedding *table)
{
    return sizeof(int64_t) + (double)table->width * sizeof(float);
}

static void draw(gradient *self, const trial *test)
{
    const embedding *table = self->table;
    const lookup *own = self->lookups + (int64_t)roundel_rank(self->group) * table->lookups;

    for (int rank = 0; rank < test->ranks; rank++)
        lookups_draw(table, test->seed, rank, self->lookups + (int64_t)rank * table->lookups);
    for (int64_t i = 0; i < table->lookups; i++) {
        self->input.indices[i] = own[i].row;
        for (int column = 0; column < table->width; column++)
            self->input.values[i * table->width + column] = lookup_gradient(&own[i], column);
    }
    lookups_sort(self->lookups, self->lookup_count);
}

static roundel_status prepare(gradient *self, const trial *test, roundel_fault *fault)
{
    const embedding *table = self->table;

    self->lookup_count = (int64_t)table->lookups * test->ranks;
    self->max_rows = MIN(self->lookup_count, table->rows);

    double bytes = (double)(table->lookups + self->max_rows) * indexed_row_bytes(table) +
                   (double)self->lookup_count * sizeof(lookup);
    if (workload_check_memory(self->group, bytes, fault) != ROUNDEL_OK)
        return fault->status;
    self->lookups = calloc((size_t)self->lookup_count, sizeof *self->lookups);
    if (!self->lookups || !allocate_rows(&self->input, table->lookups, table->width) ||
        !allocate_rows(&self->result, self->max_rows, table->width))
        return fail_no_memory(fault);

    draw(self, test);
    self->shape[0] = table->lookups;
    self->shape[1] = table->width;
    self->op = (roundel_op){
        .struct_size = sizeof self->op,
        .collective = ROUNDEL_SPARSE_ALLREDUCE,
        .name = "bench.embedding",
        .input = self->input.values,
        .shape = self->shape,
        .dimensions = COUNT_OF(self->shape),
        .dtype = ROUNDEL_FLOAT32,
        .ordered = test->is_ordered,
        .allocate = allocate_result,
        .user = self,
        .indices = self->input.indices,
        .table_rows = table->rows,
    };
    return ROUNDEL_OK;
}

static roundel_status reduce(void *user, roundel_fault *fault)
{
    gradient *self = user;

    return from_library(roundel_execute(self->group, &self->op), fault);
}

static roundel_status check(gradient *self, int runs, int64_t *wrong, roundel_fault *fault)
{
    sparse_tensor *result = &self->result;

    for (int i = 0; i < runs; i++) {
        /* This writes indices of -1 and NaNs, so that an earlier run's results cannot pass for new
         * ones. */
        memset(result->indices, -1, (size_t)result->rows * sizeof *result->indices);
        memset(result->values, -1, (size_t)result->rows * self->table->width * sizeof(float));
        if (reduce(self, fault) != ROUNDEL_OK)
            return fault->status;
        *wrong += lookups_count_wrong(self->table, self->lookups, self->lookup_count, result);
    }
    return ROUNDEL_OK;
}

/* Prints a column, and returns the same for the JSON. A job of one sends nothing. */
static json_t *show_ratio(const report *out, double other_bytes, double sent_bytes)
{
    if (sent_bytes <= 0) {
        report_print(out, " %10s", "N/A");
        return json_null();
    }
    report_print(out, " %10.2f", other_bytes / sent_bytes);
    return json_real(other_bytes / sent_bytes);
}

static void show(report *out, const gradient *self, int ranks, const measurement *result)
{
    const embedding *table = self->table;
    double table_bytes = (double)table->rows * table->width * sizeof(float);
    double dense_bytes = 2 * table_bytes * (ranks - 1) / ranks;
    double raw_bytes = indexed_row_bytes(table) * table->lookups * (ranks - 1);

    report_print(out, "%12" PRId64 " %6d %8d %5g", table->rows, table->width, table->lookups,
                 table->exponent);
    report_print_time(out, result->microseconds);
    report_print(out, " %8" PRId64 " %11" PRId64, self->result.rows, result->sent_bytes);

    json_t *dense_ratio = show_ratio(out, dense_bytes, (double)result->sent_bytes);
    json_t *raw_ratio = show_ratio(out, raw_bytes, (double)result->sent_bytes);
    report_print_wrong(out, result->wrong);
    report_print(out, "\n");
    report_add_row(
        out, json_pack("{sI si si sf sf sI sI so so so}", "rows", (json_int_t)table->rows, "width",
                       table->width, "lookups", table->lookups, "zipf", table->exponent, "time_us",
                       result->microseconds, "touched_rows", (json_int_t)self->result.rows,
                       "sent_bytes", (json_int_t)result->sent_bytes, "dense_ratio", dense_ratio,
                       "raw_ratio", raw_ratio, "wrong", report_encode_wrong(out, result->wrong)));
}

static roundel_status measure_row(report *out, gradient *self, const trial *test,
                                  roundel_fault *fault)
{
    measurement result;
    cost each;
    int64_t wrong = 0;

    if (timing_repeat(out->group, out->chosen, MEDIAN, reduce, self, &each, fault) != ROUNDEL_OK ||
        check(self, out->chosen->checks, &wrong, fault) != ROUNDEL_OK ||
        report_gather(out, &each, wrong, &result, fault) != ROUNDEL_OK)
        return fault->status;
    show(out, self, test->ranks, &result);
    return ROUNDEL_OK;
}

static roundel_status measure(report *out, const trial *test, roundel_fault *fault)
{
    gradient self = {.group = out->group, .table = &out->chosen->table};
    roundel_status status = prepare(&self, test, fault);

    if (status == ROUNDEL_OK)
        status = measure_row(out, &self, test, fault);
    free(self.lookups);
    free(self.input.indices);
    free(self.input.values);
    free(self.result.indices);
    free(self.result.values);
    return status;
}

const benchmark sparse_benchmark = {print_heading, measure};
