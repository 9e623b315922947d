#include "cases.h"

#define LENGTH(list) (sizeof(list) / sizeof *(list))

static const roundel_collective reducing[] = {ROUNDEL_ALLREDUCE, ROUNDEL_REDUCE,
                                              ROUNDEL_REDUCE_SCATTER};

static trial case_of(roundel_collective collective, roundel_dtype dtype)
{
    return (trial){.op = {.collective = collective, .dtype = dtype}};
}

static trial with_rows_of(trial wanted, int64_t width)
{
    wanted.row_shape[0] = width;
    wanted.row_dimensions = 1;
    return wanted;
}

static trial with_scales(const suite *self, trial wanted)
{
    wanted.op.prescale = suite_job(self)->value_kind == EXACT ? 0.5 : 0.37;
    wanted.op.postscale = -3;
    return wanted;
}

/* The later stages take a share of the cases, which depends on the seed, to keep a run short. */
static void add_some(suite *self, trial wanted, int64_t rows)
{
    wanted.op.count = rows;
    if (suite_stage(self) == WHOLE_JOB || suite_pick(self, 5) == 0)
        suite_add_case(self, wanted);
}

/* Nothing, less than a part for each rank, either side of where parts are cut, and shapes. */
static void add_small_sizes(suite *self, trial wanted)
{
    int64_t size = suite_job(self)->size;
    const int64_t counts[] = {0, 1, size - 1, 16 * size + 1, 15 + suite_pick(self, 700)};

    for (size_t i = 0; i < LENGTH(counts); i++)
        add_some(self, wanted, counts[i]);
    wanted.row_shape[0] = suite_pick(self, 6);
    wanted.row_shape[1] = 3;
    wanted.row_dimensions = 1 + suite_pick(self, 2);
    add_some(self, wanted, suite_pick(self, 3 * (int)size));
}

static void add_reduction(suite *self, trial wanted)
{
    add_small_sizes(self, wanted);
    if (wanted.op.dtype != ROUNDEL_BOOL)
        add_some(self, with_scales(self, wanted), 1 + suite_pick(self, 300));
}

static void add_reductions(suite *self, trial wanted)
{
    for (roundel_reduction reduction = ROUNDEL_SUM; reduction <= ROUNDEL_PRODUCT; reduction++) {
        wanted.op.reduction = reduction;
        if (wanted.op.dtype != ROUNDEL_BOOL || reduction != ROUNDEL_AVERAGE)
            add_reduction(self, wanted);
    }
}

static void add_spreads(suite *self, trial wanted, spread last)
{
    add_some(self, wanted, 0);
    for (wanted.spread = EVEN; wanted.spread <= last; wanted.spread++) {
        /* One draw a statement, since compilers evaluate operands in different orders. */
        int rows = suite_pick(self, 90);
        int width = suite_pick(self, 8);

        add_some(self, wanted, 1 + suite_pick(self, 2) * rows);
        add_some(self, with_rows_of(wanted, width), 1 + suite_pick(self, 5));
    }
}

/* Ranks that touch different rows, the same rows, and nearly all: one for each way to travel. */
static void add_sparse(suite *self, roundel_dtype dtype)
{
    static const struct {
        int64_t table_rows, hot_rows, lookups, width;
    } tables[] = {{INT64_C(1) << 40, 0, 6, 5}, {100000, 9, 20, 24}, {17, 0, 30, 1}};

    for (size_t i = 0; i < LENGTH(tables); i++) {
        trial wanted = with_rows_of(case_of(ROUNDEL_SPARSE_ALLREDUCE, dtype), tables[i].width);

        wanted.op.table_rows = tables[i].table_rows;
        wanted.hot_rows = tables[i].hot_rows;
        wanted.spread = (spread)suite_pick(self, ONE_EMPTY + 1);
        add_some(self, wanted, tables[i].lookups);
        if (dtype == ROUNDEL_BOOL)
            continue;
        wanted.op.reduction = ROUNDEL_AVERAGE;
        add_some(self, suite_pick(self, 2) ? with_scales(self, wanted) : wanted, tables[i].lookups);
    }
}

