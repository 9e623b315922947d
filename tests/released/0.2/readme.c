/* The README's program, as release 0.2 printed it. */
#include <roundel/roundel.h>
#include <stdio.h>

int main(void)
{
    roundel_group *group;
    float loss = 0.25F;

    if (roundel_init(NULL, &group) ||
        roundel_allreduce(group, "loss", &loss, &loss, 1, ROUNDEL_FLOAT32, ROUNDEL_AVERAGE)) {
        fprintf(stderr, "%s\n", roundel_last_error());
        return 1;
    }
    return roundel_shutdown(group);
}
