#include "arithmetic.h"

static void run_reducer(const roundel_arithmetic *table, void *out, form result,
                        const operand *operands, int operand_count, int64_t count)
{
    const host_arithmetic *self = (const host_arithmetic *)table;

    reducer_run(&self->reducer, operands, operand_count, result,
                &(sinks){.cached = {out}, .count = 1}, (size_t)count);
}

static void load(const roundel_arithmetic *self, void *partial, const void *input, int64_t count)
{
    run_reducer(self, partial, FORM_PARTIAL, &(operand){input, FORM_RAW}, 1, count);
}

static void combine(const roundel_arithmetic *self, void *partial, const void *left,
                    const void *right, int64_t count)
{
    operand both[] = {{left, FORM_PARTIAL}, {right, FORM_PARTIAL}};

    run_reducer(self, partial, FORM_PARTIAL, both, 2, count);
}

static void store(const roundel_arithmetic *self, void *output, const void *partial, int64_t count)
{
    run_reducer(self, output, FORM_FINAL, &(operand){partial, FORM_PARTIAL}, 1, count);
}

void host_arithmetic_init(host_arithmetic *self, const batch *batch)
{
    const op_params *params = batch_params(batch);

    reducer_init(&self->reducer, batch->kernels, params, batch->team);

    const arithmetic *math = self->reducer.math;
    roundel_dtype widened = dtype_is_float(params->dtype) ? ROUNDEL_FLOAT32 : 0;
    self->table = (roundel_arithmetic){
        .struct_size = sizeof self->table,
        .element_bytes = dtype_bytes(params->dtype),
        .bytes = math->accumulator_bytes,
        .dtype = math->accumulator_bytes == dtype_bytes(params->dtype) ? params->dtype : widened,
        .loads_plainly = math->widen == NULL && params->prescale == 1,
        .stores_plainly =
            math->narrow == NULL && self->reducer.divisor == 1 && params->postscale == 1,
        .load = load,
        .combine = combine,
        .store = store,
    };
}
