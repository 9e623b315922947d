/* Divides this host's cores among its ranks. */
#ifndef CLI_RUN_AFFINITY_H
#define CLI_RUN_AFFINITY_H

#include <sched.h>

/* The processors that this process may use, with those of a core and of a socket side by side. */
typedef struct processors {
    struct processor {
        int socket;
        int core;
        int number;
    } items[CPU_SETSIZE];
    int count;
    int core_count;
} processors;

/* It finds none if the kernel will not say. */
void processors_find(processors *out);

/* Returns a rank's processors. They make whole cores, unless there are more ranks than cores. */
cpu_set_t affinity_of_rank(const processors *all, int rank, int ranks);

/* Returns how many threads each rank can keep busy, or 0 if a library's own default is as good. */
int threads_per_rank(const processors *all, int ranks);

#endif