static void add_empty_sparse(suite *self)
{
    trial wanted = case_of(ROUNDEL_SPARSE_ALLREDUCE, ROUNDEL_FLOAT32);

    wanted.op.table_rows = 12;
    add_spreads(self, wanted, ONE_EMPTY);
    add_some(self, with_rows_of(wanted, 0), 5);
    add_some(self, with_rows_of(wanted, 4), 0);
}

static void add_compressed(suite *self, trial wanted)
{
    for (roundel_dtype wire = ROUNDEL_FLOAT16; wire <= ROUNDEL_BFLOAT16; wire++) {
        for (roundel_reduction reduction = ROUNDEL_SUM; reduction <= ROUNDEL_AVERAGE; reduction++) {
            wanted.op.wire_dtype = wire;
            wanted.op.reduction = reduction;
            add_reduction(self, wanted);

            /* Inputs just fit float16 and sums do not, and then they are among its subnormals. */
            trial extreme = wanted;
            extreme.op.prescale = suite_job(self)->value_kind == EXACT ? 0x1p14 : 2000;
            add_some(self, extreme, 500);
            extreme.op.prescale = 0x1p-17;
            add_some(self, extreme, 100);
        }
    }
}

static trial table_of(roundel_dtype dtype, int64_t width, int rarity)
{
    trial wanted = case_of(ROUNDEL_ALLREDUCE, dtype);

    wanted.op.skips_zero_rows = 1;
    wanted.rarity = rarity;
    return width > 1 ? with_rows_of(wanted, width) : wanted;
}

/* Few rows, and then none, all, or about as many as are worth listing. */
static void add_zero_rows(suite *self, trial wanted)
{
    static const int others[] = {1 << 30, 0, 100, 20};
    const int rarities[] = {500, others[suite_pick(self, LENGTH(others))]};

    for (size_t i = 0; i < LENGTH(rarities); i++) {
        bool varies = wanted.op.dtype != ROUNDEL_BOOL;

        wanted.rarity = rarities[i];
        wanted.op.reduction = varies && suite_pick(self, 2) ? ROUNDEL_AVERAGE : ROUNDEL_SUM;
        add_some(self, varies && suite_pick(self, 2) ? with_scales(self, wanted) : wanted, 900);
    }
}

/* Tables of several slices, with rows that are wider than one, and with single elements. */
static void add_tables(suite *self)
{
    trial compressed = table_of(ROUNDEL_FLOAT32, 7, 0);

    for (roundel_dtype wire = ROUNDEL_FLOAT16; wire <= ROUNDEL_BFLOAT16; wire++) {
        compressed.op.wire_dtype = wire;
        add_zero_rows(self, compressed);
    }
    add_small_sizes(self, table_of(ROUNDEL_FLOAT64, 1, 20));
    add_some(self, with_scales(self, table_of(ROUNDEL_FLOAT64, 9, 150)), 9000);
    add_some(self, table_of(ROUNDEL_FLOAT64, 33000, 8), 5);
    add_some(self, table_of(ROUNDEL_FLOAT64, 1, 2000), 40000);
}

static bool can_send(const suite *self)
{
    return suite_job(self)->size > 1 && suite_stage(self) != JOINED_RANKS;
}

static void add_dtype(suite *self, roundel_dtype dtype)
{
    trial adasum = case_of(ROUNDEL_ALLREDUCE, dtype);

    for (size_t i = 0; i < LENGTH(reducing); i++) {
        add_reductions(self, case_of(reducing[i], dtype));
        if (dtype == ROUNDEL_FLOAT32)
            add_compressed(self, case_of(reducing[i], dtype));
    }
    adasum.op.reduction = ROUNDEL_ADASUM;
    if (dtype >= ROUNDEL_FLOAT16 && dtype <= ROUNDEL_FLOAT64)
        add_reduction(self, adasum);
    add_small_sizes(self, case_of(ROUNDEL_BROADCAST, dtype));
    if (can_send(self))
        add_small_sizes(self, case_of(ROUNDEL_SEND, dtype));
    add_spreads(self, case_of(ROUNDEL_ALLGATHER, dtype), ONE_EMPTY);
    add_spreads(self, case_of(ROUNDEL_ALLTOALL, dtype), BALANCED);
    add_sparse(self, dtype);
    add_zero_rows(self, table_of(dtype, 3 + suite_pick(self, 9), 0));
}

