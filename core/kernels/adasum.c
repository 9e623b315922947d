#include "adasum.h"

#include "float_mode.h"
#include "loops.h"
#include "macros.h"

enum {
    BLOCK = 512
};

CONVERT_KERNEL(widen_float, double, float, a)
CONVERT_KERNEL(narrow_double, float, double, a)

void adasum_measure(running_products *self, const double *left, const double *right, int64_t count)
{
    uint64_t mode = float_mode_enter();
    int turned = (int)(self->count % ADASUM_LANES);
    double sums[3][ADASUM_LANES];

    /* An element's lane goes by its place in the tensor, and not in this call. */
    for (int i = 0; i < 3; i++) {
        for (int lane = 0; lane < ADASUM_LANES; lane++)
            sums[i][lane] = self->sums[i][(lane + turned) % ADASUM_LANES];
    }
    for (int64_t first = 0; first < count; first += ADASUM_LANES) {
        for (int lane = 0; lane < ADASUM_LANES && first + lane < count; lane++) {
            double a = left[first + lane];
            double b = right[first + lane];

            sums[0][lane] += a * a;
            sums[1][lane] += a * b;
            sums[2][lane] += b * b;
        }
    }
    for (int i = 0; i < 3; i++) {
        for (int lane = 0; lane < ADASUM_LANES; lane++)
            self->sums[i][(lane + turned) % ADASUM_LANES] = sums[i][lane];
    }
    self->count += count;
    float_mode_leave(mode);
}

void adasum_total(const running_products *self, dot_products *out)
{
    uint64_t mode = float_mode_enter();

    *out = (dot_products){0, 0, 0};
    for (int lane = 0; lane < ADASUM_LANES; lane++) {
        out->left_left += self->sums[0][lane];
        out->left_right += self->sums[1][lane];
        out->right_right += self->sums[2][lane];
    }
    float_mode_leave(mode);
}

static double weight(double shared, double own)
{
    return own == 0 ? 1 : 1 - shared / (2 * own);
}

void adasum_combine(double *left, const double *right, int64_t count, const dot_products *products)
{
    uint64_t mode = float_mode_enter();
    double of_left = weight(products->left_right, products->left_left);
    double of_right = weight(products->left_right, products->right_right);

    for (int64_t i = 0; i < count; i++)
        left[i] = of_left * left[i] + of_right * right[i];
    float_mode_leave(mode);
}

void adasum_load(double *out, const void *in, int64_t count, const kernel_set *kernels,
                 const op_params *params)
{
    convert_kernel *widen = kernels->of[params->dtype].widen;
    uint64_t mode = float_mode_enter();
    float floats[BLOCK];

    for (int64_t first = 0; first < count; first += BLOCK) {
        size_t length = (size_t)MIN(count - first, BLOCK);
        const void *value = (const char *)in + (size_t)first * dtype_bytes(params->dtype);

        if (widen != NULL) {
            widen(floats, value, length);
            value = floats;
        }
        if (params->dtype != ROUNDEL_FLOAT64) {
            widen_float(out + first, value, length);
            value = out + first;
        }
        kernels->of[ROUNDEL_FLOAT64].scale(out + first, value, length, 1, params->prescale);
    }
    float_mode_leave(mode);
}

void adasum_store(void *out, const double *in, int64_t count, const kernel_set *kernels,
                  const op_params *params)
{
    convert_kernel *narrow = kernels->of[params->dtype].narrow;
    uint64_t mode = float_mode_enter();
    double doubles[BLOCK];
    float floats[BLOCK];

    for (int64_t first = 0; first < count; first += BLOCK) {
        size_t length = (size_t)MIN(count - first, BLOCK);
        void *to = (char *)out + (size_t)first * dtype_bytes(params->dtype);
        bool is_double = params->dtype == ROUNDEL_FLOAT64;

        kernels->of[ROUNDEL_FLOAT64].scale(is_double ? to : doubles, in + first, length, 1,
                                           params->postscale);
        if (!is_double)
            narrow_double(narrow != NULL ? floats : to, doubles, length);
        if (narrow != NULL)
            narrow(to, floats, length);
    }
    float_mode_leave(mode);
}
