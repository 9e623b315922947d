#include "unit.h"

#include "kernels/adasum.h"
#include "macros.h"

enum {
    COUNT = 1001
};

static dot_products measure_in_slices(const double *left, const double *right, int64_t slice)
{
    running_products running = {0};
    dot_products products;

    for (int64_t first = 0; first < COUNT; first += slice)
        adasum_measure(&running, left + first, right + first, MIN(slice, COUNT - first));
    adasum_total(&running, &products);
    return products;
}

TEST(dot_products_have_the_same_bits_wherever_the_tensors_are_cut)
{
    double left[COUNT];
    double right[COUNT];
    double lanes[ADASUM_LANES] = {0};

    for (int i = 0; i < COUNT; i++) {
        left[i] = (i % 7 - 3) * 1e3 / (i + 1);
        right[i] = 1 / (0.3 + i % 11);
        lanes[i % ADASUM_LANES] += left[i] * right[i];
    }

    dot_products whole = measure_in_slices(left, right, COUNT);
    assert_true(whole.left_right == lanes[0] + lanes[1] + lanes[2] + lanes[3]);
    for (int64_t slice = 1; slice < 40; slice++) {
        dot_products sliced = measure_in_slices(left, right, slice);

        assert_memory_equal(&sliced, &whole, sizeof whole);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dot_products_have_the_same_bits_wherever_the_tensors_are_cut),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
