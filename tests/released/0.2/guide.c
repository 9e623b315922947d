/* The guide's program, as release 0.2 printed it. */
#include <roundel/roundel.h>
#include <stdio.h>

int main(void)
{
    roundel_group *group;
    roundel_status status = roundel_init(NULL, &group);

    if (status == ROUNDEL_OK) {
        double value = roundel_rank(group);

        status = roundel_allreduce(group, "sum", &value, &value, 1, ROUNDEL_FLOAT64, ROUNDEL_SUM);
        if (status == ROUNDEL_OK)
            printf("rank %d of %d has %g\n", roundel_rank(group), roundel_size(group), value);
    }
    if (status != ROUNDEL_OK)
        fprintf(stderr, "%s\n", roundel_last_error());
    roundel_shutdown(group);
    return status;
}
