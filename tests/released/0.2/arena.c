/* Reduces a tensor in the arena, on three ranks. The memory outlives the group. */
#include "../0.1/check.h"

enum {
    COUNT = 100000
};

int main(void)
{
    roundel_group *group;
    void *memory;

    OK(roundel_init(NULL, &group));
    OK(roundel_arena_allocate(group, COUNT * sizeof(float), &memory));

    float *values = memory;

    for (int i = 0; i < COUNT; i++)
        values[i] += (float)(i + roundel_rank(group));
    OK(roundel_allreduce(group, "sum", values, values, COUNT, ROUNDEL_FLOAT32, ROUNDEL_SUM));
    OK(roundel_shutdown(group));
    for (int i = 0; i < COUNT; i++)
        CHECK(values[i] == (float)(3 * i + 3));
    roundel_arena_free(memory);
    return 0;
}
