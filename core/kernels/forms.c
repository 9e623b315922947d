/* Sets up a reducer: its arithmetic, and the forms in which values travel. */
#include <math.h>
#include <string.h>

#include "reducer.h"

/* Room for a sum that is up to `growth` times an input. bfloat16 has float32's range already. */
static encoding packed(const kernel_set *kernels, roundel_dtype wire, double growth)
{
    encoding self = {dtype_bytes(wire), kernels->of[wire].widen, kernels->of[wire].narrow, 1};

    while (wire == ROUNDEL_FLOAT16 && self.headroom < growth && self.headroom < 0x1p100)
        self.headroom *= 2;
    return self;
}

static void pack_in_halves(reducer *self, const kernel_set *kernels, const team *team)
{
    roundel_dtype wire = self->params.wire_dtype;
    double growth = fabs(self->params.postscale) * (self->divisor == 1 ? team->size : 1);

    self->forms[FORM_PACKED_RAW] = packed(kernels, wire, 1);
    self->forms[FORM_PACKED_HOST] = packed(kernels, wire, team->largest_host);
    self->forms[FORM_PACKED_FINAL] = packed(kernels, wire, growth);
}

static void pack_in_blocks(reducer *self, const int8_kernels *kernels)
{
    encoding of_sums = {INT8_BLOCK_BYTES, kernels->decode, kernels->dither, 1};

    self->forms[FORM_PACKED_RAW] = (encoding){INT8_BLOCK_BYTES, kernels->decode, kernels->round, 1};
    self->forms[FORM_PACKED_HOST] = self->forms[FORM_PACKED_FINAL] = of_sums;
    self->feed_back = kernels->feed_back;
}

static void compress(reducer *self, const kernel_set *kernels, const team *team)
{
    if (self->params.wire_dtype == ROUNDEL_INT8)
        pack_in_blocks(self, &kernels->int8);
    else
        pack_in_halves(self, kernels, team);
    self->first_hop = FORM_PACKED_RAW;
    self->host_hop = FORM_PACKED_HOST;
    self->last_hop = FORM_PACKED_FINAL;
}

void reducer_init(reducer *self, const kernel_set *kernels, const op_params *params,
                  const team *team)
{
    self->params = *params;
    self->divisor = params->reduction == ROUNDEL_AVERAGE ? team->size : 1;
    self->math =
        params->wire_dtype == ROUNDEL_INT8 ? &kernels->int8.math : &kernels->of[params->dtype];
    if (self->math->scale == NULL && reducer_scales(self))
        self->math = &wide_integer_kernels.of[params->dtype];

    encoding plain = {(size_t)op_params_unit(params), self->math->widen, self->math->narrow, 1};
    self->forms[FORM_RAW] = plain;
    self->forms[FORM_PARTIAL] = (encoding){self->math->accumulator_bytes, NULL, NULL, 1};
    self->forms[FORM_FINAL] = plain;

    /* A joined rank's 1 or infinity would not stay neutral if its receiver prescaled it. */
    bool scaled_at_source = params->prescale != 1 && !reduction_adds(params->reduction);
    self->first_hop = scaled_at_source ? FORM_PARTIAL : FORM_RAW;
    self->host_hop = FORM_PARTIAL;
    self->last_hop = FORM_FINAL;
    if (params->wire_dtype != 0)
        compress(self, kernels, team);
}

void reducer_init_for_bytes(reducer *self)
{
    self->forms[FORM_FINAL] = (encoding){1, NULL, NULL, 1};
}

static double neutral_float(roundel_reduction reduction)
{
    if (reduction == ROUNDEL_MIN || reduction == ROUNDEL_MAX)
        return reduction == ROUNDEL_MIN ? INFINITY : -INFINITY;
    /* Adding 0.0 would change -0.0. */
    return reduction == ROUNDEL_PRODUCT ? 1 : -0.0;
}

static __int128_t neutral_integer(const reducer *self)
{
    roundel_dtype dtype = self->params.dtype;
    size_t bytes = self->math->accumulator_bytes;
    bool is_signed = bytes == sizeof(__int128_t) || dtype == ROUNDEL_INT8 ||
                     dtype == ROUNDEL_INT16 || dtype == ROUNDEL_INT32 || dtype == ROUNDEL_INT64;
    __int128_t highest = (__int128_t)(((__uint128_t)1 << (8 * bytes - is_signed)) - 1);

    if (self->params.reduction == ROUNDEL_MIN)
        return dtype == ROUNDEL_BOOL ? 1 : highest;
    if (self->params.reduction == ROUNDEL_MAX)
        return is_signed ? -highest - 1 : 0;
    return self->params.reduction == ROUNDEL_PRODUCT;
}

void reducer_fill_neutral(const reducer *self, char *out, size_t count)
{
    size_t per_unit = (size_t)op_params_unit(&self->params) / dtype_bytes(self->params.dtype);
    size_t bytes = self->math->accumulator_bytes / per_unit;
    /* Both supported processors put the low bytes first, so a narrower integer is a prefix. */
    union {
        float single;
        double twice;
        __int128_t integer;
    } neutral;

    if (!dtype_is_float(self->params.dtype))
        neutral.integer = neutral_integer(self);
    else if (bytes == sizeof(double))
        neutral.twice = neutral_float(self->params.reduction);
    else
        neutral.single = (float)neutral_float(self->params.reduction);

    count *= per_unit;
    memcpy(out, &neutral, bytes);
    for (size_t done = 1; done < count; done *= 2)
        memcpy(out + done * bytes, out, (count - done < done ? count - done : done) * bytes);
}
