/* Every rank brings a number, and all learn the sum. Try `roundel run -np 3 hello`. */
#include <roundel/roundel.h>

#include <stdio.h>
#include <stdlib.h>

int main(void)
{
    roundel_group *group;

    if (roundel_init(NULL, &group) != ROUNDEL_OK) {
        fprintf(stderr, "hello: %s\n", roundel_last_error());
        return EXIT_FAILURE;
    }

    double mine = roundel_rank(group) + 1;
    double sum;
    roundel_status status =
        roundel_allreduce(group, "greeting", &mine, &sum, 1, ROUNDEL_FLOAT64, ROUNDEL_SUM);

    if (status == ROUNDEL_OK)
        printf("rank %d of %d brought %g, and the sum is %g\n", roundel_rank(group),
               roundel_size(group), mine, sum);
    else
        fprintf(stderr, "hello: %s\n", roundel_last_error());

    roundel_shutdown(group);
    return status == ROUNDEL_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
