/* A program of that framework's, which knows nothing of Roundel. */
#include <stdio.h>
#include <stdlib.h>

#include "lists.h"

static void check(const char *complaint)
{
    if (complaint != NULL) {
        (void)fprintf(stderr, "%s\n", complaint);
        exit(EXIT_FAILURE);
    }
}

int main(void)
{
    int rank;
    list all;

    check(lists_start(&rank));

    double values[] = {rank + 0.1, rank + 0.2};
    check(lists_gather("values", &(list){values, 1 + rank % 2}, &all));
    for (int64_t i = 0; i < all.length; i++)
        printf("%g%c", all.values[i], i + 1 < all.length ? ' ' : '\n');
    free(all.values);
    check(lists_stop());
    return 0;
}