/* Several chunks, with small tensors to be fused on either side. */
static void add_large(suite *self, trial wanted, int64_t bytes)
{
    int64_t width = wanted.row_dimensions > 0 ? wanted.row_shape[0] : 1;
    int64_t rows = bytes / (int64_t)reference_bytes(wanted.op.dtype) / width;

    if (suite_stage(self) != WHOLE_JOB && suite_pick(self, 4) > 0)
        return;
    for (int i = 0; i < 3; i++) {
        wanted.op.count = (i == 1 ? rows : 0) + suite_pick(self, 999) / width;
        suite_add_case(self, wanted);
    }
}

static void add_large_reductions(suite *self)
{
    trial wanted = case_of(ROUNDEL_ALLREDUCE, ROUNDEL_FLOAT64);

    add_large(self, wanted, 2 << 20);
    add_large(self, case_of(ROUNDEL_REDUCE, ROUNDEL_INT64), 1 << 20);
    add_large(self, with_rows_of(case_of(ROUNDEL_REDUCE_SCATTER, ROUNDEL_FLOAT64), 7), 2 << 20);
    wanted.op.reduction = ROUNDEL_ADASUM;
    add_large(self, wanted, 300 << 10);
    wanted.op.reduction = ROUNDEL_AVERAGE;
    wanted.op.dtype = ROUNDEL_BFLOAT16;
    add_large(self, wanted, 100 << 10);
    wanted.op.dtype = ROUNDEL_INT8;
    add_large(self, wanted, 70 << 10);

    wanted = case_of(reducing[suite_pick(self, 3)], ROUNDEL_FLOAT32);
    wanted.op.wire_dtype = suite_pick(self, 2) ? ROUNDEL_FLOAT16 : ROUNDEL_BFLOAT16;
    add_large(self, wanted, 300 << 10);
}

static void add_large_movements(suite *self)
{
    trial wanted = with_rows_of(case_of(ROUNDEL_ALLGATHER, ROUNDEL_INT64), 3);
    int64_t share = (2 << 20) / suite_job(self)->size;

    add_large(self, case_of(ROUNDEL_BROADCAST, ROUNDEL_INT64), 5 << 20);
    if (can_send(self))
        add_large(self, case_of(ROUNDEL_SEND, ROUNDEL_INT64), 3 << 20);
    wanted.spread = (spread)suite_pick(self, ONE_EMPTY + 1);
    add_large(self, wanted, share);
    wanted.op.collective = ROUNDEL_ALLTOALL;
    wanted.spread = (spread)suite_pick(self, BALANCED + 1);
    add_large(self, wanted, share);

    wanted = with_rows_of(case_of(ROUNDEL_SPARSE_ALLREDUCE, ROUNDEL_FLOAT64), 33);
    wanted.op.table_rows = 200 << (3 * suite_pick(self, 4));
    wanted.spread = UNEVEN;
    add_large(self, wanted, share / 2);
}

/* Rows that are wider than a slice of local work, and more rows than a slice sorts. */
static void add_sliced_sparse(suite *self)
{
    trial wanted = case_of(ROUNDEL_SPARSE_ALLREDUCE, ROUNDEL_BFLOAT16);

    if (suite_stage(self) != WHOLE_JOB)
        return;
    wanted.op.table_rows = 2 << suite_pick(self, 4);
    add_some(self, with_rows_of(wanted, 17000), 3);
    wanted.op.table_rows = 3000 << (4 * suite_pick(self, 3));
    add_some(self, with_rows_of(wanted, 1), 9000);
}

void add_cases(suite *self)
{
    for (roundel_dtype dtype = ROUNDEL_INT8; dtype <= ROUNDEL_BOOL; dtype++)
        add_dtype(self, dtype);
    add_empty_sparse(self);
    add_large_reductions(self);
    add_large_movements(self);
    add_sliced_sparse(self);
    add_tables(self);
}
