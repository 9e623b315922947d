/* A program of release 0.2: it submits each layer's gradients, and then waits for all. */
#include <roundel/roundel.h>
#include <stdio.h>

enum {
    LAYERS = 3,
    WEIGHTS = 1000
};

int main(void)
{
    static const char *names[LAYERS] = {"input", "hidden", "output"};
    static float gradients[LAYERS][WEIGHTS];
    roundel_request *requests[LAYERS] = {0};
    roundel_group *group;
    roundel_status status = roundel_init(NULL, &group);

    for (int layer = LAYERS - 1; layer >= 0 && status == ROUNDEL_OK; layer--) {
        /* The backward pass computes gradients[layer] here. */
        roundel_op op = {
            .struct_size = sizeof op,
            .collective = ROUNDEL_ALLREDUCE,
            .name = names[layer],
            .input = gradients[layer],
            .output = gradients[layer],
            .count = WEIGHTS,
            .dtype = ROUNDEL_FLOAT32,
            .reduction = ROUNDEL_AVERAGE,
        };
        status = roundel_submit(group, &op, &requests[layer]);
    }
    for (int layer = 0; layer < LAYERS; layer++) {
        roundel_status result = requests[layer] ? roundel_wait(requests[layer]) : ROUNDEL_OK;

        status = result != ROUNDEL_OK ? result : status;
    }

    if (status != ROUNDEL_OK)
        fprintf(stderr, "%s\n", roundel_last_error());
    roundel_shutdown(group);
    return status;
}
